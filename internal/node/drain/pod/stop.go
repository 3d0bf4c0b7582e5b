// Package pod ends one pod as kubelet would, through the runtime. If the runtime
// has died, it signals the pod's processes itself.
package pod

import (
	"cmp"
	"context"
	"syscall"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/wait"
)

const (
	// KillTimeout is how long a container may take to die of SIGKILL, and the runtime to say how it ended.
	KillTimeout  = 10 * time.Second
	pollInterval = time.Second
)

// Stopper ends the containers and sandboxes of one phase.
type Stopper struct {
	Runtime   *Runtime
	Processes Processes
	Journal   *journal.Journal
	// Minimum is the least time between a container's signal and its kill.
	Minimum time.Duration
	// LastCall is how long its other processes get after SIGTERM, or zero if that is off.
	LastCall time.Duration
	// LastCallBy is the latest that they get it, so that the wait fits before the phase's Deadline.
	LastCallBy, Deadline time.Time
}

// Target is what it takes to stop a container, beyond what the journal has.
type Target struct {
	// HostIP is the node's address, if that is known.
	HostIP string
	// Listed holds the container's preStop hook. It is nil if the runtime never listed it to this process.
	Listed *runtimeapi.Container
	// After has a channel for each container that must have stopped before this one is signalled.
	After []<-chan struct{}
}

// Allow returns how much of that time the phase can still give.
func (s Stopper) Allow(asked time.Duration) time.Duration {
	return max(min(asked, time.Until(s.Deadline).Round(time.Second)), s.Minimum)
}

// StopContainer runs kubelet's sequence for one container: the preStop hook, the wait for earlier
// containers, the stop signal, the last call and the kill. If an earlier process has sent the signal,
// it goes on from there. If ctx ends, it leaves the container as it is.
func (s Stopper) StopContainer(ctx context.Context, c journal.Container, target Target) {
	// The container's time begins once the runtime answers, so a runtime that is restarting costs it none.
	current, err := s.status(ctx, c.ID)
	allowance := s.Allow(c.Asked)
	if ctx.Err() != nil {
		return
	}
	s.Journal.RecordContainer(c.ID, func(c *journal.Container) { s.begin(c, allowance) })
	if c = s.Journal.Container(c.ID); c.Time == nil {
		// It has ended by itself, and so has left the journal.
		return
	}
	LearnStopSignal(ctx, s.Runtime, s.Journal, c, current)
	if c.Signal == nil {
		if !hasExited(current, err) && (c.HasPreStop || len(target.After) > 0) {
			allowance -= s.beforeSignal(ctx, c, target, allowance)
			current, err = s.status(ctx, c.ID)
		}
		if hasExited(current, err) || s.Runtime.Dead() && len(s.Processes.Of(c.ID)) == 0 {
			s.conclude(ctx, c.ID, false)
			return
		}
		if ctx.Err() != nil || !s.signal(ctx, c.ID, roundUp(s.Allow(allowance)), current != nil) {
			return
		}
	}
	result := s.awaitExit(ctx, s.Journal.Container(c.ID))
	// Where there is doubt, a second signal is better than none.
	if result == signalInDoubt {
		current, _ := s.Runtime.Status(ctx, c.ID, retryInterval)
		if !s.signal(ctx, c.ID, roundUp(s.Allow(allowance)), current != nil) {
			return
		}
		result = s.awaitExit(ctx, s.Journal.Container(c.ID))
	}
	s.conclude(ctx, c.ID, result == survived)
}

// begin gives a container its time, from now. One that has had its signal keeps
// its time, as far as that fits before the phase's deadline.
func (s Stopper) begin(c *journal.Container, allowance time.Duration) {
	now, deadline := s.Journal.Now(), s.Journal.Instant(s.Deadline)
	switch {
	case c.ByKubelet:
		// Kubelet may not have sent the signal. If it has, the runtime sends no second one.
		c.ByKubelet, c.Signal = false, nil
	case c.Signal == nil:
		c.Time = &journal.Time{Began: now, Allowance: allowance}
	case c.Signal.KillAt > deadline:
		signal := *c.Signal
		signal.LastCallAt = min(signal.LastCallAt, max(deadline-(signal.KillAt-signal.LastCallAt), now))
		signal.GraceEnd, signal.KillAt = min(signal.GraceEnd, deadline), deadline
		c.Signal = &signal
		c.Time = &journal.Time{Began: c.Time.Began, Allowance: min(c.Time.Allowance, deadline.Sub(c.Time.Began))}
	}
}

