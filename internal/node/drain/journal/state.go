// Package journal records what a drain has done, so that another process can take
// over from one that dies. The report is derived from it.
package journal

import (
	"cmp"
	"maps"
	"slices"
	"syscall"
	"time"

	"gracebridge/grace"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// Request asks for a drain. It is all that tells a shutdown, the inhibitor, a cloud's
// notice and the drain command apart.
type Request struct {
	// ID is the same for a process that takes over from one that died.
	ID       string
	At       Instant
	Trigger  report.Trigger
	Shutdown report.Shutdown
	Budget   time.Duration
	// Reason is empty unless a notice or the operator has given one.
	Reason string
	// ForcedAfter is how long after the request systemd forces the power off, or zero.
	ForcedAfter time.Duration
	// HandOver sends the pods that can move to other nodes. Departure decides which those are.
	HandOver  bool
	Departure plan.Departure
	// OnlyHandOver leaves kubelet and the other pods running, on a node that stays up.
	OnlyHandOver bool
	// SharedUnit is set if kubelet cannot be stopped without the runtime.
	SharedUnit bool

	// Ask makes it a planned drain, which first gives the cluster its say. The next four fields are for that step.
	Ask bool
	// Timeout is how long after the request the cluster may keep the drain waiting, or zero for no limit.
	Timeout time.Duration
	// WaitForJobs is how long after the request Jobs may go on running.
	WaitForJobs time.Duration
	// Force stops the pods that the cluster does not let go, where the drain would fail.
	Force bool
	// NeedsCordon fails the drain if the Node cannot be cordoned, as whoever asked counts on that.
	NeedsCordon bool

	// Then is the shutdown that follows if the drain completes.
	Then report.Shutdown
	// Awaited is set if a cloud waits to hear that the drain has ended.
	Awaited bool
}

// EndsEveryPod reports whether no pod outlives the drain and the shutdown that it asks for.
func (r Request) EndsEveryPod() bool { return !r.OnlyHandOver || r.Then != "" }

// ForShutdown reports whether a shutdown waits for the request's drain.
func (r Request) ForShutdown() bool {
	return r.Trigger == report.AtShutdown || r.Trigger == report.ByInhibitor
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
	// KubeletStopped is zero for as long as kubelet may be acting on deletions.
	KubeletStopped Instant
	// StoppedUnits are those that systemd stopped along with kubelet.
	StoppedUnits []grace.Unit
	// Reason and Deadline are the latest that an earlier request had. The report keeps them.
	Reason   string
	Deadline time.Time

	Serving     Serving
	Pods        []Pod
	Volumes     []report.Volume
	Attachments []Attachment
}

// Serving is the request that the drain is serving, and how far that has got.
type Serving struct {
	Request
	// Accepted is when the request's budget began to run.
	Accepted Instant
	// Deadline is the power cut that the budget has been fitted to, if there is one.
	Deadline Deadline
	// Windows divide the budget. They are fixed when the first phase begins.
	Windows []plan.Window
	// Deadlines has the deadline of each phase that has begun, by name.
	Deadlines map[string]Instant
	// WaitedForAPIServer is how long pods have been kept waiting for it.
	WaitedForAPIServer time.Duration
	// Asked is set once a planned drain has finished asking its pods to leave.
	Asked    bool
	Aborting bool
	Outcome  report.Outcome
}

// GoingDown reports whether the node goes down whatever becomes of the drain.
func (s Serving) GoingDown() bool { return s.Shutdown != "" || s.Deadline.Set() }

// Asking reports whether the drain still has to ask its pods to leave. Only before a power cut does its budget run meanwhile.
func (s Serving) Asking() bool { return s.Ask && !s.Asked }

// BudgetEnd is when the last phase must end.
func (s Serving) BudgetEnd() Instant { return s.Accepted.Add(s.Budget) }

// End is BudgetEnd, or later if slow cleanup has moved a phase's deadline past that.
func (s Serving) End() Instant {
	return slices.Max(slices.AppendSeq([]Instant{s.BudgetEnd()}, maps.Values(s.Deadlines)))
}

// Pod is a sandbox that the drain found running.
type Pod struct {
	Namespace, Name, UID, SandboxID string
	Static, DaemonSet               bool
	NeverRestarts, HasController    bool
	HostIP                          string
	ReadsWarning                    bool
	// Route is the one that it takes at a hand-over whose departure is SafeFrom or later. Serving.Route gives the one in force.
	Route    plan.Route
	SafeFrom plan.Departure
	// EmptyScratch has the volumes that an eviction would delete, and that have held no data so far.
	EmptyScratch []string
	Phase        string
	// PhaseIndex only orders the report. The phases may be changed between two requests.
	PhaseIndex int
	// Awaited is set while the drain waits for it to finish its work.
	Awaited bool
	// Stopped is set once the sandbox has stopped, and Error if it would not.
	Stopped bool
	Error   string
	// Eviction is nil until the drain first asks the API server to take the pod off the node.
	Eviction *Eviction
	// Concluded is set once the API server has the pod as finished, or no longer has it.
	Concluded bool
	// Containers are in the order in which they are signalled.
	Containers []Container
}

// Asked returns the longest grace period among the pod's containers.
func (p Pod) Asked() (asked time.Duration) {
	for _, c := range p.Containers {
		asked = max(asked, c.Asked)
	}
	return asked
}

// Signalled reports whether any container of the pod has had its stop signal, or is getting it from kubelet.
func (p Pod) Signalled() bool {
	return slices.ContainsFunc(p.Containers, func(c Container) bool { return c.Signal != nil || c.ByKubelet })
}

// Terminating reports whether a hook or a signal has reached the pod, and its sandbox has not stopped yet.
func (p Pod) Terminating() bool {
	return !p.Stopped && (p.Signalled() || slices.ContainsFunc(p.Containers, func(c Container) bool { return c.Hook != nil }))
}

// Exited reports whether every container of the pod is known to have no process left.
func (p Pod) Exited() bool {
	return !slices.ContainsFunc(p.Containers, func(c Container) bool { return !c.Exited() })
}

// CutOff reports whether any container of the pod was.
func (p Pod) CutOff() bool { return slices.ContainsFunc(p.Containers, Container.CutOff) }

// Deleted reports whether the API server has shown the pod as deleted, by the drain or by anyone else.
func (p Pod) Deleted() bool {
	return p.Route == plan.Terminating || p.Eviction != nil && p.Eviction.Accepted != 0
}

// EvictionGrace returns the grace period with which the drain has evicted the pod, or zero.
func (p Pod) EvictionGrace() time.Duration { return cmp.Or(p.Eviction, &Eviction{}).Grace }

// Eviction is the drain's attempt to take a pod off the node. It is replaced, and never changed.
type Eviction struct {
	Began Instant
	// Refusal is the API server's latest reason for refusing, such as a disruption budget.
	Refusal string
	// Accepted is zero until the pod is terminating. Deleted says that this took a plain deletion.
	Accepted Instant
	Deleted  bool
	// Grace is the grace period that the request named.
	Grace time.Duration
}

// Container passes through four stages, and each fills in more of its fields. It
// waits for its phase, gets its Time and runs its Hook, gets its Signal, and has an End.
//
// What the pointers lead to is never changed, so copies of a Container may share it.
type Container struct {
	plan.Container
	// StopSignal is zero until the runtime has named it.
	StopSignal syscall.Signal
	// ByKubelet is set while its hook and its signal are left to kubelet.
	ByKubelet bool

	Time   *Time
	Hook   *Hook
	Signal *Signal
	// PassedDown is when its stop signal was passed down, and LastCall when its other processes were sent SIGTERM. Each may be zero.
	PassedDown, LastCall Instant
	// Killed is set once the drain has sent it SIGKILL.
	Killed bool
	End    *End
}

// Exited reports whether the container is known to have no process left.
func (c Container) Exited() bool { return c.End != nil && c.End.Exited }

// CutOff reports whether the container claims a success that cannot be trusted. A script
// can go on after its child was interrupted, and exit 0.
func (c Container) CutOff() bool {
	return c.RunsToCompletion && (c.PassedDown != 0 || c.LastCall != 0) && c.End != nil && c.End.ExitCode != nil && *c.End.ExitCode == 0
}

// Time is what a request allowed a container for its hook and its exit together.
type Time struct {
	Began     Instant
	Allowance time.Duration
	// Kubelet is the grace period that kubelet counts, or zero if the drain stops the container itself.
	Kubelet time.Duration
}

// Hook is a preStop hook that has begun.
type Hook struct {
	Began Instant
	report.Hook
}

// Signal is a stop signal that has been sent.
type Signal struct {
	// ByRuntime is set if the drain has the runtime send it, and Sender is then the runtime's
	// process ID. Only that same process knows not to send it again.
	ByRuntime bool
	Sender    int
	// Visible is set if the drain could see the container's processes. Under a VM runtime it cannot.
	Visible bool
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
	Overran  bool
	ExitCode *int32
	Reason   string
}

func (p Pod) clone() Pod {
	p.Containers = slices.Clone(p.Containers)
	return p
}

// clone shares StoppedUnits, Windows and Deadlines, which are replaced and never changed.
func (s State) clone() State {
	s.Notes, s.Pods = slices.Clone(s.Notes), slices.Clone(s.Pods)
	s.Volumes, s.Attachments = slices.Clone(s.Volumes), slices.Clone(s.Attachments)
	for i, pod := range s.Pods {
		s.Pods[i] = pod.clone()
	}
	return s
}
