package journal

import (
	"maps"
	"slices"
	"time"

	"gracebridge/internal/plan"
)

// BeginPhase returns a phase's deadline. The first call for a request divides the
// budget among the pods that are left by then.
//
// A phase that begins late, because cleaning up before it was slow, still gets all
// the time that the plan gave it. Its deadline moves, by at most plan.MaxOverrun past the budget.
// Before a power cut no deadline moves.
//
// The phase may wait for the cluster until spareEnd, and take no time from a later one.
func (j *Journal) BeginPhase(planner plan.Planner, name string) (deadline, spareEnd time.Time) {
	j.change(func(s *State) {
		serving := &s.Serving
		named := func(w plan.Window) bool { return w.Phase == name }
		if !slices.ContainsFunc(serving.Windows, named) {
			serving.Windows = planner.Schedule(s.Demand(), serving.Budget)
		}
		window := serving.Windows[slices.IndexFunc(serving.Windows, named)]
		planned := j.Now().Add(window.End - window.Start)
		if _, begun := serving.Deadlines[name]; !begun {
			moved := min(planned, serving.BudgetEnd().Add(plan.MaxOverrun))
			if serving.ForcedAfter > 0 {
				moved = min(moved, serving.At.Add(serving.ForcedAfter))
			}
			if serving.Deadline.Set() {
				moved = 0
			}
			deadlines := map[string]Instant{name: max(serving.Accepted.Add(window.Deadline), moved)}
			maps.Copy(deadlines, serving.Deadlines)
			serving.Deadlines = deadlines
		}
		deadline = j.Time(serving.Deadlines[name])
		spareEnd = j.Time(min(serving.Deadlines[name], max(serving.Accepted.Add(window.End+window.Spare), planned)))
	})
	return deadline, spareEnd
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
