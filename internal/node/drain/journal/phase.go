package journal

import (
	"maps"
	"math"
	"slices"
	"time"

	"gracebridge/internal/plan"
)

// Window is the time that a phase has.
type Window struct {
	// Deadline is when its containers must have exited.
	Deadline time.Time
	// spareEnd is the latest that it can end and take nothing from a later phase.
	spareEnd time.Time
	// planned is the most that the plan gives one of its pods.
	planned time.Duration
}

// LatestStart returns the last moment at which a pod that needs that long can begin to stop, and cost no pod any time.
func (w Window) LatestStart(need time.Duration) time.Time {
	return w.spareEnd.Add(-min(need, w.planned))
}

// BeginPhase returns a phase's window. The first call for a request divides the budget among the pods
// that are left by then.
//
// A phase that begins late, or whose pods may first have to wait for the API server for apiWait, still
// gets all the time that the plan gave it. Its deadline moves, by at most plan.MaxOverrun past the budget.
// Before a power cut no deadline moves.
func (j *Journal) BeginPhase(planner plan.Planner, name string, apiWait time.Duration) (window Window) {
	j.change(func(s *State) {
		serving := &s.Serving
		named := func(w plan.Window) bool { return w.Phase == name }
		if !slices.ContainsFunc(serving.Windows, named) {
			serving.Windows = planner.Schedule(s.Demand(), serving.Budget)
		}
		planned := serving.Windows[slices.IndexFunc(serving.Windows, named)]
		moved := min(j.Now().Add(apiWait).Add(planned.End-planned.Start), serving.BudgetEnd().Add(plan.MaxOverrun))
		if serving.ForcedAfter > 0 {
			moved = min(moved, serving.At.Add(serving.ForcedAfter))
		}
		if serving.Deadline.Set() {
			moved = 0
		}
		if _, begun := serving.Deadlines[name]; !begun {
			deadlines := map[string]Instant{name: max(serving.Accepted.Add(planned.Deadline), moved)}
			maps.Copy(deadlines, serving.Deadlines)
			serving.Deadlines = deadlines
		}
		window = Window{
			Deadline: j.Time(serving.Deadlines[name]),
			spareEnd: j.Time(min(serving.Deadlines[name], max(serving.Accepted.Add(planned.End+planned.Spare), moved))),
			planned:  planned.End - planned.Start,
		}
	})
	return window
}

// Spare returns how long the drain can wait now, and still give every remaining pod all that it asks for.
// Only a power cut sets such a limit.
func (j *Journal) Spare(planner plan.Planner) time.Duration {
	state := j.State()
	if !state.Serving.Deadline.Set() {
		return math.MaxInt64
	}
	return planner.Schedule(state.Demand(), max(state.Serving.BudgetEnd().Sub(j.Now()), 0))[0].Spare
}

// Demand returns what the containers that have not exited ask for.
func (s State) Demand() plan.Demand {
	demand := plan.Demand{}
	for _, pod := range s.Pods {
		for _, c := range pod.Containers {
			if !c.Exited() {
				demand.Add(pod.Phase, c.Asked)
			}
		}
	}
	return demand
}
