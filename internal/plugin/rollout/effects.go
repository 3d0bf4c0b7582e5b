package rollout

import (
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/plugin/workload"
)

// effect is what a node's turn does to one of its pods.
type effect struct {
	*pod
	object  *corev1.Pod
	facts   plan.Pod
	planned plan.PlannedPod
	phase   int
	// budget is nil if none covers the pod.
	budget *budget
	// evicted and stopped are both false for a pod that keeps running.
	evicted, stopped bool
	// moved is set if it is the rollout that evicts the pod, at its workload's pace, and not the node.
	moved bool
	// fits reports whether another node could take it.
	fits func(*corev1.Node) bool
	// mayRunTwice is set if its replacement could start beside it.
	mayRunTwice bool
	// losesData is set if it is evicted only because its emptyDir data may be deleted.
	losesData bool
}

// isWorkload reports false for a static pod and a DaemonSet's, about which a drain asks no budget.
func (f effect) isWorkload() bool { return !f.facts.Static && !f.facts.DaemonSet }

// disrupted reports whether the pod is ready now, and will not be.
func (f effect) disrupted() bool { return f.ends() && f.Ready && !f.Deleted }

func (f effect) ends() bool { return f.evicted || f.stopped }

// mayNeedServers reports whether the pod writes a checkpoint as it stops, or has a volume that another pod may serve.
func (f effect) mayNeedServers() bool {
	return f.facts.RunsToCompletion() || slices.ContainsFunc(f.object.Spec.Volumes, func(v corev1.Volume) bool {
		return v.HostPath == nil && v.EmptyDir == nil && v.Image == nil
	})
}

// keepsServing reports whether a workload always has a ready pod while this one is moved.
func (f effect) keepsServing(spec workload.Spec) bool {
	return f.moved && (spec.Replicas > 1 || spec.Surges && f.mayRunTwice)
}

// effectsOn returns them in the order of the phases. It takes the nodes that may get the pods, and the
// node's own offer of pods. Without an offer it goes by what the node has published of its plan.
func (t Task) effectsOn(node *member, v *view, peers []*corev1.Node, offer *nodeapi.Hold) []effect {
	summary, _ := nodeapi.SummaryOf(node.Node)
	effects := t.planFor(node, summary, v, peers)
	claims := map[string]int{}
	for _, f := range effects {
		for _, claim := range v.exclusiveClaims(f.object) {
			claims[claim]++
		}
	}
	// firstClient is the first phase in which the node is left with a pod that may need the later ones.
	firstClient := math.MaxInt
	for i := range effects {
		f := &effects[i]
		placement, own := summary.PlacementOf(f.object), v.exclusiveClaims(f.object)
		offered := f.evicted && !placement.WaitsForNode
		if offer != nil {
			_, offered = offer.GraceOf(string(f.UID))
			f.evicted = f.evicted || offered
		}
		// The replacement of one could not have the claim until the other had gone too.
		sharesClaim := slices.ContainsFunc(own, func(claim string) bool { return claims[claim] > 1 })
		f.moved = offered && f.workload != "" && !sharesClaim && slices.ContainsFunc(peers, placement.Fits)
		f.fits, f.mayRunTwice = placement.Fits, len(own) == 0
		if f.moved && f.phase > firstClient {
			f.moved = f.facts.Role == "" && f.keepsServing(v.stateOf(f.workload, 0).Spec)
		}
		if f.Released {
			f.evicted, f.moved = true, true
		}
		f.stopped = f.stopped && !f.evicted
		if !f.moved && f.mayNeedServers() {
			firstClient = min(firstClient, f.phase)
		}
	}
	return effects
}

// planFor returns what the node would do to its pods by itself.
func (t Task) planFor(node *member, summary nodeapi.Summary, v *view, peers []*corev1.Node) (effects []effect) {
	rows := map[string]effect{}
	var objects []*corev1.Pod
	for _, p := range v.pods.In(node.Name) {
		object := p.unpack()
		rows[string(p.UID)], objects = effect{pod: p, object: object, facts: plan.FromAPI(object)}, append(objects, object)
	}
	// A planned drain asks only whether there is any other node.
	nodes := []*corev1.Node{node.Node}
	if other := standIn(node, peers); other != nil {
		nodes = append(nodes, other)
	}
	var careful map[string]plan.PlannedPod
	if t.DeleteEmptyDirData {
		careful = summary.PlanRequest(nodeapi.Options{}, objects, nodes).ByUID()
	}
	for i, phase := range summary.PlanRequest(t.Options, objects, nodes).Phases {
		for _, planned := range phase.Pods {
			f := rows[planned.UID]
			f.planned, f.phase, f.budget = planned, i, v.budgetOver(f.object)
			f.evicted = planned.Route == plan.Moves
			f.losesData = f.evicted && careful[planned.UID].RouteCause == plan.EmptyDirData
			leaves := planned.Route != plan.Stays && f.facts.Controller != ""
			f.stopped = !f.evicted && (t.Action != nodeapi.Drain || leaves)
			effects = append(effects, f)
		}
	}
	return effects
}

// standIn returns nil if the node is alone.
func standIn(node *member, peers []*corev1.Node) *corev1.Node {
	if i := slices.IndexFunc(peers, func(other *corev1.Node) bool { return plan.StandsIn(other, node.Node) }); i >= 0 {
		return peers[i]
	}
	return nil
}

// share is the pods that one workload has on a node.
type share struct {
	id workload.ID
	// moved are the rollout's to evict. left go down with the node, all at once.
	moved, left []effect
	budget      *budget
}

// sharesOf leaves out the workloads that the turn does not disturb.
func sharesOf(effects []effect) (shares []*share) {
	byID := map[workload.ID]*share{}
	for _, f := range effects {
		leavesAnyway := f.Deleted && !f.moved
		if f.workload == "" || !f.ends() || leavesAnyway {
			continue
		}
		s := byID[f.workload]
		if s == nil {
			s = &share{id: f.workload, budget: f.budget}
			byID[f.workload], shares = s, append(shares, s)
		}
		if f.moved {
			s.moved = append(s.moved, f)
		} else {
			s.left = append(s.left, f)
		}
	}
	return shares
}

// stateIn returns the whole workload, with its budget as that is now.
func (s *share) stateIn(v *view, atLeast int) workload.State {
	state := v.stateOf(s.id, atLeast)
	if s.budget != nil {
		if current, found := v.budgets.Get(s.budget.Name); found {
			state.Budget = &current.Budget
		}
	}
	return state
}

// startsFirst reports whether the pods' replacements start before they are evicted.
func (s *share) startsFirst(state workload.State) bool {
	noRoom := state.Replicas == 1 || state.Budget != nil && state.Budget.NeverMet
	return len(s.moved) > 0 && noRoom && state.Surges && s.moved[0].mayRunTwice
}

// describe says how the pods will leave the node.
func (s *share) describe(state workload.State) (moves []Move) {
	how := "one pod at a time"
	switch {
	case s.startsFirst(state):
		how = "the replacement starts first"
	case state.Budget != nil:
		how = "as the disruption budget allows"
	case state.Pace > 1:
		how = fmt.Sprintf("%d pods at a time", state.Pace)
	}
	if len(s.moved) > 0 {
		moves = append(moves, Move{s.id, len(s.moved), how})
	}
	if len(s.left) > 0 {
		moves = append(moves, Move{s.id, len(s.left), "down with the node"})
	}
	return moves
}
