package journal

import (
	"slices"
	"time"

	"gracebridge/internal/plan"
)

// Route returns the route that a pod takes under this request.
func (s Serving) Route(pod Pod) plan.Route {
	switch {
	case pod.Deleted():
		return plan.Terminating
	case s.OnlyHandOver && (!s.HandOver || !pod.HasController || pod.Probed && pod.Route != plan.Moves):
		return plan.Stays
	case !s.HandOver:
		return pod.Route.WithoutHandOver()
	default:
		return pod.Route
	}
}

// KubeletRuns reports whether kubelet may be acting on deletions.
func (j *Journal) KubeletRuns() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state.KubeletStopped == 0
}

// KubeletHasStopped records that kubelet no longer acts on deletions.
func (j *Journal) KubeletHasStopped() { j.change(func(s *State) { s.KubeletStopped = j.Now() }) }

// BeginEviction must be called before a pod is evicted. It returns when the first attempt
// was made, by any process, and reports false if an abort has spared the pod.
func (j *Journal) BeginEviction(sandboxID string) (began time.Time, allowed bool) {
	j.work(func(s *State) {
		pod := &s.Pods[j.pods[sandboxID]]
		if allowed = !s.Serving.Spares(*pod); !allowed {
			return
		}
		if pod.Eviction == nil {
			pod.Eviction = &Eviction{Began: j.Now()}
		}
		began = j.Time(pod.Eviction.Began)
	})
	return began, allowed
}

// SetIgnoresStopSignal records that a container's first process would not react to kubelet's signal.
func (j *Journal) SetIgnoresStopSignal(id string) {
	j.change(func(*State) {
		if c := j.container(id); c != nil {
			c.IgnoresStopSignal = true
		}
	})
}

// EvictionUnanswered records that the API server may have accepted a request, so that kubelet may be running the pod's hooks.
func (j *Journal) EvictionUnanswered(sandboxID string) {
	j.change(func(s *State) {
		containers := s.Pods[j.pods[sandboxID]].Containers
		for i := range containers {
			containers[i].ByKubelet = containers[i].ByKubelet || containers[i].Time == nil
		}
	})
}

// EvictionRefused records the API server's reason.
func (j *Journal) EvictionRefused(sandboxID, reason string) {
	j.work(func(s *State) {
		pod := &s.Pods[j.pods[sandboxID]]
		pod.Eviction = &Eviction{Began: pod.Eviction.Began, Refusal: reason}
	})
}

// Evicted records that the pod is terminating, by eviction or else by deletion. If
// kubelet runs, that also leaves the containers to it, with these times.
func (j *Journal) Evicted(sandboxID string, deleted bool, allowance, grace time.Duration) {
	j.work(func(s *State) {
		pod := &s.Pods[j.pods[sandboxID]]
		pod.Eviction = &Eviction{Began: pod.Eviction.Began, Refusal: pod.Eviction.Refusal, Accepted: j.Now(), Deleted: deleted}
		for i := range pod.Containers {
			if s.KubeletStopped == 0 {
				j.leaveToKubelet(&pod.Containers[i], allowance, grace)
			}
		}
	})
	j.store.writeNow()
}

// LeaveToKubelet records that kubelet is ending a container, and will kill it after the allowance.
func (j *Journal) LeaveToKubelet(id string, allowance time.Duration) {
	j.work(func(*State) { j.leaveToKubelet(j.container(id), allowance, allowance) })
	j.store.writeNow()
}

func (j *Journal) leaveToKubelet(c *Container, allowance, grace time.Duration) {
	if c.End == nil && c.Signal == nil && (c.Time == nil || c.Time.Kubelet == 0) {
		c.ByKubelet, c.Time = true, &Time{Request: j.state.Serving.ScheduleID(), Began: j.Now(), Allowance: allowance, Kubelet: grace}
	}
}

// SetAttachment records whether another node may attach one of a pod's volumes yet.
func (j *Journal) SetAttachment(sandboxID, volume string, free bool) {
	j.work(func(s *State) {
		pod := &s.Pods[j.pods[sandboxID]]
		i := slices.IndexFunc(pod.Attachments, func(a Attachment) bool { return a.Volume == volume })
		if i < 0 {
			i, pod.Attachments = len(pod.Attachments), append(pod.Attachments, Attachment{Volume: volume})
		}
		if free && pod.Attachments[i].Free == 0 {
			pod.Attachments[i].Free = j.Now()
		}
	})
}

// Concluded records that the API server has the pod as finished, or no longer has it.
func (j *Journal) Concluded(sandboxID string) {
	j.change(func(s *State) { s.Pods[j.pods[sandboxID]].Concluded = true })
}

// WaitedInVain records that the API server did not answer, so that a process that takes over does not wait again.
func (j *Journal) WaitedInVain() { j.change(func(s *State) { s.Serving.APIServerWasGone = true }) }
