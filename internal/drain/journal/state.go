// Package journal records what a drain has done, so that another process can take
// over from one that dies. The report is derived from it.
package journal

import (
	"maps"
	"slices"
	"syscall"
	"time"

	"gracebridge/internal/drain/plan"
	"gracebridge/internal/drain/report"
)

// Request asks for a drain. It is all that tells a shutdown, the inhibitor and
// the drain command apart.
type Request struct {
	// ID is the same for a process that takes over from one that died.
	ID       string
	At       Instant
	Trigger  report.Trigger
	Shutdown report.Shutdown
	Budget   time.Duration
	// ForcedAfter is how long after the request systemd forces the power off, or zero.
	ForcedAfter time.Duration
	// HandOver says that the node is not coming straight back.
	HandOver bool
}

// State is the content of a journal. It covers one drain, which lasts from the
// first request until kubelet runs again, and so may serve several requests.
type State struct {
	ID        string
	Trigger   report.Trigger
	StartedAt time.Time
	Origin    Instant
	// Took and Budget are counted from Origin, as of the last work that was done.
	Took, Budget time.Duration
	// Finished is set while nothing has been found to do since the drain completed.
	Finished  bool
	Takeovers int
	Notes     []string

	Serving Serving
	Pods    []Pod
	Volumes []report.Volume
}

// Serving is the request that the drain is serving, and how far that has got.
type Serving struct {
	Request
	// Accepted is when the request's budget began to run.
	Accepted Instant
	// Windows divide the budget. They are fixed when the first phase begins.
	Windows []plan.Window
	// Deadlines has the deadline of each phase that has begun, by name.
	Deadlines map[string]Instant
	// ClusterWait is how long the API server has held the drain up.
	ClusterWait time.Duration
	Aborting    bool
	Outcome     report.Outcome
}

// BudgetEnd is when the last phase must end.
func (s Serving) BudgetEnd() Instant { return s.Accepted.Add(s.Budget) }

// End is BudgetEnd, or later if slow cleanup has moved a phase's deadline past that.
func (s Serving) End() Instant {
	return slices.Max(slices.AppendSeq([]Instant{s.BudgetEnd()}, maps.Values(s.Deadlines)))
}

// Pod is a sandbox that the drain found running.
type Pod struct {
	Namespace, Name, UID, SandboxID string
	Static, NeverRestarts           bool
	Phase                           string
	// PhaseIndex only orders the report. The phases may be changed between two requests.
	PhaseIndex int
	// Stopped is set once the sandbox has stopped, and Error if it would not.
	Stopped    bool
	Error      string
	HandedOver bool
	// Containers are in the order in which they are signalled.
	Containers []Container
}

// Signalled reports whether any container of the pod has had its stop signal.
func (p Pod) Signalled() bool {
	return slices.ContainsFunc(p.Containers, func(c Container) bool { return c.Signal != nil })
}

// Container passes through four stages, and each fills in more of its fields. It
// waits for its phase, gets its Time and runs its Hook, gets its Signal, and has an End.
//
// What the pointers lead to is never changed, so copies of a Container may share it.
type Container struct {
	plan.Container
	// StopSignal is zero until the runtime has named it.
	StopSignal syscall.Signal

	Time   *Time
	Hook   *Hook
	Signal *Signal
	// LastCall is when its other processes were sent SIGTERM, or zero.
	LastCall Instant
	End      *End
}

// Exited reports whether the container is known to have no process left.
func (c Container) Exited() bool { return c.End != nil && c.End.Exited }

// Time is what a request allowed a container for its hook and its exit together.
type Time struct {
	Request   string
	Began     Instant
	Allowance time.Duration
}

// Hook is a preStop hook that has begun.
type Hook struct {
	Began Instant
	report.Hook
}

// Signal is a stop signal that has been sent.
type Signal struct {
	// Sender is the process ID of the runtime that sent it, or zero if the drain
	// did. Only that same process knows not to send it again.
	Sender int
	// Ignored is set if the container's first process does not react to it.
	Ignored bool
	// GraceEnd is the end of the container's allowance. KillAt is later than that if
	// there is a last call to wait for. LastCallAt is zero if there is none.
	GraceEnd, LastCallAt, KillAt Instant
}

// End is what is known of how a container ended.
type End struct {
	At       Instant
	Outcome  report.Outcome
	Exited   bool
	ExitCode *int32
	Reason   string
}

func (p Pod) clone() Pod {
	p.Containers = slices.Clone(p.Containers)
	return p
}

// clone shares Windows and Deadlines, which are replaced and never changed.
func (s State) clone() State {
	s.Notes, s.Volumes, s.Pods = slices.Clone(s.Notes), slices.Clone(s.Volumes), slices.Clone(s.Pods)
	for i, pod := range s.Pods {
		s.Pods[i] = pod.clone()
	}
	return s
}
