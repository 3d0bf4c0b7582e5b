package journal

import (
	"cmp"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// Starts says when the system and kubelet last started.
type Starts struct{ Boot, Kubelet clock.Instant }

// OfThisBoot reports false after a soft reboot, which keeps /run.
func (s *State) OfThisBoot(starts Starts) bool { return s != nil && s.Origin >= starts.Boot }

// Current reports whether the state still describes the node's pods. It does not once kubelet
// has started them again, or if the drain timed out and left the node in service.
func (s *State) Current(starts Starts) bool {
	if !s.OfThisBoot(starts) {
		return false
	}
	leftInService := s.Progress.Outcome == report.TimedOut && s.KubeletStopped == 0
	return max(s.Origin, s.KubeletStopped) >= starts.Kubelet && !leftInService
}

// KeepsOutOfService reports whether the node must stay cordoned. A drain that an operator has asked
// to leave kubelet running outlasts a restart of kubelet, which may be the very maintenance.
func (s *State) KeepsOutOfService(starts Starts) bool {
	if !s.OfThisBoot(starts) {
		return false
	}
	keptKubelet := s.Progress.Scope() == kind.LeavingPods && s.Progress.Outcome == report.Completed && s.KubeletStopped == 0
	return keptKubelet && s.Progress.Trigger != report.ByNotice || s.Current(starts)
}

// Accept returns the state with which a process serves a request, given the one
// that it found, which may be nil. The result's outcome is Running if there is
// work to do.
//
// The same request keeps its deadlines. A new one starts its own budget, and all
// that carries over is what has been done: hooks that ran and signals that were sent.
func Accept(found *State, request kind.Request, starts Starts, now clock.Instant) State {
	same := found.OfThisBoot(starts) && found.Progress.ID == request.ID
	if !same && !found.KeepsOutOfService(starts) {
		began := time.Now().UTC()
		s := State{Trigger: request.Trigger, StartedAt: began.Truncate(time.Second), Origin: now}
		s.ID = began.Format("20060102-150405-") + strings.ToLower(rand.Text()[:4])
		s.serve(request, 0, now)
		return s
	}
	s := found.clone()
	// systemd has restarted the process of an earlier request, and a later one has replaced it.
	if !same && request.At < s.Progress.At {
		return s
	}
	if s.Progress.Outcome == report.Running {
		s.Takeovers++
	}
	if !same {
		s.Finished = s.Finished && s.Progress.Scope() == kind.EveryPod
		s.serve(request, 0, now)
	}
	return s
}

func (s *State) serve(request kind.Request, phasesAsked int, now clock.Instant) {
	s.Reason, s.Deadline = s.why()
	s.Progress = Progress{
		Request: request, PhasesAsked: phasesAsked, Outcome: report.Running,
		BudgetStart: now, BudgetEnd: cmp.Or(request.MustEnd, now.Add(request.Budget)), Deadlines: map[string]clock.Instant{},
	}
	if !s.Finished {
		s.Budget = s.Progress.BudgetEnd.Sub(s.Origin)
	}
	if request.Takes(kind.Ask) && phasesAsked == 0 {
		s.Progress.AskingSince = now
	}
	for i := range s.Pods {
		s.Pods[i].WaitingToFinish, s.Pods[i].LeftRunning = false, false
	}
}

// maxSandboxes limits how often the drain stops one pod. A kubelet that shares the runtime's unit
// is still up, and answers each stopped sandbox with a new one. Chasing those would never end.
const maxSandboxes = 2

// Enter brings the journal up to date with the pods that are running. It reports
// whether it has left one out, because that keeps being started again.
func (j *Journal) Enter(live []plan.Pod, planner plan.Planner) (leftOut bool) {
	j.Change(func(s *State) {
		running := map[string]bool{}
		for _, found := range live {
			if s.Pod(found.UID) == nil {
				phase := planner.PhaseOf(found.Profile)
				ref := plan.Ref{Namespace: found.Namespace, Name: found.Name, UID: found.UID, Static: found.Static}
				s.Pods = append(s.Pods, Pod{Ref: ref, DaemonSet: found.DaemonSet, Phase: planner.Phases()[phase], PhaseIndex: phase})
			}
			pod := s.Pod(found.UID)
			added := slices.DeleteFunc(found.Sandboxes, func(id string) bool { return slices.Contains(pod.Sandboxes, id) })
			if len(added) > 0 && pod.SandboxesStopped >= maxSandboxes {
				leftOut = true
				continue
			}
			pod.Sandboxes = append(pod.Sandboxes, added...)
			s.Finished = s.Finished && len(added) == 0
			pod.update(found, j.Now())
			for _, c := range found.Containers {
				running[c.ID] = true
			}
		}
		slices.SortStableFunc(s.Pods, func(a, b Pod) int { return cmp.Compare(a.PhaseIndex, b.PhaseIndex) })
		// A container that ended by itself before its turn is no part of the drain.
		for i := range s.Pods {
			if pod := &s.Pods[i]; !pod.mayBeEvicted() {
				pod.Containers = slices.DeleteFunc(pod.Containers, func(c Container) bool { return c.Time == nil && !running[c.ID] })
			}
		}
	})
	return leftOut
}

// mayBeEvicted reports whether kubelet may be ending the pod at the drain's request.
func (p *Pod) mayBeEvicted() bool { return p.Eviction.Unanswered || p.Eviction.Accepted != 0 }

// update takes in what is known of the pod now.
func (p *Pod) update(live plan.Pod, now clock.Instant) {
	p.Unstarted = live.Unstarted
	if live.Deletion != nil && p.Eviction.explains(*live.Deletion) {
		p.Accept(now)
	}
	p.Deleted = p.Deleted || live.Deletion != nil
	for _, c := range live.Containers {
		switch known := p.container(c.ID); {
		case known == nil:
			p.Containers = append(p.Containers, Container{Container: c})
		// The grace period of the drain's own eviction is not what the container asked for.
		case known.Time == nil && !p.mayBeEvicted():
			c.IgnoresStopSignal = known.IgnoresStopSignal
			known.Container = c
		}
	}
	slices.SortStableFunc(p.Containers, func(a, b Container) int { return cmp.Compare(a.Turn, b.Turn) })
}
