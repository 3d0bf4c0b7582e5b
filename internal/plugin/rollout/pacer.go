package rollout

import (
	"errors"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/plugin/workload"
)

// claimTime is how long the view may take to show what a request has done.
const claimTime = 15 * time.Second

// pacer keeps the turns of a rollout from each taking the one pod that a workload can spare. It knows what the view does not show yet.
type pacer struct {
	mu     sync.Mutex
	claims map[types.UID]claim
	// goingDown has the nodes that have been let go, and are not back.
	goingDown map[string]bool
}

type claim struct {
	action workload.Action
	// until is zero while the request is under way.
	until time.Time
}

func newPacer() *pacer { return &pacer{claims: map[types.UID]claim{}, goingDown: map[string]bool{}} }

// decide lets one turn at a time call claim and correct, and add to goingDown.
func (p *pacer) decide(decision func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.claims, func(_ types.UID, c claim) bool { return !c.until.IsZero() && time.Now().After(c.until) })
	decision()
}

func (p *pacer) claim(pod types.UID, action workload.Action) { p.claims[pod] = claim{action: action} }

// settle takes the result of a claim's request. One that got no answer may have gone through.
func (p *pacer) settle(pod types.UID, err error) {
	p.decide(func() {
		p.claims[pod] = claim{p.claims[pod].action, time.Now().Add(claimTime)}
		if errors.As(err, new(cluster.BudgetError)) || cluster.IsRefusal(err) {
			delete(p.claims, pod)
		}
	})
}

func (p *pacer) forget(node string) { p.decide(func() { delete(p.goingDown, node) }) }

// correct adds the claims to a workload's state, and the nodes that are going down.
func (p *pacer) correct(state workload.State, v *view) workload.State {
	for i := range state.Pods {
		pod := &state.Pods[i]
		node, found := v.nodes.Get(pod.Node)
		action := p.claims[pod.UID].action
		pod.Deleted = pod.Deleted || action == workload.Evict
		pod.Released = pod.Released || action == workload.Release
		pod.Leaving = pod.Deleted || p.goingDown[pod.Node] || found && node.losesItsPods(state.Now)
	}
	return state
}
