package workload

import (
	"fmt"
	"slices"
	"time"
)

// Budget is a disruption budget as its controller last counted it.
type Budget struct {
	// Name is NAMESPACE/NAME.
	Name    string
	Allowed int
	// NeverMet is set if it would allow nothing even with every pod ready.
	NeverMet bool
}

// State is a workload at one moment.
type State struct {
	ID ID
	Spec
	Pods []Pod
	// Budget is nil if none covers its pods.
	Budget *Budget
	Now    time.Time
}

func (s State) count(counts func(Pod) bool) (n int) {
	for _, p := range s.Pods {
		if counts(p) {
			n++
		}
	}
	return n
}

// Ready counts the pods that are its own, and are ready and not leaving.
func (s State) Ready() int {
	return s.count(func(p Pod) bool { return p.Ready && !p.Leaving && !p.Released })
}

func (s State) isAvailable(p Pod) bool {
	hasSettled := s.MinReady == 0 || s.Now.Sub(p.ReadySince) >= s.MinReady
	return p.Ready && hasSettled && !p.Leaving && !p.Released
}

// Whole reports whether it has as many available pods as it wants.
func (s State) Whole() bool { return s.count(s.isAvailable) >= s.Replicas }

// Floor returns the fewest available pods that its pace leaves it.
func (s State) Floor() int {
	least := 0
	if s.Replicas > 1 || s.Replicas == 1 && s.Surges {
		least = 1
	}
	if s.Budget != nil {
		return least
	}
	return max(s.Replicas-s.Pace, least)
}

func (s State) canSpare(pods int) bool { return s.count(s.isAvailable)-pods >= s.Floor() }

// Action is what to do with a pod now.
type Action int

// The actions.
const (
	Wait Action = iota
	Evict
	// Release starts the pod's replacement first.
	Release
)

// Next says what to do with one of its pods that is to move. mayRunTwice is set if its replacement could run beside it.
func (s State) Next(pod Pod, mayRunTwice bool) Action {
	neverMet := s.Budget != nil && s.Budget.NeverMet
	othersReleased := slices.ContainsFunc(s.Pods, func(p Pod) bool { return p.Released && !p.Leaving && p.UID != pod.UID })
	switch {
	case !pod.Ready:
		return Evict
	case pod.Released && s.Whole():
		return Evict
	case pod.Released:
		return Wait
	case s.canSpare(1) && !neverMet && s.budgetCovers():
		return Evict
	// Room is on its way, or something is wrong that taking a pod would make worse.
	case !s.Whole() || othersReleased:
		return Wait
	case s.Surges && mayRunTwice:
		return Release
	default:
		return Evict
	}
}

// budgetCovers counts the pods that are about to go down with their nodes, which the budget's controller still takes for healthy.
func (s State) budgetCovers() bool {
	unseen := s.count(func(p Pod) bool { return p.Ready && p.Leaving && !p.Deleted })
	return s.Budget == nil || unseen == 0 || s.Budget.Allowed > unseen
}

// MayLose reports whether that many of its ready pods may go down together. If it is whole, waiting would gain nothing.
func (s State) MayLose(pods int) bool { return s.canSpare(pods) || s.Whole() }

// Describe says what the workload is waiting for, in words that follow "waiting for".
func (s State) Describe() string {
	text := fmt.Sprintf("the %s, which has %d of %d pods ready", s.ID, s.Ready(), s.Replicas)
	if i := slices.IndexFunc(s.Pods, func(p Pod) bool { return p.Trouble != "" && !p.Leaving }); i >= 0 {
		return fmt.Sprintf("%s (%s: %s)", text, s.Pods[i].Name, s.Pods[i].Trouble)
	}
	if s.Trouble != "" {
		return fmt.Sprintf("%s (%s)", text, s.Trouble)
	}
	return text
}
