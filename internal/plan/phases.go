package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"gracebridge/internal/config"
)

// Planner sorts pods into the configured phases, and divides a budget among those.
type Planner struct {
	phases    []config.Phase
	names     []string
	selectors map[string]labels.Selector
	// minimum is what every container gets between its signal and the kill.
	minimum  time.Duration
	lastCall time.Duration

	handOver      config.HandOver
	handOverKinds []config.Kind
	occasion      Occasion
	departure     Departure
}

// NewPlanner fails only on a selector that does not parse.
func NewPlanner(c config.Config) (Planner, error) {
	p := Planner{
		phases: c.Phases, selectors: map[string]labels.Selector{}, minimum: c.MinGracePeriod, lastCall: time.Duration(c.LastCall),
		handOver: c.HandOver, handOverKinds: c.HandOverKinds,
	}
	for i, phase := range c.Phases {
		p.names = append(p.names, phase.Name)
		for j, rule := range phase.Match {
			selector, err := labels.Parse(rule.Selector)
			if err != nil {
				return Planner{}, fmt.Errorf("phases[%d].match[%d].selector: expected a label selector such as app=db: %w", i, j, err)
			}
			p.selectors[rule.Selector] = selector
		}
	}
	return p.For(PowerOff), nil
}

// Phases returns the names of the phases, in order.
func (p Planner) Phases() []string { return p.names }

// Minimum returns the least time between a container's signal and its kill.
func (p Planner) Minimum() time.Duration { return p.minimum }

// LastCall returns how long a container's other processes get after SIGTERM, or zero if that is off.
func (p Planner) LastCall() time.Duration { return p.lastCall }

// PhaseOf returns the index of the last phase that matches the pod.
func (p Planner) PhaseOf(pod Profile) int {
	for i, phase := range slices.Backward(p.phases) {
		if slices.ContainsFunc(phase.Match, func(rule config.Rule) bool { return p.matches(rule, pod) }) {
			return i
		}
	}
	return max(0, slices.IndexFunc(p.phases, func(phase config.Phase) bool { return len(phase.Match) == 0 }))
}

func (p Planner) matches(rule config.Rule, pod Profile) bool {
	return (rule.Namespace == "" || rule.Namespace == pod.Namespace) &&
		(rule.MinPriority == nil || pod.Priority >= *rule.MinPriority) &&
		(rule.DaemonSet == nil || pod.DaemonSet == *rule.DaemonSet) &&
		(rule.Static == nil || pod.Static == *rule.Static) &&
		(rule.Role == "" || rule.Role == pod.Role) &&
		p.selectors[rule.Selector].Matches(labels.Set(pod.Labels))
}

// reserves returns the part of the budget that earlier phases must leave to each phase.
func (p Planner) reserves(budget time.Duration) []time.Duration {
	// Nothing runs before the first phase, so it needs none.
	later := p.phases[1:]
	var set time.Duration
	var unset int
	for _, phase := range later {
		set += phase.Reserve
		if phase.Reserve == 0 {
			unset++
		}
	}
	// Under a --budget that they do not fit in, the reserves share half of it.
	scale, left := 1.0, budget-set
	if set > budget {
		scale, left = float64(budget/2)/float64(set), budget/2
	}
	// An unset reserve follows the budget, and leaves the first phase the most.
	share := min(max(min(budget/10, time.Minute), p.minimum), left/2/time.Duration(max(unset, 1)))

	reserves := make([]time.Duration, 1, len(p.phases))
	for _, phase := range later {
		reserves = append(reserves, cmp.Or(time.Duration(float64(phase.Reserve)*scale), share))
	}
	return reserves
}

// MaxOverrun is how far slow cleanup may push the last phase past the budget.
const MaxOverrun = 2 * time.Minute

// Demand is the longest grace period among the pods of each phase, by the phase's
// name. A phase without pods has no entry.
type Demand map[string]time.Duration

// Add counts a pod that asks for that long.
func (d Demand) Add(phase string, asked time.Duration) { d[phase] = max(d[phase], asked) }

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
