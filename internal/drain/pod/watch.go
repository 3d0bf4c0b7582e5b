package pod

import (
	"context"
	"slices"
	"sync"
	"time"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/drain/journal"
	"gracebridge/internal/wait"
)

const (
	// watchInterval is short, because kubelet soon removes a container, and its exit code with it.
	watchInterval = 500 * time.Millisecond
	// hookStart is how long kubelet may take to start an exec hook.
	hookStart = 10 * time.Second
)

// PrepareEviction returns the grace period to evict a pod with. Kubelet kills at its end, so it
// includes the last call's wait if any container has a process for the last call to reach.
//
// It also notes which of those ignore their stop signal. That cannot be told after the signal,
// since a handler often ignores any further one.
func (s Stopper) PrepareEviction(ctx context.Context, pod journal.Pod, asked time.Duration) time.Duration {
	total := asked
	for _, c := range pod.Containers {
		processes := s.Processes.Of(c.ID)
		if len(processes) < 2 {
			continue
		}
		total = max(asked, asked+s.LastCall)
		if c.StopSignal == 0 {
			c.StopSignal = StopSignal(ctx, s.Runtime, s.awaitStatus(ctx, c.ID))
		}
		if !c.ByKubelet && IgnoresStopSignal(s.Processes, processes, c.StopSignal) {
			s.Journal.SetIgnoresStopSignal(c.ID)
		}
	}
	return roundUp(s.Allow(total))
}

// Watch follows a container that kubelet is ending, and records its end. It adds only the last
// call, at the latest lastCallAfter into the container's time. If the container outlives that
// time, kubelet has failed, and Watch returns with no end in the journal.
func (s Stopper) Watch(ctx context.Context, target Target, lastCallAfter time.Duration) {
	c := s.Journal.Container(target.ID)
	if c.Signal == nil {
		signal := journal.Signal{Ignored: c.IgnoresStopSignal, GraceEnd: c.Time.Began.Add(c.Time.Allowance), KillAt: c.Time.Began.Add(c.Time.Kubelet)}
		if s.LastCall > 0 && len(s.Processes.Of(c.ID)) > 1 {
			signal.LastCallAt = c.Time.Began.Add(lastCallAfter)
		}
		s.Journal.BeginSignal(c.ID, signal)
		c = s.Journal.Container(c.ID)
	}

	// As the drain does, kubelet allows a container the minimum after a hook that took all its time.
	left := c.Signal.KillAt.Sub(s.Journal.Now())
	watching, stop := s.Runtime.withTimeout(ctx, max(left, left+s.Minimum+KillTimeout))
	var lastCall sync.WaitGroup
	defer lastCall.Wait()
	defer stop()
	if c.Signal.LastCallAt != 0 && c.LastCall == 0 {
		lastCall.Go(func() {
			due, cancel := context.WithDeadline(watching, s.Journal.Time(c.Signal.LastCallAt))
			defer cancel()
			if !c.Signal.Ignored {
				<-due.Done()
			}
			s.awaitKubeletsSignal(due, c, target)
			// A hook has the whole grace period, and the last call would end it.
			for s.Journal.Now() < c.Signal.GraceEnd && s.runsHook(c.ID) && wait.For(watching, retryInterval) {
				continue
			}
			if watching.Err() == nil {
				s.signalOthers(c.ID)
			}
		})
	}
	for !s.exited(watching, c.ID) {
		if !wait.For(watching, watchInterval) {
			return
		}
	}
	s.conclude(ctx, c.ID, attempt{killed: s.Journal.Now() >= c.Signal.KillAt})
}

// awaitKubeletsSignal returns when kubelet can be taken to have sent the stop signal. Kubelet
// tells nobody of that, so this goes by what can be seen of the hook and of the earlier containers.
func (s Stopper) awaitKubeletsSignal(ctx context.Context, c journal.Container, target Target) {
	began := s.Journal.Time(c.Time.Began)
	switch hook, _ := cri.PreStop(target.Listed); {
	case hook == nil:
	case hook.Sleep != nil:
		wait.For(ctx, grace.Seconds(hook.Sleep.Seconds)-time.Since(began))
	case hook.Exec != nil:
		// A hook that was too quick to be seen is over once it would have started.
		for seen := false; wait.For(ctx, retryInterval); {
			running := s.runsHook(c.ID)
			if seen = seen || running; !running && (seen || time.Since(began) > hookStart) {
				break
			}
		}
	default:
		// Nothing shows when an httpGet hook has returned.
		<-ctx.Done()
	}
	target.awaitEarlier(ctx)
}

// runsHook reports whether the container has a process that exec started.
func (s Stopper) runsHook(id string) bool {
	processes := s.Processes.Of(id)
	return len(processes) > 1 && slices.ContainsFunc(processes[1:], func(p Process) bool { return p.FromOutside })
}
