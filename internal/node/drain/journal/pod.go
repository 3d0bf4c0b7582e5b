package journal

import (
	"cmp"
	"slices"
	"syscall"
	"time"

	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// Pod is one that the drain found running. It has one life, however often its sandbox is made anew.
type Pod struct {
	plan.Ref
	DaemonSet, Unstarted bool
	Phase                string
	// PhaseIndex only orders the pods. The phases may be changed between two requests.
	PhaseIndex int
	// Sandboxes are oldest first. The first SandboxesStopped of them have stopped, and Error says why the others have not.
	Sandboxes        []string
	SandboxesStopped int
	Error            string
	// Containers are in the order in which they are signalled.
	Containers []Container

	WaitingToFinish, LeftRunning bool
	// Eviction has not begun until the API server is first asked to take the pod off the node.
	Eviction Eviction
	// Deleted is set once the API server has shown the pod as deleted, by the drain or by anyone else.
	Deleted bool
	// Concluded is set once the API server has the pod as finished, or no longer has it.
	// HandedOver says that this was the drain's doing, and that a controller may replace it.
	Concluded, HandedOver bool
}

// Eviction is the drain's attempt to take a pod off the node.
type Eviction struct {
	Began clock.Instant
	// Unanswered is set from a request until its answer. The API server may have accepted it.
	Unanswered bool
	// Refusal is the API server's latest reason for refusing, such as a disruption budget.
	Refusal string
	// Accepted is zero until the pod is terminating. Overridden says that this took a plain deletion.
	Accepted   clock.Instant
	Overridden bool
	// Grace is the grace period that the request named, or that the plugin was told to name.
	Grace time.Duration
}

// explains holds if the drain's eviction has lost its reply, or the plugin has made the one that the drain offered.
func (e Eviction) explains(deletion plan.Deletion) bool {
	return e.Unanswered || e.Grace > 0 && deletion.Grace == e.Grace
}

// Accept records that the drain's eviction or deletion has gone through.
func (p *Pod) Accept(now clock.Instant) {
	p.Deleted, p.Eviction.Unanswered = true, false
	p.Eviction.Began, p.Eviction.Accepted = cmp.Or(p.Eviction.Began, now), cmp.Or(p.Eviction.Accepted, now)
}

// Asked returns the longest grace period among the pod's containers.
func (p Pod) Asked() (asked time.Duration) {
	for _, c := range p.Containers {
		asked = max(asked, c.Asked)
	}
	return asked
}

// Stopped reports whether every sandbox of the pod has stopped.
func (p Pod) Stopped() bool { return p.SandboxesStopped == len(p.Sandboxes) }

// Doomed reports whether it is too late to leave the pod running: it was deleted, or a container has had its signal.
func (p Pod) Doomed() bool {
	return p.Deleted || slices.ContainsFunc(p.Containers, Container.signalled)
}

// Terminating reports whether a hook or a signal has reached the pod, and it has not stopped yet.
func (p Pod) Terminating() bool {
	return !p.Stopped() && slices.ContainsFunc(p.Containers, func(c Container) bool { return c.signalled() || c.Hook != nil })
}

// Undisturbed reports whether the pod is running, and nobody has begun to end it.
func (p Pod) Undisturbed() bool { return !p.Stopped() && !p.Terminating() && !p.Deleted }

// Exited reports whether every container of the pod is known to have no process left.
func (p Pod) Exited() bool {
	return !slices.ContainsFunc(p.Containers, func(c Container) bool { return !c.Exited() })
}

// CutOff reports whether any container of the pod was.
func (p Pod) CutOff() bool { return slices.ContainsFunc(p.Containers, Container.CutOff) }

// Interrupted reports whether any container of the pod was.
func (p Pod) Interrupted() bool { return slices.ContainsFunc(p.Containers, Container.Interrupted) }

func (p *Pod) container(id string) *Container {
	return find(p.Containers, func(c Container) bool { return c.ID == id })
}

func (p Pod) clone() Pod {
	p.Sandboxes, p.Containers = slices.Clone(p.Sandboxes), slices.Clone(p.Containers)
	return p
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
	PassedDown, LastCall clock.Instant
	// Killed is set once the drain has sent it SIGKILL.
	Killed bool
	End    *End
}

func (c Container) signalled() bool { return c.Signal != nil || c.ByKubelet }

// Exited reports whether the container is known to have no process left.
func (c Container) Exited() bool { return c.End != nil && c.End.Exited }

// ExitedZero reports whether the runtime has said so.
func (c Container) ExitedZero() bool {
	return c.End != nil && c.End.ExitCode != nil && *c.End.ExitCode == 0
}

// CutOff reports whether the container may claim a success that cannot be trusted. A program that checkpoints and
// exits 0, and a script that goes on after its child has failed, look the same as one that has done its work.
func (c Container) CutOff() bool {
	// A busy runtime may give the code only later, and then to kubelet too.
	mayHaveExitedZero := c.Exited() && (c.End.ExitCode == nil && !c.Killed || c.ExitedZero())
	return c.Interrupted() && mayHaveExitedZero
}

// Interrupted reports whether the drain has told a container to stop before its work was done.
func (c Container) Interrupted() bool {
	heardSignal := c.Signal != nil && !c.Signal.Ignored || c.PassedDown != 0 || c.LastCall != 0
	heardHook := c.Hook != nil && !c.Hook.OnlySleeps
	// A pod that kubelet ends has been deleted, and its controller goes by that.
	return c.RunsToCompletion && (heardSignal || heardHook) && !c.ByKubelet
}

// Time is what a request allowed a container for its hook and its exit together.
type Time struct {
	Began     clock.Instant
	Allowance time.Duration
	// Kubelet is the grace period that kubelet counts, or zero if the drain stops the container itself.
	Kubelet time.Duration
}

// Hook is a preStop hook that has begun.
type Hook struct {
	Began      clock.Instant
	OnlySleeps bool
	report.Hook
}

// Signal is a stop signal that has been sent.
type Signal struct {
	// ByRuntime is set if the drain has the runtime send it, and Sender is then the runtime's
	// process ID. Only that same process knows not to send it again.
	ByRuntime bool
	Sender    int
	// Final is set once that process has been seen to outlive the request, or the signal has been sent a second time.
	Final bool
	// Visible is set if the drain could see the container's processes. Under a VM runtime it cannot.
	Visible bool
	// Ignored is set if the container's first process does not react to it.
	Ignored bool
	// GraceEnd is the end of the container's allowance. KillAt is later than that if
	// there is a last call to wait for. LastCallAt is zero if there is none.
	GraceEnd, LastCallAt, KillAt clock.Instant
}

// End is what is known of how a container ended.
type End struct {
	At       clock.Instant
	Outcome  report.Outcome
	Exited   bool
	Overran  bool
	ExitCode *int32
	Reason   string
}
