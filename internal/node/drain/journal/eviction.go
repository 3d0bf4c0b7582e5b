package journal

import (
	"cmp"
	"time"

	"gracebridge/internal/plan"
)

// Route returns the route that a pod takes under this request.
func (s Serving) Route(pod Pod) plan.Route {
	switch {
	case pod.Deleted():
		return plan.Terminating
	case s.OnlyHandOver && (!s.HandOver || !pod.HasController):
		return plan.Stays
	case !s.HandOver || s.Departure < pod.SafeFrom:
		return pod.Route.WithoutHandOver(pod.NeverRestarts)
	default:
		return pod.Route
	}
}

// FoundData records that one of a pod's EmptyScratch volumes has data now.
func (j *Journal) FoundData(sandboxID string) {
	j.change(func(s *State) {
		pod := &s.Pods[j.pods[sandboxID]]
		pod.SafeFrom = max(pod.SafeFrom, plan.Discarding)
	})
}

// BeginEviction must be called before a pod is evicted or deleted with that grace period.
func (j *Journal) BeginEviction(sandboxID string, grace time.Duration) {
	j.editEviction(sandboxID, func(e *Eviction) { e.Grace = grace })
}

// EvictionAllowed forgets the refusals of a dry run, once one has succeeded.
func (j *Journal) EvictionAllowed(sandboxID string) {
	j.change(func(s *State) { s.Pods[j.pods[sandboxID]].Eviction = nil })
}

// EvictionRefused records the API server's reason.
func (j *Journal) EvictionRefused(sandboxID, reason string) {
	j.editEviction(sandboxID, func(e *Eviction) { e.Refusal = reason })
}

// Evicted records that the pod is terminating, by eviction or else by deletion.
func (j *Journal) Evicted(sandboxID string, deleted bool) {
	j.editEviction(sandboxID, func(e *Eviction) { e.Accepted, e.Deleted = cmp.Or(e.Accepted, j.Now()), deleted })
}

func (j *Journal) editEviction(sandboxID string, edit func(*Eviction)) {
	j.work(func(s *State) {
		pod := &s.Pods[j.pods[sandboxID]]
		pod.Eviction = new(*cmp.Or(pod.Eviction, &Eviction{Began: j.Now()}))
		edit(pod.Eviction)
	})
}

// Concluded records that the API server has the pod as finished, or no longer has it.
func (j *Journal) Concluded(sandboxID string) {
	j.change(func(s *State) { s.Pods[j.pods[sandboxID]].Concluded = true })
}

// EndAsking starts the budget, for the pods that are left.
func (j *Journal) EndAsking() {
	j.change(func(s *State) {
		serving, now := &s.Serving, j.Now()
		if serving.Deadline.Set() {
			serving.Budget = max(serving.BudgetEnd().Sub(now), 0)
		}
		serving.Asked, serving.Accepted = true, now
		for i := range s.Pods {
			s.Pods[i].Awaited = false
		}
	})
}

// SetAwaited records whether the drain is waiting for a pod to finish its work.
func (j *Journal) SetAwaited(sandboxID string, awaited bool) {
	if j.Pod(sandboxID).Awaited != awaited {
		j.work(func(s *State) { s.Pods[j.pods[sandboxID]].Awaited = awaited })
	}
}

// LeaveFinishedPods takes the pods that have finished before their turn out of the drain. Kubelet has reported how they ended.
func (j *Journal) LeaveFinishedPods(finished func(uid string) bool) {
	for _, pod := range j.State().Pods {
		if !pod.Stopped && !pod.Deleted() && len(pod.Containers) == 0 && finished(pod.UID) {
			j.change(func(s *State) {
				left := &s.Pods[j.pods[pod.SandboxID]]
				left.Stopped, left.Route, left.Eviction = true, plan.Stays, nil
			})
		}
	}
}

// WaitedForAPIServer adds to the time for which pods have been kept waiting.
func (j *Journal) WaitedForAPIServer(d time.Duration) {
	j.change(func(s *State) { s.Serving.WaitedForAPIServer += d })
}
