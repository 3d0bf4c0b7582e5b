package drain

import (
	"time"

	"gracebridge/cri"
	"gracebridge/internal/term"
)

// Plan is what a drain would do if every pod took all the time that it may.
type Plan struct {
	Budget term.Seconds `json:"budgetSeconds"`
	// Longest leaves out the time to stop sandboxes and unmount volumes.
	Longest term.Seconds `json:"longestSeconds"`
	// Phases has every configured phase, in order, with or without pods.
	Phases []PlannedPhase `json:"phases"`
}

// PlannedPhase has times since the drain's start.
type PlannedPhase struct {
	Name     string       `json:"name"`
	Reserve  term.Seconds `json:"reserveSeconds"`
	Deadline term.Seconds `json:"deadlineSeconds"`
	Pods     []PlannedPod `json:"pods"`
}

// PlannedPod is a pod's place in a plan.
type PlannedPod struct {
	Namespace string       `json:"namespace"`
	Name      string       `json:"name"`
	UID       string       `json:"uid"`
	Asked     term.Seconds `json:"askedSeconds"`
	// Allowance is what it is sure of. Time that earlier phases leave is added.
	Allowance term.Seconds `json:"allowanceSeconds"`
	CutShort  bool         `json:"cutShort"`
	// Guessed means that its priority and sidecars are not known.
	Guessed bool `json:"guessed,omitempty"`
}

// Plan sorts the pods into phases, and divides the budget.
func (p Planner) Plan(pods []Pod, budget time.Duration) Plan {
	byPhase := make([][]Pod, len(p.phases))
	for _, pod := range pods {
		i := p.phaseOf(pod.profile())
		byPhase[i] = append(byPhase[i], pod)
	}
	reserves := p.reserves(budget)
	for i := range reserves {
		if len(byPhase[i]) == 0 {
			reserves[i] = 0
		}
	}

	plan := Plan{Budget: term.Seconds(budget)}
	var start time.Duration
	for i, phase := range p.phases {
		deadline := budget
		for _, reserve := range reserves[i+1:] {
			deadline -= reserve
		}
		planned := PlannedPhase{Name: phase.Name, Reserve: term.Seconds(reserves[i]), Deadline: term.Seconds(deadline), Pods: []PlannedPod{}}
		window := deadline - start
		var longest time.Duration
		for _, pod := range byPhase[i] {
			asked, need := p.need(pod, window)
			longest = max(longest, need)
			planned.Pods = append(planned.Pods, PlannedPod{
				Namespace: pod.GetMetadata().GetNamespace(),
				Name:      pod.GetMetadata().GetName(),
				UID:       pod.GetMetadata().GetUid(),
				Asked:     term.Seconds(asked),
				Allowance: term.Seconds(min(max(asked, p.minimum), window)),
				CutShort:  asked > window,
				Guessed:   pod.Guessed,
			})
		}
		start += longest
		plan.Phases = append(plan.Phases, planned)
	}
	plan.Longest = term.Seconds(start)
	return plan
}

// ForcedPowerOff is when systemd ends a power-off or a reboot, whatever still runs.
const ForcedPowerOff = 30 * time.Minute

// Guarantee is the time that a pod is sure of, whatever other pods the node gets.
func (p Planner) Guarantee(pod Profile, budget time.Duration) time.Duration {
	own := p.phaseOf(pod)
	reserves := p.reserves(budget)
	end := budget
	for _, reserve := range reserves[own+1:] {
		end -= reserve
	}
	var start time.Duration
	if own > 0 {
		start = end - reserves[own]
	}
	return max(min(end, ForcedPowerOff)-start, 0)
}

// need is the longest that a pod can take of a window.
func (p Planner) need(pod Pod, window time.Duration) (asked, need time.Duration) {
	for _, c := range pod.Running() {
		asked = max(asked, pod.asked(c))
		own := max(min(pod.asked(c), window), p.minimum)
		// The minimum comes on top of a hook, or a wait, that took all the time.
		if hook, _ := cri.PreStop(c); hook != nil || len(pod.Sidecars) > 0 {
			own = min(pod.asked(c), window) + p.minimum
		}
		need = max(need, min(own, window))
	}
	return asked, need
}
