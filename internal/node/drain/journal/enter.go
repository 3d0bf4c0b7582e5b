package journal

import (
	"cmp"
	"slices"

	"gracebridge/internal/plan"
)

// Enter brings the journal up to date with the pods that are running. It reports
// whether it has left one out, because that keeps being started again.
func (j *Journal) Enter(live []plan.Pod, planner plan.Planner) (leftOut bool) {
	// A kubelet that shares the runtime's unit is still up, and answers each stopped
	// sandbox with a new one. Chasing those would never end.
	const maxSandboxes = 2
	j.change(func(s *State) {
		sandboxes, running := map[string]int{}, map[string]bool{}
		for _, pod := range s.Pods {
			sandboxes[pod.UID]++
		}
		for _, pod := range live {
			if _, known := j.pods[pod.SandboxID]; !known {
				if sandboxes[pod.UID] >= maxSandboxes {
					leftOut = true
					continue
				}
				phase := planner.PhaseOf(pod.Profile)
				j.pods[pod.SandboxID], s.Finished = len(s.Pods), false
				s.Pods = append(s.Pods, Pod{
					Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, SandboxID: pod.SandboxID,
					Static: pod.Static, DaemonSet: pod.DaemonSet, Phase: planner.Phases()[phase], PhaseIndex: phase,
				})
			}
			i := j.pods[pod.SandboxID]
			for _, c := range pod.Containers {
				j.pods[c.ID], running[c.ID] = i, true
			}
			route, _ := planner.Route(pod, plan.Final)
			s.Pods[i].update(pod, route, j.Now())
		}
		// A container that ended by itself before its turn is no part of the drain. Kubelet
		// may end that of an evicted pod before the drain has heard that the eviction was accepted.
		for i, pod := range s.Pods {
			if pod.Eviction == nil {
				s.Pods[i].Containers = slices.DeleteFunc(pod.Containers, func(c Container) bool { return c.Time == nil && !running[c.ID] })
			}
		}
	})
	return leftOut
}

// update takes in what is known of the pod now.
func (p *Pod) update(live plan.Pod, route plan.Route, now Instant) {
	p.NeverRestarts, p.HasController, p.HostIP, p.ReadsWarning = live.NeverRestarts, live.Controller != "", live.HostIP, live.ReadsWarning
	p.EmptyScratch = live.EmptyScratch
	// Once a pod is stopping, deleting its files no longer makes it safe to move.
	if safeFrom := live.SafeFrom(); !p.Terminating() || safeFrom > p.SafeFrom {
		p.SafeFrom = safeFrom
	}
	switch e := p.Eviction; {
	case p.Deleted():
	case e != nil && route == plan.Terminating:
		// The eviction went through, whatever became of its reply.
		p.Eviction = new(*e)
		p.Eviction.Accepted = now
	default:
		p.Route = route
	}
	for _, c := range live.Containers {
		i := slices.IndexFunc(p.Containers, func(known Container) bool { return known.ID == c.ID })
		if i < 0 {
			i, p.Containers = len(p.Containers), append(p.Containers, Container{Container: c})
		}
		if known := &p.Containers[i]; known.Time == nil && p.Eviction == nil {
			known.Container = c
		}
	}
	slices.SortStableFunc(p.Containers, func(a, b Container) int { return cmp.Compare(a.Turn, b.Turn) })
}
