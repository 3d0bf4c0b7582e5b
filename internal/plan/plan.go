package plan

import (
	"slices"
	"time"

	"gracebridge/internal/term"
)

// Plan is what a drain would do if every pod took all the time that it may.
type Plan struct {
	For    Occasion     `json:"for"`
	Budget term.Seconds `json:"budgetSeconds"`
	// Longest leaves out the time to stop sandboxes and release volumes, and any wait for a disruption budget.
	Longest  term.Seconds `json:"longestSeconds"`
	Platform Platform     `json:"platform,omitzero"`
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
	// Allowance is the least that it gets beside the pods that the node has now.
	// WorstCase is the least that it gets whatever other pods come.
	Allowance term.Seconds `json:"allowanceSeconds"`
	WorstCase term.Seconds `json:"worstCaseSeconds"`
	// CutShort is set if the allowance is less than it asked for. LimitedBy then says why.
	CutShort  bool  `json:"cutShort"`
	LimitedBy Limit `json:"limitedBy,omitempty"`
	// Route is what becomes of it on the plan's occasion.
	Route       Route  `json:"route"`
	RouteCause  Cause  `json:"-"`
	RouteReason string `json:"routeReason,omitempty"`
	// Remedy says how to let a pod move that stays.
	Remedy string `json:"remedy,omitempty"`
	// IgnoresStopSignal names the containers whose first process would not react to its stop signal.
	IgnoresStopSignal []string `json:"ignoresStopSignal,omitempty"`
	// Guessed means that its priority and sidecars are not known.
	Guessed bool `json:"guessed,omitempty"`
}

// Demand returns what these pods ask for.
func (p Planner) Demand(pods []Pod) Demand {
	demand := Demand{}
	for _, pod := range pods {
		demand.Add(p.names[p.PhaseOf(pod.Profile)], pod.Asked())
	}
	return demand
}

// Plan sorts the pods into phases, and says how much time each gets. If they are
// only some of a node's pods, others has what the rest ask for.
func (p Planner) Plan(pods []Pod, others Demand, budget time.Duration, limits Limits) Plan {
	demand, byPhase := p.Demand(pods), map[string][]Pod{}
	for phase, asked := range others {
		demand.Add(phase, asked)
	}
	for _, pod := range pods {
		phase := p.names[p.PhaseOf(pod.Profile)]
		byPhase[phase] = append(byPhase[phase], pod)
	}
	limits = p.limitsOn(limits)
	plan := Plan{For: p.occasion, Budget: term.Seconds(budget), Platform: limits.Platform}
	least, _ := limits.leastBudget(budget)
	for _, window := range p.Schedule(demand, least) {
		planned := PlannedPhase{
			Name: window.Phase, Pods: []PlannedPod{},
			Reserve: term.Seconds(window.Reserve), Deadline: term.Seconds(window.Deadline),
		}
		for _, pod := range byPhase[window.Phase] {
			placed := p.place(pod, p.Promise(pod.Profile, demand, budget, limits), p.Guarantee(pod.Profile, budget, limits))
			route, reason := p.Route(pod, slices.Values(pods), p.departure)
			placed.Route, placed.RouteCause = route, reason.Cause
			placed.RouteReason, placed.Remedy = reason.String(), reason.Cause.Remedy()
			planned.Pods = append(planned.Pods, placed)
		}
		plan.Phases, plan.Longest = append(plan.Phases, planned), term.Seconds(window.End)
	}
	return plan
}

func (p Planner) place(pod Pod, today, worst Promise) PlannedPod {
	usable := max(pod.Asked(), p.minimum)
	planned := PlannedPod{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Guessed: pod.Guessed,
		Asked:     term.Seconds(pod.Asked()),
		Allowance: term.Seconds(min(usable, today.Time)),
		WorstCase: term.Seconds(min(usable, worst.Time)),
	}
	if pod.Asked() > today.Time {
		planned.CutShort, planned.LimitedBy = true, today.LimitedBy
	}
	for _, c := range pod.Containers {
		if c.IgnoresStopSignal {
			planned.IgnoresStopSignal = append(planned.IgnoresStopSignal, c.Name)
		}
	}
	return planned
}

// CutShort counts the pods that get less than they ask for.
func (p Plan) CutShort() (count int) {
	for _, pod := range p.ByUID() {
		if pod.CutShort {
			count++
		}
	}
	return count
}

// ByUID returns the plan's pods.
func (p Plan) ByUID() map[string]PlannedPod {
	pods := map[string]PlannedPod{}
	for _, phase := range p.Phases {
		for _, pod := range phase.Pods {
			pods[pod.UID] = pod
		}
	}
	return pods
}
