// Package report holds the record that each drain leaves on disk.
package report

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"gracebridge/internal/term"
)

// FormatVersion changes only when an older program would misread a report.
const FormatVersion = 1

// Trigger is what asked for a drain.
type Trigger string

// The triggers.
const (
	AtShutdown  Trigger = "shutdown"
	ByHand      Trigger = "manual"
	ByInhibitor Trigger = "inhibitor"
	ByNotice    Trigger = "notice"
	ByKubectl   Trigger = "kubectl"
)

// Shutdown is the way in which the system is going down. It is empty for a node that stays up.
type Shutdown string

// The shutdowns. Any that is not known to leave the node off counts as a Reboot.
const (
	PowerOff Shutdown = "poweroff"
	Halt     Shutdown = "halt"
	Reboot   Shutdown = "reboot"
)

// Outcome is how far a drain, a container, a hook or a volume got.
type Outcome string

// The outcomes.
const (
	// Running has begun and not ended. Interrupted never will: the process that
	// would have seen it end died, or the power went.
	Running     Outcome = "Running"
	Interrupted Outcome = "Interrupted"

	// A drain has gone through every phase, given up, or been taken back by the operator.
	Completed    Outcome = "Completed"
	SteppedAside Outcome = "SteppedAside"
	Aborted      Outcome = "Aborted"

	// A container has exited by itself, died of SIGKILL, been sent SIGKILL and not seen
	// to exit, been left running by an abort, or ended with a status that nobody saw.
	Finished Outcome = "Finished"
	Killed   Outcome = "Killed"
	Survived Outcome = "Survived"
	Spared   Outcome = "Spared"
	Unknown  Outcome = "Unknown"

	// These are the outcomes of a hook or a volume. A drain has TimedOut if its pods were not let go within its --timeout.
	Succeeded Outcome = "Succeeded"
	Failed    Outcome = "Failed"
	TimedOut  Outcome = "TimedOut"
)

// Report is one drain. Its durations are from a monotonic clock.
type Report struct {
	FormatVersion int          `json:"formatVersion"`
	ID            string       `json:"id"`
	Trigger       Trigger      `json:"trigger"`
	Shutdown      Shutdown     `json:"shutdown,omitempty"`
	StartedAt     time.Time    `json:"startedAt"`
	Budget        term.Seconds `json:"budgetSeconds"`
	Took          term.Seconds `json:"tookSeconds"`
	Outcome       Outcome      `json:"outcome"`
	// Reason says why the node is going down, if a notice or the operator has said so.
	Reason string `json:"reason,omitempty"`
	// Deadline is when the power was to be cut, if that was known.
	Deadline time.Time `json:"deadline,omitzero"`
	// Takeovers counts the processes that died before the drain's end.
	Takeovers int       `json:"takeovers,omitempty"`
	Notes     []string  `json:"notes,omitempty"`
	Pods      []*Pod    `json:"pods"`
	Volumes   []*Volume `json:"volumes,omitempty"`
}

// Pod is a sandbox that the drain found running.
type Pod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid,omitempty"`
	SandboxID string `json:"sandboxID,omitempty"`
	Phase     string `json:"phase"`
	// Stopped is set once the sandbox has stopped, and Error if it would not.
	Stopped bool   `json:"stopped"`
	Error   string `json:"error,omitempty"`
	// LeftRunning is set if a drain that only hands pods over left it for the shutdown to stop.
	LeftRunning bool `json:"leftRunning,omitempty"`
	// WaitingToFinish is set while a planned drain waits for the pod to finish its work.
	WaitingToFinish bool `json:"waitingToFinish,omitempty"`
	// HandedOver is set if the pod was removed or marked terminal, for its controller to replace.
	HandedOver  bool         `json:"handedOver,omitempty"`
	Eviction    *Eviction    `json:"eviction,omitempty"`
	Attachments []Attachment `json:"attachments,omitempty"`
	Containers  []*Container `json:"containers"`
}

func (p *Pod) String() string { return p.Namespace + "/" + p.Name }

// Obstacle says why the cluster has not let the pod go, or returns "".
func (p *Pod) Obstacle() string {
	switch {
	case p.WaitingToFinish:
		return "it has not finished its work"
	case p.Eviction != nil && p.Eviction.Accepted == nil:
		return p.Eviction.String()
	default:
		return ""
	}
}

// Container is a container that the drain has begun to stop.
type Container struct {
	Name string `json:"name"`
	ID   string `json:"id,omitempty"`
	// Began is since the drain's start. Allowance and Took are since Began.
	Began     term.Seconds `json:"beganSeconds"`
	Asked     term.Seconds `json:"askedSeconds"`
	Allowance term.Seconds `json:"allowanceSeconds"`
	Took      term.Seconds `json:"tookSeconds"`
	Hook      *Hook        `json:"hook,omitempty"`
	Outcome   Outcome      `json:"outcome"`
	ExitCode  *int32       `json:"exitCode,omitempty"`
	// ByKubelet is set if its hook and its signal were left to kubelet.
	ByKubelet bool `json:"byKubelet,omitempty"`
	// Overran is set if it finished only after its time was up, at the last call.
	Overran bool `json:"overran,omitempty"`
	// Reason says what went wrong, if anything did.
	Reason string `json:"reason,omitempty"`
	// IgnoredStopSignal is set if its first process had no handler for its stop signal.
	IgnoredStopSignal bool `json:"ignoredStopSignal,omitempty"`
	// PassedDown is when that signal was sent to the processes below it, and LastCall when its
	// other processes were sent SIGTERM. Both are since Began.
	PassedDown *term.Seconds `json:"passedDownSeconds,omitempty"`
	LastCall   *term.Seconds `json:"lastCallSeconds,omitempty"`
}

