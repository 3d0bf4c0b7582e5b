package plan

import (
	"time"
)

// Limits are what, besides the configuration, ends a pod's time at a shutdown.
type Limits struct {
	// ForcedAfter is when systemd forces a power-off or a reboot, or zero if it never does.
	ForcedAfter time.Duration
	// Kubelet is empty unless kubelet's own graceful shutdown is in force.
	Kubelet []KubeletLevel
	// KubeletUnread is set if it is in force, and says why its times could not be read.
	KubeletUnread error
	Platform      Platform
}

// KubeletLevel is the time that kubelet's graceful shutdown gives pods of at least that priority.
type KubeletLevel struct {
	Priority int32
	Time     time.Duration
}

// Budget shortens a budget so that the drain, and the rest of the shutdown, can end
// before systemd forces the power off. Of 30 minutes it leaves 28.
func (l Limits) Budget(budget time.Duration) time.Duration {
	if l.ForcedAfter == 0 {
		return budget
	}
	return min(budget, l.ForcedAfter-min(l.ForcedAfter/10, MaxOverrun))
}

// leastBudget is Budget, or less if the platform may cut the power sooner.
func (l Limits) leastBudget(budget time.Duration) (time.Duration, Limit) {
	switch onPlatform := BeforePowerCut(time.Duration(l.Platform.Time) - reaction); {
	case l.Platform.Time > 0 && onPlatform < l.Budget(budget):
		return onPlatform, ByPlatform
	case l.Budget(budget) < budget:
		return l.Budget(budget), BySystemd
	default:
		return budget, ByBudget
	}
}

// kubeletTime returns the time of the highest level that the priority reaches, or else of the lowest.
func (l Limits) kubeletTime(priority int32) time.Duration {
	best := l.Kubelet[0]
	for _, level := range l.Kubelet {
		if level.Priority <= priority && level.Priority > best.Priority || best.Priority > priority && level.Priority < best.Priority {
			best = level
		}
	}
	return best.Time
}

// Limit names what ends a pod's time.
type Limit string

// The limits.
const (
	ByBudget   Limit = "budget"
	BySystemd  Limit = "systemd"
	ByKubelet  Limit = "kubelet"
	ByPlatform Limit = "platform"
)

// Promise is the longest grace period that a shutdown honours for a pod.
type Promise struct {
	Time      time.Duration
	LimitedBy Limit
}

// BeforeLastCall returns how much of a phase's time passes before the last call must be
// made. That leaves the last call its wait, but no more than a fifth of the phase.
func (p Planner) BeforeLastCall(phase time.Duration) time.Duration {
	return phase - min(p.lastCall, phase/5)
}

// Promise is the one place that decides what a pod is told. Its time is the least
// that the schedule, systemd, the platform and kubelet allow, in whole seconds as the CRI counts them.
func (p Planner) Promise(pod Profile, demand Demand, budget time.Duration, limits Limits) Promise {
	budget, limit := limits.leastBudget(budget)
	window := p.Schedule(demand, budget)[p.PhaseOf(pod)]
	promise := Promise{p.BeforeLastCall(window.Deadline - window.Start).Truncate(time.Second), limit}
	if len(limits.Kubelet) > 0 && limits.kubeletTime(pod.Priority) < promise.Time {
		return Promise{limits.kubeletTime(pod.Priority), ByKubelet}
	}
	return promise
}

// Guarantee is Promise for the worst case, so it holds whatever other pods come to the node.
func (p Planner) Guarantee(pod Profile, budget time.Duration, limits Limits) Promise {
	return p.Promise(pod, p.worstCase(), budget, limits)
}
