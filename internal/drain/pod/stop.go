// Package pod ends one pod as kubelet would, through the runtime. If the runtime
// has died, it signals the pod's processes itself.
package pod

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/wait"
)

const (
	// KillTimeout is how long the runtime may take to kill a container, or to confirm that it has.
	KillTimeout  = 10 * time.Second
	pollInterval = time.Second
)

var errStillRunning = errors.New("it is still running")

// Stopper ends the containers and sandboxes of one phase.
type Stopper struct {
	Runtime   *Runtime
	Processes Processes
	Journal   *journal.Journal
	// Minimum is the least time between a container's signal and its kill.
	Minimum time.Duration
	// LastCall is how long its other processes get after SIGTERM, or zero if that is off.
	LastCall time.Duration
	// LastCallBy is the latest that they get it, so that the wait fits in the phase.
	LastCallBy time.Time
	// Deadline is the phase's. Past it, each step of cleaning up gets only Overtime.
	Deadline time.Time
	Overtime time.Duration
}

// Target is a container to stop.
type Target struct {
	ID, SandboxID string
	// HostIP is the node's address, if that is known.
	HostIP string
	// Listed holds the container's preStop hook. It is nil if the runtime never listed it to this process.
	Listed *runtimeapi.Container
	// After has a channel for each container that must have stopped before this one is signalled.
	After []<-chan struct{}
}

