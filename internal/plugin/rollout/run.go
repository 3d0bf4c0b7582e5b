package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/wait"
)

// lookInterval is how often a node that is waiting for its turn is checked again.
const lookInterval = 500 * time.Millisecond

// run is a rollout while it holds the Lease. Each node that is under way has a goroutine, which only sends to updates.
type run struct {
	*Rollout
	lease   *lease
	pacer   *pacer
	show    func(Progress)
	updates chan Progress
	turns   sync.WaitGroup
	order   shutdownOrder

	schedule schedule
	// proven is set once a node has come through its turn. Until then one goes at a time.
	proven bool
	// done has the latest crash that each finished node had by then.
	done map[string]nodeapi.Crash
	// waitingSince is when the next node began to wait for something other than a node of this rollout.
	waitingSince time.Time
	failures     []error
	hasFailed    atomic.Bool
}

// Run takes the nodes through the task, and calls show with their progress. After a failure it
// starts no further node, and returns when those that are under way have ended.
func (r *Rollout) Run(parent context.Context, show func(Progress)) (err error) {
	// An interrupted turn still needs its view, and the Lease, to put its node back.
	lasting, end := context.WithCancel(context.WithoutCancel(parent))
	defer end()
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	active := &run{
		Rollout: r, lease: newLease(r.cluster.Coordination), pacer: newPacer(), show: show,
		updates: make(chan Progress), schedule: r.newSchedule(), done: map[string]nodeapi.Crash{},
	}
	starting, started := context.WithTimeout(ctx, time.Duration(r.task.Timeout)+leaseDuration)
	defer started()
	if err := active.lease.acquire(starting, active.showWaitForLease); err != nil {
		return err
	}
	defer active.lease.keep(lasting, cancel)()
	if err := wait.Call(starting, func() error { return r.view.watch(lasting) }); err != nil {
		return err
	}
	if err := active.markNodes(starting); err != nil {
		return err
	}
	err = active.takeTurns(ctx)
	r.result.Completed = err == nil
	return err
}

func (r *run) showWaitForLease(holder string) {
	r.show(Progress{Node: r.result.Nodes[0].Node, Step: Waiting, Detail: fmt.Sprintf("the Lease, unless %.100s renews it", holder)})
}

// markNodes names the boot that each node had when the operator agreed. If another run has rebooted one since, this one does not.
func (r *run) markNodes(ctx context.Context) error {
	const atOnce = 16
	var work errgroup.Group
	work.SetLimit(atOnce)
	for _, node := range r.view.nodes.All() {
		var text *string
		switch m, left := r.marks[node.Name]; {
		case r.task.Action != nodeapi.Reboot:
			continue
		case left && (node.mark == nil || node.mark.Rollout != m.Rollout):
			text = m.encode()
		case !left && node.mark != nil && r.task.Restart && r.task.selects(node):
		default:
			continue
		}
		work.Go(func() error {
			err := r.cluster.ChangeNode(ctx, node.Name, cluster.Change{Annotations: cluster.Values{nodeapi.RolloutAnnotation: text}})
			if err != nil && !cluster.IsGone(err) {
				return fmt.Errorf("mark the node %s: %w", node.Name, err)
			}
			return nil
		})
	}
	return work.Wait()
}

func (r *run) takeTurns(ctx context.Context) error {
	for i, p := range r.result.Nodes {
		if p.Step == Back {
			r.noteBack(p.Node)
		} else if !p.Step.Last() {
			r.result.Nodes[i].Step = Waiting
		}
	}
	r.waitingSince = time.Now()
	for look := time.After(0); len(r.schedule.underWay) > 0 || r.goesOn(ctx); {
		select {
		case <-look:
			r.watchDoneNodes()
			if r.goesOn(ctx) {
				r.advance(ctx)
			}
			look = time.After(lookInterval)
		case p := <-r.updates:
			r.update(p)
			if p.ended {
				r.ended(p)
				look = time.After(0)
			}
		}
		if r.task.Immediate {
			r.order.update(r.result.Nodes, r.view, len(r.failures) > 0 && r.firstWaiting() != nil)
		}
	}
	r.turns.Wait()
	if r.result.Left() > 0 {
		r.failures = append(r.failures, context.Cause(ctx))
	}
	return errors.Join(r.failures...)
}

// goesOn reports whether further nodes are to start.
func (r *run) goesOn(ctx context.Context) bool {
	return ctx.Err() == nil && len(r.failures) == 0 && r.firstWaiting() != nil
}

// update shows only the findings that are new.
func (r *run) update(p Progress) {
	known := &r.result.Nodes[slices.IndexFunc(r.result.Nodes, func(other Progress) bool { return other.Node == p.Node })]
	p.Findings = slices.DeleteFunc(p.Findings, func(f Finding) bool { return slices.Contains(known.Findings, f) })
	r.show(p)
	p.Findings, p.Moves = append(known.Findings, p.Findings...), known.Moves
	*known = p
}

func (r *run) ended(p Progress) {
	delete(r.schedule.underWay, p.Node)
	r.waitingSince = time.Now()
	if p.Step == Back {
		r.noteBack(p.Node)
	}
	switch {
	case p.Step == Failed:
		r.fail(p.Node, errors.New(p.Detail))
	case r.task.stopsAt(p):
		r.fail(p.Node, fmt.Errorf("its drain killed %d of its containers: see 'kubectl gracebridge report %s'", p.Killed-p.AlwaysKilled, p.Node))
	}
}

func (r *run) noteBack(name string) {
	if node, found := r.view.nodes.Get(name); found {
		r.proven, r.done[name] = true, node.seen.Return.LastCrash
	}
}

