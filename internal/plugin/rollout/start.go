package rollout

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/wait"
)

// writesAtOnce is for a write to every node of a rollout.
const writesAtOnce = 16

// markNodes names the boot that each node had when the operator agreed. If another run has rebooted one since, this one does not.
func (r *run) markNodes(ctx context.Context) error {
	if r.task.Action != nodeapi.Reboot {
		return nil
	}
	for !r.view.fresh() && wait.For(ctx, viewInterval) {
		continue
	}
	var work errgroup.Group
	work.SetLimit(writesAtOnce)
	for i, p := range r.result.Nodes {
		node, found := r.view.nodes.Get(p.Node)
		if !found {
			continue
		}
		r.catchUp(&r.result.Nodes[i], node)
		annotations, due := r.firstWrite(r.result.Nodes[i], node)
		if !due {
			continue
		}
		work.Go(func() error {
			if err := r.ledgers[node.Name].saveWith(ctx, annotations); err != nil && !cluster.IsGone(err) {
				return fmt.Errorf("mark the node %s: %w", node.Name, err)
			}
			return nil
		})
	}
	return work.Wait()
}

// catchUp takes in what another run of the same rollout has done while this one waited for the Lease.
func (r *run) catchUp(p *Progress, node *member) {
	m, left := r.marks[node.Name]
	stored, account := entryOf(node.Node), r.ledgers[node.Name]
	if !left || stored.Rollout != m.Rollout {
		return
	}
	account.change(func(e *entry) { *e = stored })
	if (unfinished{m}).isDoneWith(node) {
		*p = stored.Node
		delete(r.marks, node.Name)
	}
	account.noteProgress(*p)
}

// firstWrite returns the change of the node's mark, and whether the node needs a write at all.
func (r *run) firstWrite(p Progress, node *member) (_ cluster.Values, due bool) {
	m, left := r.marks[node.Name]
	switch {
	case left && (node.mark == nil || node.mark.Rollout != m.Rollout):
		return cluster.Values{nodeapi.RolloutAnnotation: m.encode()}, true
	case p.Step != Skipped:
		return nil, false
	// A node that the operator skips keeps its mark for a later run.
	case r.task.Restart || !r.task.Has(node.Node):
		return cluster.Values{nodeapi.RolloutAnnotation: nil}, true
	default:
		// Its own unfinished turn may be in its entry.
		return cluster.Values{}, node.mark == nil || entryOf(node.Node).Node.StartedAt.IsZero()
	}
}

