package journal

import (
	"cmp"
	"slices"

	"gracebridge/internal/plan"
)

// Enter brings the journal up to date with the pods that are running. It returns
// those that it leaves out, because they keep being started again.
func (j *Journal) Enter(live []plan.Pod, planner plan.Planner) (leftOut []plan.Pod) {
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
					leftOut = append(leftOut, pod)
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
			route, _ := planner.Route(pod)
			s.Pods[i].update(pod, route, s.KubeletStopped == 0)
		}
		// A container that ended by itself before its turn is no part of the drain.
		for i := range s.Pods {
			s.Pods[i].Containers = slices.DeleteFunc(s.Pods[i].Containers, func(c Container) bool { return c.Time == nil && !running[c.ID] })
		}
	})
	return leftOut
}

// update takes in what is known of the pod now. Once kubelet has stopped, a deletion
// changes nothing for the containers: nobody has run their hooks, or begun their time.
func (p *Pod) update(live plan.Pod, route plan.Route, kubeletRuns bool) {
	p.NeverRestarts, p.HasController, p.HostIP, p.Probed = live.NeverRestarts, live.Controller != "", live.HostIP, live.Probed
	// The drain's own eviction makes the pod a terminating one too.
	if p.Eviction == nil && p.Route != plan.Terminating {
		p.Route = route
	}
	for _, c := range live.Containers {
		i := slices.IndexFunc(p.Containers, func(known Container) bool { return known.ID == c.ID })
		if i < 0 {
			i, p.Containers = len(p.Containers), append(p.Containers, Container{Container: c})
		}
		if known := &p.Containers[i]; known.Time == nil && kubeletRuns {
			if known.ByKubelet = known.ByKubelet || live.Terminating; p.Eviction == nil {
				known.Container = c
			}
		}
	}
	slices.SortStableFunc(p.Containers, func(a, b Container) int { return cmp.Compare(a.Turn, b.Turn) })
}
