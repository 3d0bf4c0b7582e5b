package drain

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"gracebridge/internal/config"
)

// Planner is a configuration, ready to sort pods with.
type Planner struct {
	phases    []config.Phase
	selectors map[string]labels.Selector
	// minimum is what every container gets between its signal and the kill.
	minimum time.Duration
}

// NewPlanner fails only on a selector that does not parse. The config package
// cannot check those: the runc wrapper links it, and no Kubernetes code.
func NewPlanner(c config.Config) (Planner, error) {
	p := Planner{phases: c.Phases, selectors: map[string]labels.Selector{}, minimum: c.MinGracePeriod}
	for i, phase := range c.Phases {
		for j, rule := range phase.Match {
			selector, err := labels.Parse(rule.Selector)
			if err != nil {
				return Planner{}, fmt.Errorf("phases[%d].match[%d].selector: expected a label selector such as app=db: %w", i, j, err)
			}
			p.selectors[rule.Selector] = selector
		}
	}
	return p, nil
}

// phaseOf is the index of the last phase that matches the pod.
func (p Planner) phaseOf(pod Pod) int {
	for i, phase := range slices.Backward(p.phases) {
		if slices.ContainsFunc(phase.Match, func(rule config.Rule) bool { return p.matches(rule, pod) }) {
			return i
		}
	}
	return max(0, slices.IndexFunc(p.phases, func(phase config.Phase) bool { return len(phase.Match) == 0 }))
}

func (p Planner) matches(rule config.Rule, pod Pod) bool {
	return (rule.Namespace == "" || rule.Namespace == pod.GetMetadata().GetNamespace()) &&
		(rule.MinPriority == nil || pod.Priority >= *rule.MinPriority) &&
		(rule.DaemonSet == nil || pod.DaemonSet == *rule.DaemonSet) &&
		(rule.Static == nil || pod.Static() == *rule.Static) &&
		p.selectors[rule.Selector].Matches(labels.Set(pod.Facts.Labels))
}

// reserves gives each phase's part of the budget, for the phases that have pods.
// The first of those needs none.
func (p Planner) reserves(budget time.Duration, hasPods func(phase int) bool) []time.Duration {
	// An unset reserve follows the budget, so that --budget 30s needs no other flag.
	unset := max(min(budget/10, time.Minute), p.minimum)
	reserves := make([]time.Duration, len(p.phases))
	var total float64
	first := true
	for i, phase := range p.phases {
		if !hasPods(i) {
			continue
		}
		if !first {
			reserves[i] = unset
			if phase.Reserve > 0 {
				reserves[i] = phase.Reserve
			}
			total += float64(reserves[i])
		}
		first = false
	}
	// Reserves that would leave the first phase nothing share half the budget.
	if total > float64(budget) {
		for i := range reserves {
			reserves[i] = time.Duration(float64(reserves[i]) / total * float64(budget/2))
		}
	}
	return reserves
}
