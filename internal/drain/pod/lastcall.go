package pod

import (
	"syscall"
	"time"

	"gracebridge/internal/drain/journal"
)

// A stock node sends SIGTERM to every process of a container, and the runtime signals
// only the first. The last call is one SIGTERM to the others. Without it, a server
// behind "sh -c" would be killed unwarned, and so would end worse than on a stock node.

// schedule returns the times that follow a signal that is sent now, with that much grace left.
func (s Stopper) schedule(c journal.Container, processes []Process, grace time.Duration) journal.Signal {
	now := s.Journal.Now()
	signal := journal.Signal{
		Visible: len(processes) > 0, Ignored: IgnoresStopSignal(s.Processes, processes, c.StopSignal), GraceEnd: now.Add(grace), KillAt: now.Add(grace),
	}
	switch {
	case s.LastCall == 0 || len(processes) < 2:
	case signal.Ignored:
		signal.LastCallAt = now
	default:
		call := max(min(grace, time.Until(s.LastCallBy)), 0)
		signal.LastCallAt = now.Add(call)
		signal.KillAt = max(signal.KillAt, now.Add(min(call+s.LastCall, time.Until(s.Deadline)).Round(time.Second)))
	}
	return signal
}

// IgnoresStopSignal reports whether it is certain that the first of a container's
// processes would not react to its stop signal, which is zero if it is not known.
func IgnoresStopSignal(all Processes, container []Process, signal syscall.Signal) bool {
	return len(container) > 0 && signal != 0 && all.Ignores(container[0].PID, signal)
}

// signalOthers reports false if the container has no process but its first.
func (s Stopper) signalOthers(id string) bool {
	processes := s.Processes.Of(id)
	if len(processes) < 2 {
		return false
	}
	s.Journal.BeginLastCall(id)
	for _, other := range processes[1:] {
		s.Processes.Signal(id, other.PID, syscall.SIGTERM)
	}
	return true
}
