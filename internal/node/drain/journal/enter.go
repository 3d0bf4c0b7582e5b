package journal

import (
	"cmp"
	"slices"

	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/plan"
)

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
	if live.Deletion != nil && p.Eviction.Unanswered {
		// The eviction went through, whatever became of its reply.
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