func (t Target) awaitEarlier(ctx context.Context) {
	for _, done := range t.After {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// Begin starts a container's time. It must be called before StopContainer.
// It reports false if the container has left the journal since it was read.
func (s Stopper) Begin(c journal.Container) bool {
	return s.Journal.Begin(c.ID, s.Allow(c.Asked), s.Journal.Instant(s.Deadline))
}

// Allow returns how much of that time the phase can still give.
func (s Stopper) Allow(asked time.Duration) time.Duration {
	return max(min(asked, time.Until(s.Deadline).Round(time.Second)), s.Minimum)
}

// StopContainer runs kubelet's sequence for one container: the preStop hook, the wait
// for earlier containers, the stop signal, the last call and the kill. It skips what an earlier
// process has done. If ctx ends, it leaves the container as it is.
func (s Stopper) StopContainer(ctx context.Context, target Target) {
	if s.Journal.Container(target.ID).Signal == nil {
		left, running := s.prepare(ctx, target)
		if !running {
			s.conclude(ctx, target.ID, attempt{})
			return
		}
		// The CRI counts in whole seconds. As kubelet does, round the time that is left down.
		if !s.signal(ctx, target.ID, max(left.Truncate(time.Second), roundUp(s.Minimum))) {
			return
		}
	}

	c := s.Journal.Container(target.ID)
	timeout := max(c.Signal.KillAt.Sub(s.Journal.Now()), s.Minimum)
	waiting, kill := context.WithCancel(ctx)
	var lastCall sync.WaitGroup
	if c.Signal.LastCallAt != 0 && c.LastCall == 0 {
		// If the drain was away when the call was due, the processes still get their wait.
		timeout = max(timeout, c.Signal.KillAt.Sub(c.Signal.LastCallAt))
		lastCall.Go(func() { s.lastCall(waiting, c, kill) })
	}
	result := s.await(waiting, c.ID, roundUp(timeout))
	kill()
	lastCall.Wait()
	if result.err != nil && ctx.Err() == nil {
		result = s.await(ctx, c.ID, 0)
	}
	s.conclude(ctx, c.ID, result)
}

func roundUp(d time.Duration) time.Duration { return max(d, d+time.Second-1).Truncate(time.Second) }

// prepare does all that comes before the signal. It returns what is left of the
// container's time, and whether the container is still running.
func (s Stopper) prepare(ctx context.Context, target Target) (left time.Duration, running bool) {
	c, stalled := s.Journal.Container(target.ID), s.Runtime.stopwatch()
	began := s.Journal.Time(c.Time.Began)
	// A hook or a signal that waited in a stalled runtime's queue would be in the journal,
	// and yet might never be sent. So before each, see that the runtime answers.
	current := s.awaitStatus(ctx, c.ID)
	if c.StopSignal == 0 && current != nil {
		s.Journal.SetStopSignal(c.ID, StopSignal(ctx, s.Runtime, current))
	}
	left = c.Time.Allowance
	if ctx.Err() == nil && (len(target.After) > 0 || c.HasPreStop) {
		remaining := func() time.Duration { return c.Time.Allowance - (time.Since(began) - stalled()) }
		// The signal cannot wait so long that the minimum would overrun the phase.
		inPhase, cancel := context.WithDeadline(ctx, s.Deadline.Add(-s.Minimum))
		defer cancel()
		before, cancel := s.Runtime.withTimeout(inPhase, remaining())
		defer cancel()
		s.preStop(ctx, before, target)
		target.awaitEarlier(before)
		current = s.awaitStatus(ctx, c.ID)
		left = remaining()
	}
	if stalled() > 0 {
		left = min(left, time.Until(s.Deadline))
	}
	return left, ctx.Err() == nil && !s.hasExited(target.ID, current)
}

// awaitStatus asks until the runtime answers. It returns nil if the runtime has died,
// or is well and yet cannot say.
func (s Stopper) awaitStatus(ctx context.Context, id string) *runtimeapi.ContainerStatus {
	ctx, cancel := s.Runtime.withTimeout(ctx, KillTimeout)
	defer cancel()
	for !s.Runtime.Dead() {
		reply, err := s.Runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
		if status.Code(err) != codes.Unavailable || !wait.For(ctx, retryInterval) {
			return reply.GetStatus()
		}
	}
	return nil
}

// signal records the signal, and reports whether to go on. A runtime that is alive
// sends it as part of the call that await makes.
func (s Stopper) signal(ctx context.Context, id string, grace time.Duration) bool {
	signal, direct := s.schedule(s.Journal.Container(id), grace), s.Runtime.Dead()
	if !direct {
		signal.Sender, _ = s.Runtime.PID()
	}
	if !s.Journal.BeginSignal(id, signal) {
		return false
	}
	if ctx.Err() != nil {
		s.Journal.CancelSignal(id)
		return false
	}
	if direct {
		if processes := s.Processes.Of(id); len(processes) > 0 {
			s.Processes.Signal(id, processes[0].PID, cmp.Or(s.Journal.Container(id).StopSignal, syscall.SIGTERM))
		}
	}
	return true
}

// attempt is the result of waiting for a container's end.
type attempt struct {
	// killed is set if the container was sent SIGKILL.
	killed bool
	// err is set if it was not seen to exit.
	err error
}

// await waits for a signalled container to exit, and has it killed after the timeout.
func (s Stopper) await(ctx context.Context, id string, timeout time.Duration) attempt {
	kill := time.Now().Add(timeout)
	ctx, cancel := s.Runtime.withTimeout(ctx, max(timeout, timeout+min(KillTimeout, max(s.Deadline.Sub(kill), s.Overtime))))
	defer cancel()
	for killed := false; ; {
		sent, err := s.stopWithin(ctx, id, timeout)
		killed = killed || sent && !time.Now().Before(kill)
		if err == nil || status.Code(err) == codes.NotFound || s.exited(ctx, id) {
			return attempt{killed: killed}
		}
		if !wait.For(ctx, retryInterval) {
			return attempt{killed, err}
		}
		timeout = max(roundUp(time.Until(kill)), 0)
	}
}

// stopWithin makes one attempt to have the container gone within the timeout. It
// reports whether anyone was told to kill it when that is up.
func (s Stopper) stopWithin(ctx context.Context, id string, timeout time.Duration) (bool, error) {
	if s.Runtime.Dead() {
		processes := s.Processes.Of(id)
		if len(processes) == 0 {
			return false, nil
		}
		if timeout > 0 {
			return false, errStillRunning
		}
		for _, process := range processes {
			s.Processes.Signal(id, process.PID, syscall.SIGKILL)
		}
		return true, errStillRunning
	}
	// A runtime that has restarted has forgotten the signal, and would send a second.
	if pid, _ := s.Runtime.PID(); timeout > 0 && pid != s.Journal.Container(id).Signal.Sender {
		return false, errStillRunning
	}
	_, err := s.Runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: int64(timeout / time.Second)})
	return status.Code(err) != codes.Unavailable, err
}

// exited asks once whether the container has exited.
func (s Stopper) exited(ctx context.Context, id string) bool {
	reply, err := s.Runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
	return status.Code(err) == codes.NotFound || s.hasExited(id, reply.GetStatus())
}

func (s Stopper) hasExited(id string, current *runtimeapi.ContainerStatus) bool {
	return current.GetState() == runtimeapi.ContainerState_CONTAINER_EXITED || s.Runtime.Dead() && len(s.Processes.Of(id)) == 0
}

// cleanUp limits a step to its own timeout, and to what is left of the phase.
func (s Stopper) cleanUp(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return s.Runtime.withTimeout(ctx, min(timeout, max(time.Until(s.Deadline), s.Overtime)))
}
