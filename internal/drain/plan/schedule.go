package plan

import (
	"math"
	"time"
)

// Demand is the longest that each phase could take, by name. A phase without pods has no entry.
type Demand map[string]time.Duration

// Add counts a pod's running containers towards the demand of its phase.
func (p Planner) Add(demand Demand, phase string, containers []Container) {
	longest := demand[phase]
	for _, c := range containers {
		need := max(c.Asked, p.minimum)
		// The minimum comes on top of a hook, or a sidecar's wait, that took all the time.
		if c.HasPreStop || c.Turn > 0 {
			need = min(c.Asked, math.MaxInt64-p.minimum) + p.minimum
		}
		longest = max(longest, need)
	}
	demand[phase] = longest
}

// Window is a phase's part of the budget. Its times are counted from the drain's
// start, and assume that every earlier pod takes all the time that it may.
type Window struct {
	Phase   string
	Reserve time.Duration
	// Start and End are when the phase begins and ends. Deadline is when it must end.
	Start, End, Deadline time.Duration
}

// Length returns the time that a pod of the phase can count on.
func (w Window) Length() time.Duration { return w.Deadline - w.Start }

// Schedule divides a budget among the phases.
func (p Planner) Schedule(demand Demand, budget time.Duration) []Window {
	windows := make([]Window, len(p.phases))
	var reserved time.Duration
	for i, reserve := range p.reserves(budget) {
		windows[i].Phase = p.names[i]
		if _, hasPods := demand[p.names[i]]; hasPods {
			windows[i].Reserve = reserve
			reserved += reserve
		}
	}
	var start time.Duration
	for i := range windows {
		w := &windows[i]
		reserved -= w.Reserve
		w.Start, w.Deadline = start, budget-reserved
		w.End = start + min(demand[w.Phase], w.Length())
		start = w.End
	}
	return windows
}
