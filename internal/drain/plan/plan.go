package plan

import (
	"time"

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

// PlannedPhase is a phase and its pods. Its deadline is counted from the drain's start.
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
	// Allowance is the least that it gets. Time that earlier phases do not use is added.
	Allowance term.Seconds `json:"allowanceSeconds"`
	CutShort  bool         `json:"cutShort"`
	// Guessed means that its priority and sidecars are not known.
	Guessed bool `json:"guessed,omitempty"`
}

// Plan sorts the pods into phases, and divides the budget.
func (p Planner) Plan(pods []Pod, budget time.Duration) Plan {
	demand, byPhase := Demand{}, map[string][]Pod{}
	for _, pod := range pods {
		phase := p.names[p.PhaseOf(pod.Profile)]
		byPhase[phase] = append(byPhase[phase], pod)
		p.Add(demand, phase, pod.Containers)
	}
	plan := Plan{Budget: term.Seconds(budget)}
	for _, window := range p.Schedule(demand, budget) {
		planned := PlannedPhase{Name: window.Phase, Reserve: term.Seconds(window.Reserve), Deadline: term.Seconds(window.Deadline), Pods: []PlannedPod{}}
		for _, pod := range byPhase[window.Phase] {
			planned.Pods = append(planned.Pods, PlannedPod{
				Namespace: pod.Namespace,
				Name:      pod.Name,
				UID:       pod.UID,
				Asked:     term.Seconds(pod.Asked()),
				Allowance: term.Seconds(min(max(pod.Asked(), p.minimum), window.Length())),
				CutShort:  pod.Asked() > window.Length(),
				Guessed:   pod.Guessed,
			})
		}
		plan.Phases, plan.Longest = append(plan.Phases, planned), term.Seconds(window.End)
	}
	return plan
}

// ForcedPowerOff is when systemd ends a power-off or a reboot, whatever still runs.
const ForcedPowerOff = 30 * time.Minute

// Guarantee is the time that a pod is sure of, whatever other pods the node gets.
func (p Planner) Guarantee(pod Profile, budget time.Duration) time.Duration {
	own := p.PhaseOf(pod)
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
