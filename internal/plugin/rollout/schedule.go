package rollout

import (
	"time"

	"gracebridge/internal/nodeapi"
)

// schedule is all that decides whose turn it is, besides the nodes themselves.
type schedule struct {
	Task
	// limit is how many nodes may be down at once now.
	limit int
	// chosen has the task's nodes, and underWay those whose turn has begun and not ended.
	chosen, underWay map[string]bool
	now              time.Time
}

func (s schedule) isLeaving(node *member) bool { return s.underWay[node.Name] || node.isLeaving(s.now) }

// isDown reports whether another node counts against the limit.
func (s schedule) isDown(other, next *member) bool {
	switch {
	case s.underWay[other.Name]:
		return true
	case s.skips(other):
		return false
	case other.isLeaving(s.now):
		return true
	// That is what the operator has asked for.
	case s.Action == nodeapi.Drain && other.seen.State == nodeapi.Drained:
		return false
	}
	// Two nodes that each lack a pod would otherwise wait for each other.
	alike := other.seen.State == nodeapi.InService && !next.seen.Available()
	return s.chosen[other.Name] && !other.seen.Available() && !alike
}

// lacksControlPlane reports false for a node that is only drained, since its static pods still run.
func (s schedule) lacksControlPlane(other *member) bool {
	serves := other.seen.Available() || other.seen.State == nodeapi.Drained && other.seen.Ready
	return other.inControlPlane && (s.isLeaving(other) || !serves)
}

// waitsFor says which other nodes the next one must wait for, or returns "".
func (s schedule) waitsFor(next *member, all []*member) string {
	// Their holds put the nodes of a whole cluster in order.
	if s.Immediate {
		return ""
	}
	var down, otherZones, controlPlane, workers []string
	for _, other := range all {
		if other.Name == next.Name {
			continue
		}
		if s.isDown(other, next) {
			down = append(down, other.describe())
			if other.zone() != next.zone() {
				otherZones = append(otherZones, other.describe())
			}
		}
		if s.lacksControlPlane(other) {
			controlPlane = append(controlPlane, other.describe())
		}
		if !other.inControlPlane && s.underWay[other.Name] {
			workers = append(workers, other.Name)
		}
	}
	// A node that is out of service already adds nothing to those that are down.
	goesDown := next.seen.State == nodeapi.InService
	switch {
	case next.inControlPlane && len(controlPlane) > 0:
		return some("the rest of the control plane", controlPlane)
	case next.inControlPlane && len(workers) > 0:
		return some("the workers", workers)
	case len(s.underWay) >= s.limit || goesDown && len(down) >= s.limit:
		return some("the nodes that are unavailable", down)
	case goesDown:
		return some("the nodes of another zone", otherZones)
	default:
		return ""
	}
}