// status waits for the runtime only as long as a signal can still be sent in time.
func (s Stopper) status(ctx context.Context, id string) (*runtimeapi.ContainerStatus, error) {
	return s.Runtime.Status(ctx, id, max(min(time.Until(s.Deadline)-s.Minimum, Silence+pollInterval), pollInterval))
}

// beforeSignal runs the hook and waits for the earlier containers. It returns how much of the allowance
// that has used, rounded down as kubelet does, so an instant hook uses none.
func (s Stopper) beforeSignal(ctx context.Context, c journal.Container, target Target, allowance time.Duration) time.Duration {
	began := time.Now()
	// The signal cannot wait so long that the minimum would overrun the phase.
	within, cancel := context.WithTimeout(ctx, min(allowance, time.Until(s.Deadline)-s.Minimum))
	defer cancel()
	forHook, cancelHook := context.WithTimeout(within, hookTime(c.Asked, allowance))
	defer cancelHook()
	s.preStop(ctx, forHook, c.ID, target)
	wait.All(within, target.After...)
	return time.Since(began).Truncate(time.Second)
}

// hookTime returns how long a preStop hook may take. A hook that is sized to the grace period
// would use up all of a shorter allowance, so then it must leave the container a share.
func hookTime(asked, allowance time.Duration) time.Duration {
	const longestShare = 90 * time.Second
	if allowance >= asked {
		return allowance
	}
	return allowance - min(allowance/2, longestShare)
}

func roundUp(d time.Duration) time.Duration { return max(d, d+time.Second-1).Truncate(time.Second) }

// signal records the stop signal, and reports whether to go on. A runtime that answers sends
// it as part of the call that awaitExit makes.
func (s Stopper) signal(ctx context.Context, id string, grace time.Duration, runtimeAnswers bool) bool {
	c, processes := s.Journal.Container(id), s.Processes.Of(id)
	signal := s.schedule(c, processes, grace)
	signal.ByRuntime = runtimeAnswers || !signal.Visible
	signal.Sender, _ = s.Runtime.pid()
	signal.Final = c.Signal != nil
	s.recordSignal(id, &signal)
	if ctx.Err() != nil {
		s.recordSignal(id, nil)
		return false
	}
	if !signal.ByRuntime {
		s.Processes.Signal(id, processes[0].PID, cmp.Or(c.StopSignal, syscall.SIGTERM))
	}
	return true
}

func (s Stopper) recordSignal(id string, signal *journal.Signal) {
	s.Journal.RecordContainer(id, func(c *journal.Container) { c.Signal = signal })
	s.Journal.Flush()
}

// result is what came of a signal.
type result int

const (
	exited result = iota
	survived
	// signalInDoubt means that the runtime failed just as it was asked to send the signal.
	signalInDoubt
)

// awaitExit makes the last call and the kill, each in its time.
func (s Stopper) awaitExit(ctx context.Context, c journal.Container) result {
	signal, now := c.Signal, s.Journal.Now()
	// If no process was there when a step was due, the container still gets the wait that follows it.
	killAt, aloneUntil := max(signal.KillAt, now.Add(s.Minimum)), max(signal.GraceEnd, now.Add(s.Minimum))
	lastCallDue := signal.LastCallAt != 0 && c.LastCall == 0
	if lastCallDue {
		killAt = max(killAt, now.Add(signal.KillAt.Sub(signal.LastCallAt)))
	}

	exit := s.watchExit(ctx, c, killAt)
	defer exit.close()
	s.passDown(c)
	if signal.ByRuntime && !signal.Final && !s.confirm(exit.running, c, cmp.Or(signal.LastCallAt, killAt)) {
		return signalInDoubt
	}
	if lastCallDue && exit.runsAt(signal.LastCallAt) && !s.makeLastCall(c) {
		killAt = aloneUntil
	}
	if !exit.runsAt(killAt) {
		return exited
	}
	s.Journal.RecordContainer(c.ID, func(c *journal.Container) { c.Killed = true })
	exit.kill()
	if exit.runsAt(s.Journal.Now().Add(KillTimeout)) {
		return survived
	}
	return exited
}

// confirm reports false if the process that was asked to send the signal does not answer, from a second later until
// that time. The runtime does not say when it has sent a signal.
func (s Stopper) confirm(running context.Context, c journal.Container, until clock.Instant) bool {
	wait.For(running, pollInterval)
	_, err := s.Runtime.Status(running, c.ID, max(until.Sub(s.Journal.Now()), pollInterval))
	if pid, _ := s.Runtime.pid(); err != nil || pid != c.Signal.Sender {
		return running.Err() != nil
	}
	signal := *c.Signal
	signal.Final = true
	s.Journal.RecordContainer(c.ID, func(c *journal.Container) { c.Signal = &signal })
	return true
}