// advance starts every node whose turn has come, and says what the next one is waiting for.
func (r *run) advance(ctx context.Context) {
	obstacle, err := r.startNodes(ctx)
	next := r.next()
	switch {
	case cluster.IsRefusal(err):
		r.turns.failures.add(next.Node, err)
		return
	case apierrors.IsConflict(err):
	case err != nil:
		obstacle = describeTrouble(err)
	}
	if !r.goesOn(ctx) {
		return
	}
	isIdle := len(r.schedule.underWay) == 0
	if obstacle != "" && obstacle != next.Detail {
		r.note(Progress{Node: next.Node, Step: Waiting, Detail: obstacle})
		if isIdle && err == nil && r.view.fresh() {
			// This only tells whoever looks why nothing is happening.
			_ = r.ledgers[next.Node].save(ctx)
		}
	}
	// The nodes of a cluster that is shutting down are waiting for this one.
	if (isIdle || r.task.Immediate) && time.Since(r.waitingSince) > time.Duration(r.task.Timeout) {
		r.turns.failures.add(next.Node, fmt.Errorf("its turn has not come within %s, and it was waiting for %s",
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
	if !r.tookOver {
		r.tookOver = true
		for _, name := range r.queue {
			r.takeOver(ctx, name)
		}
	}
	r.schedule.limit = 1
	if r.proven {
		r.schedule.limit = r.result.MaxUnavailable
	}
	for r.goesOn(ctx) && (r.task.Immediate || len(r.schedule.underWay) < r.schedule.limit) {
		if obstacle, err := r.start(ctx, r.next().Node); obstacle != "" || err != nil {
			return obstacle, err
		}
	}
	return "", nil
}

// start begins the node's turn, or settles that it has none, or says what it must wait for.
func (r *run) start(ctx context.Context, name string) (obstacle string, _ error) {
	node, found := r.view.nodes.Get(name)
	switch {
	case !found:
		r.note(Progress{Node: name, Step: Gone})
		return "", nil
	case r.takeOver(ctx, name):
		return "", nil
	case !r.closes.IsZero() && r.view.now().After(r.closes):
		r.result.WindowClosed = true
		return "", nil
	}
	inspected, obstacle := r.check(node)
	if obstacle != "" {
		return obstacle, nil
	}
	if outage := inspected.first(func(f Finding) bool { return f.Severity == Outage && !r.accepted[f.Subject] }); outage != nil {
		// A node that is under way may be the cause.
		if !r.task.NoOutage || len(r.schedule.underWay) > 0 {
			return outage.awaited(), nil
		}
		return "", r.passOver(ctx, name, outage.Text)
	}
	if obstacle := r.askGate(ctx, name); obstacle != "" {
		return obstacle, nil
	}
	return "", r.request(ctx, inspected)
}

// takeOver is for a node that an earlier run has left under way, or whose request got no reply. It reports whether this is one.
func (r *run) takeOver(ctx context.Context, name string) bool {
	node, found := r.view.nodes.Get(name)
	if !found {
		return false
	}
	m := r.marks[name]
	if node.mark != nil && node.mark.Rollout == m.Rollout {
		m = *node.mark
	}
	request, begun := r.task.begun(node, m, r.ledgers[name].read().Node.Account, r.view.now())
	if begun {
		r.startTurn(ctx, name, request, &turn{mark: m}, nil)
	}
	return begun
}

// check runs the checks again, and says what the node must wait for, if anything. It leaves outages to its caller.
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
	if f := inspected.first(func(f Finding) bool { return f.Severity == Blocks || f.passes }); f != nil {
		return nil, f.awaited()
	}
	return inspected, ""
}

func (i *inspection) first(matches func(Finding) bool) *Finding {
	if n := slices.IndexFunc(i.findings, matches); n >= 0 {
		return &i.findings[n]
	}
	return nil
}

func (f Finding) awaited() string { return "this to change: " + strings.TrimSuffix(f.Text, willWait) }

// passOver takes the node's mark off, or the rollout would never end, and no later one would reboot the nodes that are done.
func (r *run) passOver(ctx context.Context, name, why string) error {
	skipped := Progress{Node: name, Step: Skipped, Detail: why}
	r.ledgers[name].noteProgress(skipped)
	err := r.ledgers[name].saveWith(ctx, cluster.Values{nodeapi.RolloutAnnotation: nil})
	if err == nil {
		r.update(skipped)
		r.waitingSince = time.Now()
	}
	return err
}

// request fails if the Node has changed since it was checked.
func (r *run) request(ctx context.Context, inspected *inspection) error {
	node, m, account := inspected.node, r.marks[inspected.node.Name], r.ledgers[inspected.node.Name]
	request := newRequest(r.task.Action, r.task.Options, node, r.view.now())
	request.Holds, request.Reason = r.task.holds(), cmp.Or(request.Reason, m.Reason)
	m.BootID, m.Before = request.BootID, inspected.baseline()
	earlier := account.read()
	account.beginAgain()
	account.noteProgress(Progress{Node: node.Name, Step: Requested})

	annotations := cluster.Values{nodeapi.RequestAnnotation: new(request.Encode())}
	if r.task.Action == nodeapi.Reboot {
		annotations[nodeapi.RolloutAnnotation], annotations[nodeapi.TurnAnnotation] = m.encode(), account.encode()
	}
	err := r.lease.whileHeld(ctx, func(ctx context.Context) error {
		return r.cluster.ChangeNode(ctx, node.Name, cluster.Change{ResourceVersion: node.ResourceVersion, Annotations: annotations})
	})
	if err == nil {
		r.startTurn(ctx, node.Name, request, &turn{mark: m, checkedVersion: node.ResourceVersion}, inspected.findings)
	} else if apierrors.IsConflict(err) || cluster.IsRefusal(err) {
		account.change(func(e *entry) { *e = earlier })
	}
	return err
}

func (r *run) startTurn(ctx context.Context, name string, request nodeapi.Request, t *turn, findings []Finding) {
	r.schedule.underWay[name] = true
	r.note(Progress{Node: name, Step: Requested, Detail: "its daemon's answer", Findings: findings})
	t.shared, t.ledger, t.isCanary = r.turns, r.ledgers[name], !r.proven && !t.mark.Reported
	t.follower = newFollower(name, time.Duration(r.task.Timeout), t.readView, func(p Progress) {
		t.ledger.noteProgress(p)
		r.updates <- p
	})
	t.request, t.now = request, r.view.now
	r.work.Go(func() { r.updates <- t.take(ctx) })
}
