package rollout

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/plugin/workload"
)

const (
	// refusalInterval is the pause before an eviction that was refused is asked for again.
	refusalInterval = 2 * time.Second
	// forcedWait is how long --force lets a turn wait for a workload that gets no further.
	forcedWait = time.Minute
)

// mover moves the workloads of a node that is held.
type mover struct {
	*turn
	shares []*share
	offer  nodeapi.Hold
	// attempts has the latest for each pod. acted is when anything was last done to a pod.
	attempts map[types.UID]attempt
	acted    time.Time
}

type attempt struct {
	err error
	at  time.Time
}

// step is one thing to do to a pod now.
type step struct {
	effect
	action workload.Action
	err    error
}

// move returns once the last pod has been evicted, and each workload can spare the pods that are left to the node.
func (t *turn) move(ctx context.Context) error {
	var m *mover
	var cancelled error
	err := t.await(ctx, "moved its workloads", t.timeout, func(node *member) (Progress, bool) {
		p := t.judge(node)
		switch {
		case !t.waitsAt(nodeapi.AfterCordon, node, p):
			return p, true
		case t.isCancelled.Load():
			cancelled = errCancelled
			return p, true
		case p.Step == Asking:
			return Progress{Step: Moving, Detail: "it to leave service"}, false
		case p.Step != Moving:
			return p, false
		case !t.view.fresh():
			return t.progress, false
		}
		result, _ := nodeapi.ResultOf(node.Node)
		if m == nil {
			m = t.newMover(node, *result.Hold)
		}
		waitingFor, err := m.advance(ctx, *result.Hold)
		if err != nil {
			return Progress{Step: Failed, Detail: err.Error()}, false
		}
		p.Detail = waitingFor
		return p, waitingFor == ""
	})
	return cmp.Or(err, cancelled)
}

func (t *turn) newMover(node *member, offer nodeapi.Hold) *mover {
	var peers []*corev1.Node
	for _, other := range t.view.nodes.All() {
		peer := other.Node
		// A node that is being rebooted will take pods again, so a pod that fits only there waits for it.
		if other.mark != nil && other.isLeaving(t.view.now()) {
			peer = asIfInService(peer)
		}
		peers = append(peers, peer)
	}
	shares := sharesOf(t.effectsOn(node, t.view, peers, &offer))
	return &mover{turn: t, shares: shares, offer: offer, attempts: map[types.UID]attempt{}, acted: time.Now()}
}

func asIfInService(node *corev1.Node) *corev1.Node {
	back := &corev1.Node{ObjectMeta: node.ObjectMeta}
	back.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint corev1.Taint) bool {
		return strings.HasPrefix(taint.Key, "node.kubernetes.io/")
	})
	back.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	return back
}

// advance does all that can be done now. It returns what the rest is waiting for, or "" if the node may go on.
func (m *mover) advance(ctx context.Context, offer nodeapi.Hold) (waitingFor string, _ error) {
	m.leaveWithdrawn(offer)
	var steps []step
	m.pacer.decide(func() { steps, waitingFor = m.decide() })
	var work sync.WaitGroup
	for i := range steps {
		work.Go(func() { steps[i].err = m.do(ctx, steps[i]) })
	}
	work.Wait()
	for _, s := range steps {
		m.pacer.settle(s.UID, s.err)
		m.attempts[s.UID] = attempt{s.err, time.Now()}
		if s.err == nil {
			m.acted = time.Now()
		} else if cluster.LacksRight(s.err) || s.action == workload.Release && cluster.IsRefusal(s.err) {
			return "", fmt.Errorf("%s cannot be moved: %.400w", s.key(), s.err)
		}
	}
	if m.Force && waitingFor != "" && time.Since(m.acted) > forcedWait {
		return "", m.cluster.GiveBack(ctx, m.name)
	}
	return waitingFor, nil
}

