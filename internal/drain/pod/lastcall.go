package pod

import (
	"context"
	"syscall"
	"time"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/wait"
)

// A stock node sends SIGTERM to every process of a container, and the runtime signals
// only the first. The last call is one SIGTERM to the others. Without it, a server
// behind "sh -c" would be killed unwarned, and so would end worse than on a stock node.

// situation is what decides the timing of a container's last call.
type situation struct {
	// grace is the time from the signal to the end of the container's allowance, and
	// phase the time to the end of its phase. lastCall is the configured wait.
	grace, phase, lastCall time.Duration
	cutShort               bool
	hasOthers, ignored     bool
}

// timing returns when the last call and the kill come, counted from the signal. It
// reports false if there is no last call.
func (s situation) timing() (call, kill time.Duration, planned bool) {
	switch {
	case s.lastCall == 0 || !s.hasOthers:
		return 0, s.grace, false
	case s.ignored:
		return 0, s.grace, true
	case s.cutShort:
		// Its allowance ends with the phase, so the wait has to come out of the allowance.
		return s.grace - min(s.lastCall, s.grace/2), s.grace, true
	default:
		kill = s.grace + roundUp(max(min(s.lastCall, s.phase-s.grace), 0))
		return s.grace, kill, kill > s.grace
	}
}

// schedule returns the times that follow a signal that is sent now.
func (s Stopper) schedule(c journal.Container, grace time.Duration) journal.Signal {
	processes := s.Processes.Of(c.ID)
	ignored := IgnoresStopSignal(s.Processes, processes, c.StopSignal)
	call, kill, planned := situation{
		grace: grace, phase: time.Until(s.Deadline), lastCall: s.LastCall,
		cutShort: c.Time.Allowance < c.Asked, hasOthers: len(processes) > 1, ignored: ignored,
	}.timing()

	now := s.Journal.Now()
	signal := journal.Signal{Ignored: ignored, GraceEnd: now.Add(grace), KillAt: now.Add(kill)}
	if planned {
		signal.LastCallAt = now.Add(call)
	}
	return signal
}

// IgnoresStopSignal reports whether it is certain that the first of a container's
// processes would not react to its stop signal, which is zero if it is not known.
func IgnoresStopSignal(all Processes, container []Process, signal syscall.Signal) bool {
	return len(container) > 0 && signal != 0 && all.Ignores(container[0].PID, signal)
}

// lastCall waits for its time, and signals all but the first process. If there are
// none by then, it calls kill at the end of the grace period, so that a lone process dies on time.
func (s Stopper) lastCall(ctx context.Context, c journal.Container, kill func()) {
	due, cancel := s.Runtime.withTimeout(ctx, c.Signal.LastCallAt.Sub(s.Journal.Now()))
	defer cancel()
	if <-due.Done(); ctx.Err() != nil {
		return
	}
	if processes := s.Processes.Of(c.ID); len(processes) > 1 {
		s.Journal.BeginLastCall(c.ID)
		for _, other := range processes[1:] {
			s.Processes.Signal(c.ID, other.PID, syscall.SIGTERM)
		}
	} else if c.Signal.KillAt > c.Signal.GraceEnd && wait.For(ctx, c.Signal.GraceEnd.Sub(s.Journal.Now())) {
		kill()
	}
}