// SentSIGKILL holds whether or not the container was seen to exit.
func (c *Container) SentSIGKILL() bool { return c.Outcome == Killed || c.Outcome == Survived }

// IgnoresStopSignal is what plan, doctor and the report say of such a container.
const IgnoresStopSignal = "its first process ignores its stop signal, so kubectl delete kills it when its grace period ends"

// SignalRemarks returns what there is to say of a container's signals, beyond the usual one.
func (c *Container) SignalRemarks() (remarks []string) {
	if c.IgnoredStopSignal {
		remarks = append(remarks, IgnoresStopSignal)
	}
	if c.PassedDown != nil {
		remarks = append(remarks, fmt.Sprintf("its stop signal was passed down after %s", c.PassedDown))
	}
	if c.LastCall != nil {
		remarks = append(remarks, fmt.Sprintf("its other processes were sent SIGTERM after %s", c.LastCall))
	}
	return remarks
}

// Hook is a container's preStop.
type Hook struct {
	Outcome Outcome      `json:"outcome"`
	Took    term.Seconds `json:"tookSeconds"`
	Error   string       `json:"error,omitempty"`
}

// Volume is a mount that the drain flushed and unmounted, or tried to.
type Volume struct {
	Path    string  `json:"path"`
	Type    string  `json:"type"`
	Outcome Outcome `json:"outcome"`
	Error   string  `json:"error,omitempty"`
	// LeftMounted is set if it was only flushed, because its pod still had a process or kubelet could start one.
	LeftMounted bool `json:"leftMounted,omitempty"`
	// Driver names the CSI driver that released it. DriverError says why its driver did not.
	Driver      string `json:"driver,omitempty"`
	DriverError string `json:"driverError,omitempty"`
}

// Action names what the drain did to the mount.
func (v Volume) Action() string {
	if v.LeftMounted {
		return "flush"
	}
	return "unmount"
}

// Remark says what went wrong, or which driver did the work. It is empty for a plain unmount that succeeded.
func (v Volume) Remark() string {
	switch {
	case v.Error != "":
		return v.Error
	case v.DriverError != "":
		return "its driver failed, so the volume stays attached: " + v.DriverError
	case v.Driver != "":
		return "by its driver " + v.Driver
	default:
		return ""
	}
}

// EndedAt returns when the drain last did any work.
func (r *Report) EndedAt() time.Time {
	return r.StartedAt.Add(time.Duration(r.Took)).Truncate(time.Second)
}

func (r *Report) containers() (all []*Container) {
	for _, pod := range r.Pods {
		all = append(all, pod.Containers...)
	}
	return all
}

func (r *Report) count(counts func(*Container) bool) int {
	return len(slices.DeleteFunc(r.containers(), func(c *Container) bool { return !counts(c) }))
}

// Count returns how many containers had the outcome.
func (r *Report) Count(outcome Outcome) int {
	return r.count(func(c *Container) bool { return c.Outcome == outcome })
}

// Overran counts the containers that finished only after their time was up.
func (r *Report) Overran() int { return r.count(func(c *Container) bool { return c.Overran }) }

// SentSIGKILL counts the containers that were sent SIGKILL.
func (r *Report) SentSIGKILL() int { return r.count((*Container).SentSIGKILL) }

// TouchedAPod reports whether the drain did anything to a container but spare it.
func (r *Report) TouchedAPod() bool { return r.Count(Spared) < len(r.containers()) }

// Stopped counts the pods whose sandboxes have stopped.
func (r *Report) Stopped() int {
	return len(slices.DeleteFunc(slices.Clone(r.Pods), func(p *Pod) bool { return !p.Stopped }))
}

// Remaining returns the pods whose sandboxes have not stopped, and were meant to.
func (r *Report) Remaining() []*Pod {
	return slices.DeleteFunc(slices.Clone(r.Pods), func(p *Pod) bool { return p.Stopped || p.LeftRunning })
}

// Err says what a drain that has ended left undone, if anything.
func (r *Report) Err() error {
	var errs []error
	if r.Outcome != Completed {
		errs = append(errs, fmt.Errorf("the drain did not complete: %s", r.Outcome))
	}
	for _, pod := range r.Remaining() {
		if obstacle := pod.Obstacle(); obstacle != "" {
			errs = append(errs, fmt.Errorf("%s: %s", pod, obstacle))
		}
	}
	if remaining := r.Remaining(); len(remaining) > 0 && r.Outcome != TimedOut {
		errs = append(errs, fmt.Errorf("these pods have not stopped: %v", remaining))
	}
	for _, volume := range r.Volumes {
		if volume.Outcome != Succeeded {
			errs = append(errs, fmt.Errorf("%s may still be mounted: %s", volume.Path, volume.Error))
		}
	}
	return errors.Join(errs...)
}

// Abandon marks what is running as interrupted, for a drain known to be over.
func (r *Report) Abandon() {
	abandon := func(outcome *Outcome) {
		if *outcome == Running {
			*outcome = Interrupted
		}
	}
	abandon(&r.Outcome)
	for _, volume := range r.Volumes {
		abandon(&volume.Outcome)
	}
	for _, c := range r.containers() {
		abandon(&c.Outcome)
		if c.Hook != nil {
			abandon(&c.Hook.Outcome)
		}
	}
}
