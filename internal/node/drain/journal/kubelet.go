package journal

import (
	"slices"
	"time"

	"gracebridge/grace"
)

// KubeletRuns reports whether kubelet may be acting on deletions.
func (j *Journal) KubeletRuns() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state.KubeletStopped == 0
}

// KubeletHasStopped records that kubelet no longer acts on deletions.
func (j *Journal) KubeletHasStopped() { j.change(func(s *State) { s.KubeletStopped = j.Now() }) }

// AddStoppedUnits must be called before kubelet is stopped, with the units that will stop with it.
func (j *Journal) AddStoppedUnits(units []grace.Unit) {
	if len(units) > 0 {
		j.change(func(s *State) { s.StoppedUnits = slices.Concat(s.StoppedUnits, units) })
		j.flush()
	}
}

// SetIgnoresStopSignal records that a container's first process would not react to kubelet's signal.
func (j *Journal) SetIgnoresStopSignal(id string) {
	j.change(func(*State) {
		if c := j.container(id); c != nil {
			c.IgnoresStopSignal = true
		}
	})
}

// LeaveToKubelet records that kubelet is ending a pod's containers, and will kill them after the grace
// period. It passes over those that the drain has begun to stop.
func (j *Journal) LeaveToKubelet(sandboxID string, allowance, grace time.Duration) {
	j.work(func(s *State) {
		containers := s.Pods[j.pods[sandboxID]].Containers
		for i, c := range containers {
			if c.Time == nil {
				containers[i].ByKubelet, containers[i].Time = true, &Time{Began: j.Now(), Allowance: allowance, Kubelet: grace}
			}
		}
	})
	j.store.writeNow()
}
