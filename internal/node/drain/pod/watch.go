package pod

import (
	"context"
	"slices"
	"time"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/wait"
)

// hookStart is how long kubelet may take to start an exec hook.
const hookStart = 10 * time.Second

// PrepareEviction returns the grace period to evict a pod with, for kubelet to end it. Kubelet kills at its end, so it
// includes the last call's wait if any container has a process for the last call to reach.
//
// It also notes which containers ignore their stop signal. That cannot be told after the signal,
// since a handler often ignores any further one.
func (s Stopper) PrepareEviction(ctx context.Context, pod journal.Pod) time.Duration {
	asked := pod.Asked()
	total := asked
	for _, c := range pod.Containers {
		processes := s.Processes.Of(c.ID)
		if len(processes) == 0 {
			continue
		}
		if len(processes) > 1 {
			total = max(asked, asked+s.LastCall)
		}
		current, _ := s.status(ctx, c.ID)
		LearnStopSignal(ctx, s.Runtime, s.Journal, c, current)
		if !c.ByKubelet && IgnoresStopSignal(s.Processes, processes, s.Journal.Container(c.ID).StopSignal) {
			s.Journal.RecordContainer(c.ID, func(c *journal.Container) { c.IgnoresStopSignal = true })
		}
	}
	return roundUp(s.Allow(total))
}

// Watch follows a container that kubelet is ending, and records its end. It adds the signals that
// kubelet does not send. The last call comes at the latest lastCallAfter into the container's time. If
// the container outlives its time, kubelet has failed, and Watch returns with no end in the journal.
func (s Stopper) Watch(ctx context.Context, c journal.Container, target Target, lastCallAfter time.Duration) {
	if c.Signal == nil {
		processes := s.Processes.Of(c.ID)
		signal := journal.Signal{
			Visible: len(processes) > 0, Ignored: c.PassesDown || c.IgnoresStopSignal,
			GraceEnd: c.Time.Began.Add(c.Time.Allowance), KillAt: c.Time.Began.Add(c.Time.Kubelet),
		}
		if s.LastCall > 0 && len(processes) > 1 {
			signal.LastCallAt = c.Time.Began.Add(lastCallAfter)
		}
		s.recordSignal(c.ID, &signal)
		c = s.Journal.Container(c.ID)
	}

	exit := s.watchExit(ctx, c, c.Signal.KillAt)
	defer exit.close()
	hookEnd := c.Time.Began.Add(hookTime(c.Asked, c.Time.Allowance))
	if c.HasPreStop && c.Time.Allowance < c.Asked {
		// Kubelet would let the hook take the container's share too. The runtime sends one signal, whoever asks first.
		exit.work.Go(func() {
			if exit.runsAt(hookEnd) && wait.All(exit.running, target.After...) {
				exit.stop(exit.running, roundUp(max(c.Signal.KillAt.Sub(s.Journal.Now()), s.Minimum)))
			}
		})
	}
	if c.Signal.LastCallAt != 0 && c.LastCall == 0 {
		exit.work.Go(func() { s.signalOthersBesideKubelet(exit.running, c, target, hookEnd) })
	}
	// As the drain does, kubelet allows a container the minimum after a hook that took all its time.
	if !exit.runsAt(min(c.Signal.KillAt.Add(s.Minimum+KillTimeout), s.Journal.Instant(s.Deadline))) {
		s.conclude(ctx, c.ID, false)
	}
}

func (s Stopper) signalOthersBesideKubelet(ctx context.Context, c journal.Container, target Target, hookEnd clock.Instant) {
	forHook, cancelHook := context.WithDeadline(ctx, s.Journal.Time(hookEnd))
	defer cancelHook()
	s.awaitKubeletsHook(forHook, c, target)
	due, cancel := context.WithDeadline(ctx, s.Journal.Time(c.Signal.LastCallAt))
	defer cancel()
	if wait.All(due, target.After...) && due.Err() == nil {
		s.passDown(c)
	}
	<-due.Done()
	if ctx.Err() == nil {
		s.makeLastCall(c)
	}
}

// awaitKubeletsHook returns when the hook that kubelet runs can be taken to have ended. Kubelet
// tells nobody of that, so this goes by what can be seen.
func (s Stopper) awaitKubeletsHook(ctx context.Context, c journal.Container, target Target) {
	began := s.Journal.Time(c.Time.Began)
	switch hook, _ := cri.PreStop(target.Listed); {
	case hook == nil:
	case hook.Sleep != nil:
		wait.For(ctx, grace.Seconds(hook.Sleep.Seconds)-time.Since(began))
	case hook.Exec != nil:
		// A hook that was too quick to be seen is over once it would have started.
		for seen := false; wait.For(ctx, retryInterval); {
			// The first process comes from outside too, and any other that does was started by exec.
			running := len(slices.DeleteFunc(s.Processes.Of(c.ID), func(p Process) bool { return !p.FromOutside })) > 1
			seen = seen || running
			if !running && (seen || time.Since(began) > hookStart) {
				break
			}
		}
	default:
		// Nothing shows when an httpGet hook has returned.
		<-ctx.Done()
	}
}
