package rollout

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// covered returns the disrupted pods that the budget covers, and counts those that stop in place.
func covered(name string, effects []effect) (pods []effect, stopped int) {
	for _, f := range effects {
		if f.budget == nil || f.budget.Name != name || !f.disrupted() || !f.isWorkload() {
			continue
		}
		pods = append(pods, f)
		if f.stopped {
			stopped++
		}
	}
	return pods, stopped
}

// checkBudgets sees what no node can. A node asks about each pod that it stops in place with a dry
// run, which reserves nothing, so several such pods could each be allowed and break the budget together.
func (i *inspection) checkBudgets() {
	budgets := map[string]*budget{}
	for _, f := range i.here {
		if f.budget != nil && !i.alone {
			budgets[f.budget.Name] = f.budget
		}
	}
	for _, name := range slices.Sorted(maps.Keys(budgets)) {
		allowed := budgets[name].Allowed
		ours, stopped := covered(name, i.here)
		theirs, stoppedElsewhere := covered(name, i.elsewhere)
		switch {
		case len(ours) == 0:
		case stopped > max(allowed, 1):
			i.add("budget", Blocks, name, "the budget %s allows %d of its pods to stop, and %d would stop here together",
				name, allowed, stopped)
		case len(theirs) > 0 && stopped+stoppedElsewhere > 0 && len(ours)+len(theirs) > allowed:
			i.add("budget", Blocks, name, "the budget %s also covers %s, whose node is going down", name, theirs[0].key())
		case allowed > 0 || !slices.ContainsFunc(ours, func(f effect) bool { return !i.startsFirst(f) }):
		case i.Force:
			i.add("budget", Note, name, "the budget %s allows no disruption now, and --force overrides it", name)
		default:
			i.add("budget", Note, name, "the budget %s allows no disruption now, so the drain will wait for it", name)
		}
	}
}

func (i *inspection) startsFirst(f effect) bool {
	s := &share{id: f.workload, moved: []effect{f}, budget: f.budget}
	return f.moved && s.startsFirst(s.stateIn(i.view, 0))
}

// checkServices finds those that would be left with no ready pod.
func (i *inspection) checkServices() {
	lost, services := map[types.UID]effect{}, map[string]bool{}
	for n, f := range slices.Concat(i.here, i.elsewhere) {
		if !f.ends() || f.moved && f.keepsServing(i.stateOf(f.workload, 0).Spec) {
			continue
		}
		lost[f.UID] = f
		for _, slice := range i.slices.In(string(f.UID)) {
			if n < len(i.here) {
				services[slice.service] = true
			}
		}
	}
	for _, service := range slices.Sorted(maps.Keys(services)) {
		if pods := i.lostBehind(service, lost); len(pods) > 0 && !i.pacedByABudget(pods) {
			i.add("last-replica", Outage, service, "the Service %s would be left with no ready pod", service)
			for _, f := range pods {
				i.reported = append(i.reported, f.workload)
			}
		}
	}
}

// lostBehind returns the Service's ready pods if every one of them is lost, and otherwise none.
func (i *inspection) lostBehind(service string, lost map[types.UID]effect) (pods []effect) {
	for _, slice := range i.slices.In(service) {
		for _, uid := range slice.ready {
			f, isLost := lost[uid]
			if !isLost {
				return nil
			}
			// A Service with two address families has each pod in two slices.
			if !slices.ContainsFunc(pods, func(other effect) bool { return other.UID == uid }) {
				pods = append(pods, f)
			}
		}
	}
	return pods
}

// pacedByABudget reports whether one lets the pods go only one after the other.
func (i *inspection) pacedByABudget(pods []effect) bool {
	b := pods[0].budget
	if b == nil || i.alone {
		return false
	}
	under, _ := covered(b.Name, pods)
	return len(pods) > 1 && len(under) == len(pods) && b.Allowed < len(pods)
}

// checkWorkloads finds those that cannot keep their pace, and those that have no pod to spare now.
func (i *inspection) checkWorkloads() {
	for _, s := range i.shares {
		state := s.stateIn(i.view, 0)
		remaining := state.Replicas - len(s.left)
		if len(s.left) == 0 && !s.moved[0].keepsServing(state.Spec) {
			remaining = 0
		}
		// A budget is its owner's word on how many may go. A node's own servers go with it.
		excused := state.Budget != nil || i.alone || slices.Concat(s.moved, s.left)[0].facts.Role != ""
		belowPace := remaining < max(state.Floor(), 1) && state.Replicas > 0
		servesNow := countReady(s.left)+countReady(s.moved) > 0
		if belowPace && servesNow && !excused && !slices.Contains(i.reported, s.id) {
			i.add("workload", Outage, string(s.id), "the %s would be left with %d of its %d pods", s.id, max(remaining, 0), state.Replicas)
		}
		if servesNow && !state.MayLose(max(countReady(s.left), 1)) {
			i.add("workload", Note, string(s.id), "its pods will wait for %s", state.Describe())
		}
	}
}

func countReady(effects []effect) int {
	return len(slices.DeleteFunc(slices.Clone(effects), func(f effect) bool { return !f.Ready }))
}

// checkRefuge keeps two nodes from each being cordoned while the other's pods wait for it.
func (i *inspection) checkRefuge() {
	for _, f := range i.elsewhere {
		fitsAThird := func(peer *corev1.Node) bool { return peer.Name != i.node.Name && f.fits(peer) }
		if f.moved && !f.Deleted && !slices.ContainsFunc(i.peers, fitsAThird) {
			i.await("refuge", f.key(), fmt.Sprintf("%s is leaving %s, and fits only here", f.key(), f.Node))
		}
	}
}

// checkRoom goes by the pods' requests alone. An autoscaler may yet add a node, so it holds nothing up.
func (i *inspection) checkRoom() {
	place := i.room.trial()
	for _, f := range i.here {
		needsRoom := f.moved && !f.Deleted && !f.Released
		if needsRoom && !place(f.requests, i.peers, f.fits) {
			const text = "%s has no room on another node, so its replacement will be Pending, which may hold up the turn"
			i.add("room", Note, f.key(), text, f.key())
		}
	}
}

// moves says how each workload will leave the node.
func (i *inspection) moves() (moves []Move) {
	for _, s := range i.shares {
		moves = append(moves, s.describe(s.stateIn(i.view, 0))...)
	}
	return moves
}
