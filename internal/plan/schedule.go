package plan

import (
	"math"
	"time"
)

// MaxOverrun is how far slow cleanup may push the last phase past the budget.
const MaxOverrun = 2 * time.Minute

// Demand is the longest grace period among the pods of each phase, by the phase's
// name. A phase without pods has no entry.
type Demand map[string]time.Duration

// Add counts a pod that asks for that long.
func (d Demand) Add(phase string, asked time.Duration) { d[phase] = max(d[phase], asked) }

// worstCase has a pod in every phase that would use any time it is given.
func (p Planner) worstCase() Demand {
	demand := Demand{}
	for _, phase := range p.names {
		demand[phase] = math.MaxInt64
	}
	return demand
}

// Window is a phase's part of the budget. Its times are counted from the drain's
// start, and assume that every earlier pod takes all the time that it may.
type Window struct {
	Phase string
	// Reserve is what earlier phases must leave to this one.
	Reserve time.Duration
	// Start and End are when the phase begins and ends. Deadline is when it must end.
	Start, End, Deadline time.Duration
	// Slack is how long after End the phase can go on, and leave every later one its planned time.
	Slack time.Duration
}

// Need returns the longest that stopping a container can take. One whose hook takes
// all its time still gets the minimum, and then the last call.
func (p Planner) Need(asked time.Duration) time.Duration {
	return max(asked, asked+p.minimum+p.lastCall)
}

// Schedule divides a budget among the phases. A reserve holds back no more than the
// phase's pods can use.
func (p Planner) Schedule(demand Demand, budget time.Duration) []Window {
	windows, needs := make([]Window, len(p.phases)), make([]time.Duration, len(p.phases))
	var reserved time.Duration
	for i, reserve := range p.reserves(budget) {
		if asked, hasPods := demand[p.names[i]]; hasPods {
			needs[i] = p.Need(asked)
		}
		windows[i] = Window{Phase: p.names[i], Reserve: min(reserve, needs[i])}
		reserved += windows[i].Reserve
	}
	var start time.Duration
	for i := range windows {
		w := &windows[i]
		reserved -= w.Reserve
		w.Start, w.Deadline = start, budget-reserved
		w.End = start + min(needs[i], w.Deadline-start)
		start = w.End
	}
	for i, slack := len(windows)-1, budget; i >= 0; i-- {
		slack = min(slack, windows[i].Deadline-windows[i].End)
		windows[i].Slack = slack
	}
	return windows
}
