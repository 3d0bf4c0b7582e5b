package rollout

import (
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/workload"
	"gracebridge/internal/term"
)

// Origin says who began a rollout, when and why.
type Origin struct {
	Rollout string      `json:"rollout,omitempty"`
	Began   time.Time   `json:"began,omitzero"`
	By      string      `json:"by,omitempty"`
	Reason  term.Reason `json:"reason,omitempty"`
}

// Account is what a node's turn has done.
type Account struct {
	StartedAt    time.Time       `json:"startedAt,omitzero"`
	DrainedAt    time.Time       `json:"drainedAt,omitzero"`
	EndedAt      time.Time       `json:"endedAt,omitzero"`
	KernelBefore string          `json:"kernelBefore,omitempty"`
	KernelAfter  string          `json:"kernelAfter,omitempty"`
	Pods         Pods            `json:"pods,omitzero"`
	Commands     []CommandResult `json:"commands,omitempty"`
}

// Pods names them as NAMESPACE/NAME. One that had a container killed is also among the moved or the stopped.
type Pods struct {
	Moved   []string `json:"moved,omitempty"`
	Stopped []string `json:"stopped,omitempty"`
	Killed  []string `json:"killed,omitempty"`
	// Omitted counts the names that did not fit on the Node.
	Omitted int `json:"omitted,omitempty"`
}

// entry is the value of nodeapi.TurnAnnotation. The entries of a rollout's nodes are all of its record.
type entry struct {
	FormatVersion int `json:"formatVersion"`
	Origin
	Updated time.Time `json:"updated"`
	Node    Progress  `json:"node"`
	// Workloads are those that the node had. They were last looked at when Watched says.
	Workloads map[workload.ID]readiness `json:"workloads,omitempty"`
	Watched   time.Time                 `json:"watched,omitzero"`
	// Error is set by a run that has failed, as its last write.
	Error string `json:"error,omitempty"`
}

// entryOf returns the zero value for one that is absent or damaged.
func entryOf(node *corev1.Node) (e entry) {
	text := node.Annotations[nodeapi.TurnAnnotation]
	if len(text) > maxMarkSize || json.Unmarshal([]byte(text), &e) != nil || e.FormatVersion != nodeapi.FormatVersion {
		return entry{}
	}
	// Go reads some times that it refuses to write.
	if _, err := json.Marshal(e); err != nil {
		return entry{}
	}
	e.Node.Node = node.Name
	return e
}

// encode leaves out names until it fits, and last of all the workloads.
func (e entry) encode() *string {
	e.FormatVersion = nodeapi.FormatVersion
	for pods := &e.Node.Pods; ; {
		// These types cannot fail to encode.
		text, _ := json.Marshal(e)
		if len(text) <= maxMarkSize {
			return new(string(text))
		}
		if len(pods.Moved)+len(pods.Stopped)+len(pods.Killed) == 0 {
			e.Workloads = nil
		}
		for _, names := range []*[]string{&pods.Moved, &pods.Stopped, &pods.Killed} {
			kept := len(*names) / 2
			pods.Omitted, *names = pods.Omitted+len(*names)-kept, (*names)[:kept]
		}
	}
}

// command returns a result with no attempts if the command has not run.
func (a Account) command(hook Hook) CommandResult {
	if i := slices.IndexFunc(a.Commands, func(r CommandResult) bool { return r.Hook == hook }); i >= 0 {
		return a.Commands[i]
	}
	return CommandResult{Hook: hook}
}