func (r *run) fail(node string, why error) {
	r.failures = append(r.failures, fmt.Errorf("%s: %w", node, why))
	r.hasFailed.Store(true)
}

// watchDoneNodes stops the rollout at a pod that was ready before its node's reboot, and has crashed since the node was done.
func (r *run) watchDoneNodes() {
	for name, known := range r.done {
		if node, found := r.view.nodes.Get(name); found && node.seen.Return.LastCrash.At.After(known.At) {
			r.fail(name, crashed(node.seen.Return.LastCrash))
			delete(r.done, name)
		}
	}
}

// advance starts every node whose turn has come, and says what the next one is waiting for.
func (r *run) advance(ctx context.Context) {
	obstacle, err := r.startNodes(ctx)
	next := r.firstWaiting()
	switch {
	case cluster.IsRefusal(err):
		r.fail(next.Node, err)
		return
	case apierrors.IsConflict(err):
	case err != nil:
		obstacle = describeTrouble(err)
	}
	if next == nil || ctx.Err() != nil {
		return
	}
	if obstacle != "" {
		r.update(Progress{Node: next.Node, Step: Waiting, Detail: obstacle})
	}
	// The nodes of a cluster that is shutting down are waiting for this one.
	waitsForATurn := len(r.schedule.underWay) > 0 && !r.task.Immediate
	if !waitsForATurn && time.Since(r.waitingSince) > time.Duration(r.task.Timeout) {
		r.fail(next.Node, fmt.Errorf("its turn has not come within %s, and it was waiting for %s",
			r.task.Timeout, cmp.Or(next.Detail, "the API server")))
	}
}

// startNodes returns what the first node that must wait is waiting for. That is "" if it is only a turn of this rollout.
func (r *run) startNodes(ctx context.Context) (obstacle string, _ error) {
	// An API server that is starting may refuse a watch for a moment.
	if err := r.view.err(); err != nil {
		return describeTrouble(err), nil
	}
	if !r.view.fresh() {
		return "", nil
	}
	r.takeOverTurns(ctx)
	r.schedule.limit = 1
	if r.proven {
		r.schedule.limit = r.result.MaxUnavailable
	}
	for next := r.firstWaiting(); next != nil && ctx.Err() == nil; next = r.firstWaiting() {
		if !r.task.Immediate && len(r.schedule.underWay) >= r.schedule.limit {
			break
		}
		node, found := r.view.nodes.Get(next.Node)
		if !found {
			r.update(Progress{Node: next.Node, Step: Gone})
			continue
		}
		inspected, obstacle := r.check(node)
		if obstacle != "" {
			return obstacle, nil
		}
		if err := r.request(ctx, inspected); err != nil {
			return "", err
		}
	}
	return "", nil
}

// takeOverTurns is for the nodes that an earlier run has left under way, or whose request got no reply.
func (r *run) takeOverTurns(ctx context.Context) {
	now := r.view.now()
	for _, p := range r.result.Nodes {
		node, found := r.view.nodes.Get(p.Node)
		if !found || p.Step != Waiting {
			continue
		}
		m := r.marks[p.Node]
		if node.mark != nil && node.mark.Rollout == m.Rollout {
			m = *node.mark
		}
		if request, begun := r.task.begun(node, m, now); begun {
			r.startTurn(ctx, &turn{request: request, mark: m}, node.Name, nil)
		}
	}
}

// check runs the checks again, and says what the node must wait for, if anything.
func (r *run) check(node *member) (_ *inspection, obstacle string) {
	var all []*member
	if !r.task.Immediate {
		all = r.view.nodes.All()
	}
	r.schedule.now = r.view.now()
	if others := r.schedule.waitsFor(node, all); others != "" {
		return nil, others
	}
	inspected := r.task.inspect(node, newSurvey(r.view, all, r.schedule.isLeaving))
	for _, f := range inspected.findings {
		if f.Severity == Blocks || f.passes || f.Severity == Outage && !r.accepted[f.Subject] {
			return nil, "this to change: " + strings.TrimSuffix(f.Text, willWait)
		}
	}
	return inspected, ""
}

// request fails if the Node has changed since it was checked.
func (r *run) request(ctx context.Context, inspected *inspection) error {
	node, m := inspected.node, r.marks[inspected.node.Name]
	request := newRequest(r.task.Action, r.task.Options, node, r.view.now())
	request.Holds, m.Before = []nodeapi.HoldPoint{r.task.holdPoint()}, inspected.baseline()
	change := cluster.Change{ResourceVersion: node.ResourceVersion, Annotations: cluster.Values{nodeapi.RequestAnnotation: new(request.Encode())}}
	if r.task.Action == nodeapi.Reboot {
		change.Annotations[nodeapi.RolloutAnnotation] = m.encode()
	}
	err := r.lease.whileHeld(ctx, func(ctx context.Context) error { return r.cluster.ChangeNode(ctx, node.Name, change) })
	if err == nil {
		r.startTurn(ctx, &turn{request: request, mark: m, checkedVersion: node.ResourceVersion}, node.Name, inspected.findings)
	}
	return err
}

func (r *run) startTurn(ctx context.Context, t *turn, name string, findings []Finding) {
	r.schedule.underWay[name] = true
	r.update(Progress{Node: name, Step: Requested, Detail: "its daemon's answer", Findings: findings})
	t.Task, t.cluster, t.view = r.task, r.cluster, r.view
	t.pacer, t.order, t.hasFailed = r.pacer, &r.order, &r.hasFailed
	t.isCanary = !r.proven && !t.mark.Reported
	t.follower = newFollower(name, time.Duration(r.task.Timeout), t.readView, func(p Progress) { r.updates <- p })
	r.turns.Go(func() { r.updates <- t.take(ctx) })
}
