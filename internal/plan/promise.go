package plan

import (
	"fmt"
	"math"
	"slices"
	"time"

	"gracebridge/internal/term"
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
		higherAndReached := best.Priority < level.Priority && level.Priority <= priority
		lowerThanUnreached := priority < best.Priority && level.Priority < best.Priority
		if higherAndReached || lowerThanUnreached {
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
	everything := Demand{}
	for _, phase := range p.names {
		everything[phase] = math.MaxInt64
	}
	return p.Promise(pod, everything, budget, limits)
}

// reaction is the time from a platform's warning to the start of the drain's first phase.
const reaction = 5 * time.Second

// BeforePowerCut returns the budget of a drain that has that long until the power is cut. It
// leaves the last kills and the last flush a sixth of the time, and at most 15 s.
func BeforePowerCut(left time.Duration) time.Duration {
	return max(left-min(left/6, 15*time.Second), 0)
}

// Platform says how soon the cloud or the hypervisor may cut the power after its warning.
type Platform struct {
	// Cloud is empty unless the daemon listens for a cloud's notices.
	Cloud       string `json:"cloud,omitempty"`
	Preemptible bool   `json:"preemptible,omitempty"`
	// Time is zero if neither the cloud nor the administrator states one.
	Time term.Seconds `json:"seconds,omitempty"`
}

// Describe returns a sentence for people, or "" if there is nothing to say.
func (p Platform) Describe() string {
	switch {
	case p.Preemptible:
		return fmt.Sprintf("%s can preempt this machine, and may cut the power %s after its warning.", p.Cloud, p.Time)
	case p.Time > 0:
		return fmt.Sprintf("The platform may cut the power %s after its warning, as platformGracePeriod says.", p.Time)
	case p.Cloud != "":
		return p.Cloud + " does not state how long a stop may take, so the power could go before the budget ends."
	default:
		return ""
	}
}

// Ending is a drain that has begun, or that is planned.
type Ending struct {
	Reason string
	Begins time.Time
	Budget time.Duration
}

// Warning tells one pod of an Ending. The pod gets no hook or signal before
// Begins, and is not killed before Deadline.
type Warning struct {
	Reason           string
	Begins, Deadline time.Time
	// Repeats is how often the same warning has been given before.
	Repeats int
}

// Warn counts the pod's time from the drain's start, whatever its phase, because the earlier phases may end at once.
func (p Planner) Warn(e Ending, demand Demand, phase string, asked time.Duration) Warning {
	window := p.Schedule(demand, e.Budget)[max(slices.Index(p.names, phase), 0)]
	allowance := min(max(asked, p.minimum), p.BeforeLastCall(window.Deadline-window.Start))
	return Warning{Reason: e.Reason, Begins: e.Begins, Deadline: e.Begins.Add(allowance)}
}