// leaveWithdrawn leaves to the node each pod that it no longer offers, as when one has begun to keep data.
func (m *mover) leaveWithdrawn(offer nodeapi.Hold) {
	for _, s := range m.shares {
		s.moved = slices.DeleteFunc(s.moved, func(f effect) bool {
			now, present := m.current(f)
			_, offered := offer.GraceOf(string(f.UID))
			// The node may know what was done to the pod before the view does.
			last := m.attempts[f.UID]
			justMoved := last.err == nil && time.Since(last.at) < claimTime
			withdrawn := present && !offered && !now.Deleted && !now.Released && !justMoved
			if withdrawn {
				s.left = append(s.left, f)
			}
			return withdrawn || !present
		})
	}
}

// current reports false for a pod that has gone.
func (m *mover) current(f effect) (*pod, bool) {
	p, found := m.view.pods.Get(f.key())
	return p, found && p.UID == f.UID
}

// decide moves workloads side by side, but a phase only when the pods of the one before have gone.
func (m *mover) decide() (steps []step, waitingFor string) {
	phase, stopping := math.MaxInt, []string{}
	for _, s := range m.shares {
		for _, f := range s.moved {
			phase = min(phase, f.phase)
		}
	}
	later := false
	for _, s := range m.shares {
		for _, f := range s.moved {
			switch now, present := m.current(f); {
			case !present:
			case now.Deleted:
				stopping = append(stopping, f.key())
			case f.phase > phase:
				later = true
			default:
				action, obstacle := m.next(s, f)
				if waitingFor = cmp.Or(waitingFor, obstacle); action != workload.Wait {
					m.pacer.claim(f.UID, action)
					steps = append(steps, step{effect: f, action: action})
				}
			}
		}
	}
	if later {
		waitingFor = cmp.Or(waitingFor, some("these pods to stop", stopping), "the pods of an earlier phase to stop")
	}
	if waitingFor == "" {
		waitingFor = m.goDownTogether()
	}
	return steps, waitingFor
}

func (m *mover) stateOf(s *share) workload.State {
	return m.pacer.correct(s.stateIn(m.view, m.mark.Before.Ready[s.id]), m.view)
}

// next also says what to show while the pod is still there.
func (m *mover) next(s *share, f effect) (workload.Action, string) {
	state := m.stateOf(s)
	i := slices.IndexFunc(state.Pods, func(p workload.Pod) bool { return p.UID == f.UID })
	if i < 0 || state.Pods[i].Deleted {
		return workload.Wait, "its pods to be evicted"
	}
	action, obstacle := state.Next(state.Pods[i], f.mayRunTwice), "its pods to be evicted"
	switch last := m.attempts[f.UID]; {
	case action == workload.Release && last.err == nil:
		obstacle = "a replacement for " + f.key()
	case action == workload.Wait:
		obstacle = state.Describe()
	case last.err != nil:
		obstacle = oneLine(fmt.Sprintf("%s, which could not be moved: %.300s", f.key(), last.err))
	}
	if last := m.attempts[f.UID]; last.err != nil && time.Since(last.at) < refusalInterval {
		action = workload.Wait
	}
	return action, obstacle
}

// goDownTogether counts the pods that are left as lost from now on, unless a workload cannot spare them yet.
func (m *mover) goDownTogether() (waitingFor string) {
	for _, s := range m.shares {
		ready := 0
		for _, f := range s.left {
			if now, present := m.current(f); present && now.Ready && !now.Deleted {
				ready++
			}
		}
		if state := m.stateOf(s); ready > 0 && !state.MayLose(ready) {
			return state.Describe()
		}
	}
	m.pacer.goingDown[m.name] = true
	return ""
}

func (m *mover) do(ctx context.Context, s step) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if s.action == workload.Release {
		return m.cluster.Release(ctx, s.object, s.workload.Name())
	}
	grace, _ := m.offer.GraceOf(string(s.UID))
	return m.cluster.Evict(ctx, s.object, cluster.Eviction{Grace: grace})
}
