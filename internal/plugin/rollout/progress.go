package rollout

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/workload"
	"gracebridge/internal/term"
)

// Step is how far a node has got.
type Step string

// The steps. A node's last is one of those from Back on.
const (
	Waiting   Step = "waiting"
	Requested Step = "requested"
	Moving    Step = "moving"
	Asking    Step = "asking"
	Stopping  Step = "stopping"
	// Holding has stopped its clients, and keeps its servers for those of the other nodes.
	Holding Step = "holding"
	// Upgrading and Checking wait for the operator's commands, before the reboot and after it.
	Upgrading Step = "upgrading"
	GoingDown Step = "goingDown"
	Returning Step = "returning"
	Checking  Step = "checking"
	Verifying Step = "verifying"

	Back    Step = "back"
	Drained Step = "drained"
	Off     Step = "off"
	// PoweringOff is the last that can be seen of a control plane.
	PoweringOff Step = "poweringOff"
	// InService is that of a node which was waited for, and never left.
	InService Step = "inService"
	Gone      Step = "gone"
	Failed    Step = "failed"
	Skipped   Step = "skipped"
	Cancelled Step = "cancelled"
)

// Done reports whether the step is a last one that needs nothing more.
func (s Step) Done() bool {
	return slices.Contains([]Step{Back, Drained, Off, PoweringOff, InService, Gone}, s)
}

// Last reports whether nothing follows the step.
func (s Step) Last() bool { return s.Done() || s == Failed || s == Skipped || s == Cancelled }

// drains reports whether the node has accepted its request, and is still up.
func (s Step) drains() bool {
	return slices.Contains([]Step{Moving, Asking, Stopping, Holding, Upgrading}, s)
}

// Progress is one node's.
type Progress struct {
	Node string `json:"name"`
	Step Step   `json:"step"`
	// Detail says what the node is waiting for, or why it has failed or was skipped.
	Detail string `json:"detail,omitempty"`
	// Took is from the request to the last step, and Killed counts the containers that its drain killed.
	Took   term.Seconds `json:"tookSeconds,omitempty"`
	Killed int          `json:"killed,omitempty"`
	// AlwaysKilled counts those of them that any stop would kill.
	AlwaysKilled int `json:"alwaysKilled,omitempty"`
	// Findings are those of the checks, before the rollout and before the node's turn.
	Findings []Finding `json:"findings,omitempty"`
	Moves    []Move    `json:"moves,omitempty"`
	Account
	// ended is set once the node is no longer followed. Its step is not a last one if the command was interrupted.
	ended bool
	// failsForKills is set with it, if the kills are to stop the rollout.
	failsForKills bool
}

// Move says how a workload's pods will leave a node.
type Move struct {
	Workload workload.ID `json:"workload"`
	Pods     int         `json:"pods"`
	How      string      `json:"how"`
}

// Result is a rollout as it stands: before it has begun, or when it has stopped.
type Result struct {
	Action nodeapi.Action `json:"action"`
	Origin
	// State is set only by Status.
	State     State `json:"state,omitempty"`
	Completed bool  `json:"completed"`
	// WindowClosed is set if nodes are left only because the time to start them has passed.
	WindowClosed bool   `json:"windowClosed,omitempty"`
	Error        string `json:"error,omitempty"`
	// Continues is when the unfinished rollout began that this one carries on.
	Continues      time.Time `json:"continues,omitzero"`
	MaxUnavailable int       `json:"maxUnavailable,omitempty"`
	// Estimate is how long the rest may take. It is zero if no node has a drain to go by.
	Estimate term.Seconds `json:"estimateSeconds,omitempty"`
	// Nodes are in their order.
	Nodes     []Progress       `json:"nodes"`
	Workloads []WorkloadResult `json:"workloads,omitempty"`
}

// Display shows a rollout as it goes. Several goroutines call it.
type Display interface {
	Show(Progress)
	// Output takes a line that one of the operator's commands has printed.
	Output(node, line string)
}

// Names returns those of the nodes whose step passes the test.
func (r Result) Names(test func(Step) bool) (names []string) {
	for _, p := range r.Nodes {
		if test(p.Step) {
			names = append(names, p.Node)
		}
	}
	return names
}

// Left counts the nodes that have yet to reach their last step.
func (r Result) Left() int { return len(r.Names(func(s Step) bool { return !s.Last() })) }

// Done counts the nodes that need nothing more.
func (r Result) Done() int { return len(r.Names(Step.Done)) }

// Total counts the nodes that are not skipped.
func (r Result) Total() int { return len(r.Names(func(s Step) bool { return s != Skipped })) }

// Blocked says why the rollout must not begin, if it must not.
func (r Result) Blocked() error {
	var blocked []string
	for _, p := range r.Nodes {
		// What blocks the others now may be this node's doing, and will pass. They are checked again at their turns.
		if p.Step != Waiting && !p.Step.Last() {
			return nil
		}
		if slices.ContainsFunc(p.Findings, func(f Finding) bool { return f.Severity == Blocks }) {
			blocked = append(blocked, p.Node)
		}
	}
	if len(blocked) == 0 {
		return nil
	}
	return errors.New(some("nothing was done. Fix these nodes, or leave them out with --skip", blocked))
}

// some returns the text followed by the first few names, or "" if there are no names.
func some(text string, names []string) string {
	const most = 3
	names = slices.Sorted(slices.Values(names))
	switch {
	case len(names) == 0:
		return ""
	case len(names) > most:
		return fmt.Sprintf("%s: %s and %d more", text, strings.Join(names[:most], ", "), len(names)-most)
	default:
		return text + ": " + strings.Join(names, ", ")
	}
}
