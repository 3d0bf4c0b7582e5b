package journal

import (
	"crypto/rand"
	"strings"
	"time"

	"gracebridge/internal/report"
)

// Starts says when the system and kubelet last started.
type Starts struct{ Boot, Kubelet Instant }

// OfThisBoot reports false after a soft reboot, which keeps /run.
func (s *State) OfThisBoot(starts Starts) bool { return s != nil && s.Origin >= starts.Boot }

// Current reports whether the state still describes the node's pods. It does not once kubelet
// has started them again, or if the drain timed out and left the node in service.
func (s *State) Current(starts Starts) bool {
	return s.OfThisBoot(starts) && max(s.Origin, s.KubeletStopped) >= starts.Kubelet && (s.Serving.Outcome != report.TimedOut || s.KubeletStopped != 0)
}

// KeepsOutOfService reports whether the node must stay cordoned. A drain that an operator has asked
// to leave kubelet running outlasts a restart of kubelet, which may be the very maintenance.
func (s *State) KeepsOutOfService(starts Starts) bool {
	held := s.OfThisBoot(starts) && s.Serving.OnlyHandOver && s.Serving.Outcome == report.Completed && s.Serving.Trigger != report.ByNotice
	return held || s.Current(starts)
}

// Accept returns the state with which a process serves a request, given the one
// that it found, which may be nil. The result's outcome is Running if there is
// work to do.
//
// The same request keeps its deadlines. A new one starts its own budget, and all
// that carries over is what has been done: hooks that ran and signals that were sent.
func Accept(found *State, request Request, starts Starts, now Instant) State {
	serving := Serving{Request: request, Accepted: now, Outcome: report.Running}
	switch {
	case found.OfThisBoot(starts) && found.Serving.ID == request.ID:
		s := *found
		if s.Serving.Outcome == report.Running {
			s.Takeovers++
		}
		return s
	case !found.Current(starts):
		began := time.Now().UTC()
		return State{
			ID:      began.Format("20060102-150405-") + strings.ToLower(rand.Text()[:4]),
			Trigger: request.Trigger, StartedAt: began.Truncate(time.Second), Origin: now, Budget: request.Budget, Serving: serving,
		}
	case request.At < found.Serving.At:
		// systemd has restarted the process of an earlier request, and a later one has replaced it.
		return *found
	default:
		s := *found
		if s.Serving.Outcome == report.Running {
			s.Takeovers++
		}
		s.Reason, s.Deadline = s.why()
		// A hand-over has left pods running.
		s.Finished, s.Serving = s.Finished && !s.Serving.OnlyHandOver, serving
		return s
	}
}
