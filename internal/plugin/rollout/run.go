package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/cluster"
)

// lookInterval is how often a node that is waiting for its turn is looked at again.
const lookInterval = 2 * time.Second

// run is a rollout while it holds the Lease. Each node that is under way has a goroutine, which only sends to updates.
type run struct {
	*Rollout
	show    func(Progress)
	updates chan Progress
	work    sync.WaitGroup

	following map[string]bool
	// waitingSince is when the next node began to wait for something other than a node of this rollout.
	waitingSince time.Time
	failures     []error
}

// Run takes the nodes through the task, and calls show with their progress. After a failure it
// starts no further node, and returns when those that are under way have ended.
func (r *Rollout) Run(parent context.Context, show func(Progress)) error {
	err := r.lease.acquire(parent, r.record, func(holder string) {
		show(Progress{Node: r.result.Nodes[0].Node, Step: Waiting, Detail: fmt.Sprintf("the Lease, unless %.100s renews it", holder)})
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(parent)
	active := &run{Rollout: r, show: show, updates: make(chan Progress), following: map[string]bool{}, waitingSince: time.Now()}
	active.work.Go(func() { r.lease.keep(ctx, cancel) })
	err = active.takeTurns(ctx)
	cancel(nil)
	active.work.Wait()

	r.result.Completed = err == nil
	// A Lease that is left behind expires, but a record that is left behind would be continued.
	if failed := r.lease.release(context.WithoutCancel(parent), r.result.Completed); failed != nil && err == nil && r.record.ID != "" {
		return fmt.Errorf("every node is back, but the rollout is not recorded as finished, so run the same command once more: %w", failed)
	}
	return err
}

func (r *run) takeTurns(ctx context.Context) error {
	for i, p := range r.result.Nodes {
		if !p.Step.Last() {
			r.result.Nodes[i].Step = Waiting
		}
	}
	for look := time.After(0); len(r.following) > 0 || r.result.Left() > 0 && len(r.failures) == 0; {
		select {
		case <-look:
			look = nil
			if len(r.failures) == 0 && r.advance(ctx) {
				look = time.After(lookInterval)
			}
		case p := <-r.updates:
			r.update(p)
			if p.Step.Last() {
				r.ended(p)
				look, r.waitingSince = time.After(0), time.Now()
			}
		case <-ctx.Done():
			return errors.Join(append(r.failures, context.Cause(ctx))...)
		}
	}
	return errors.Join(r.failures...)
}

func (r *run) update(p Progress) {
	known := &r.result.Nodes[slices.IndexFunc(r.result.Nodes, func(other Progress) bool { return other.Node == p.Node })]
	p.Findings = known.Findings
	*known = p
	r.show(p)
}

func (r *run) ended(p Progress) {
	delete(r.following, p.Node)
	switch {
	case p.Step == Failed:
		r.failures = append(r.failures, fmt.Errorf("%s: %s", p.Node, p.Detail))
	case p.Killed > 0 && !r.task.AllowKilled:
		r.failures = append(r.failures, fmt.Errorf("%s: its drain killed %d of its containers: see 'kubectl gracebridge report %[1]s'", p.Node, p.Killed))
	}
}

// advance starts every node whose turn has come. It reports whether it should look again, even if no node ends.
func (r *run) advance(ctx context.Context) bool {
	next, obstacle, err := r.startNodes(ctx)
	switch {
	case errors.Is(err, errLeaseLost) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err):
		r.failures = append(r.failures, err)
		return false
	case apierrors.IsConflict(err) || ctx.Err() != nil:
		return true
	case err != nil:
		obstacle = fmt.Sprintf("the API server: %.200s", err)
	case next == "" || !r.task.Immediate && len(r.following) >= r.task.MaxUnavailable:
		return false
	}
	next = cmp.Or(next, r.firstWaiting())
	if next == "" {
		return false
	}
	r.update(Progress{Node: next, Step: Waiting, Detail: obstacle})
	if len(r.following) == 0 && time.Since(r.waitingSince) > time.Duration(r.task.Timeout) {
		r.failures = append(r.failures, fmt.Errorf("%s: its turn has not come within %s, and it was waiting for %s", next, r.task.Timeout, obstacle))
	}
	return true
}

func (r *run) firstWaiting() string {
	if i := slices.IndexFunc(r.result.Nodes, func(p Progress) bool { return p.Step == Waiting }); i >= 0 {
		return r.result.Nodes[i].Node
	}
	return ""
}

// startNodes returns the first node that must wait, and for what. It decides from a list that it has just made, and never from a cache.
func (r *run) startNodes(ctx context.Context) (next, obstacle string, _ error) {
	all, err := r.candidates(ctx)
	if err != nil {
		return "", "", err
	}
	for next := r.firstWaiting(); next != ""; next = r.firstWaiting() {
		i := slices.IndexFunc(all, func(c candidate) bool { return c.node.Name == next })
		if i < 0 {
			r.update(Progress{Node: next, Step: Gone})
			continue
		}
		if obstacle, err := r.obstacle(ctx, all[i], all); obstacle != "" || err != nil {
			return next, obstacle, err
		}
		if err := r.request(ctx, all[i].node); err != nil {
			return next, "", err
		}
		all[i].following, all[i].leaving = true, true
	}
	return "", "", nil
}

// candidates lists the nodes. It takes over those that an earlier run has left under way, or whose request got no reply.
func (r *run) candidates(ctx context.Context) ([]candidate, error) {
	listing, cancel := context.WithTimeout(ctx, 4*requestTimeout)
	defer cancel()
	nodes, err := r.cluster.Nodes(listing)
	if err != nil {
		return nil, err
	}
	steps, now := map[string]Step{}, time.Now()
	for _, p := range r.result.Nodes {
		steps[p.Node] = p.Step
	}
	all := make([]candidate, len(nodes))
	for i, node := range nodes {
		if steps[node.Name] == Waiting {
			if request, ended := r.task.begun(r.record.ID, node, now); ended != "" {
				r.update(Progress{Node: node.Name, Step: ended})
			} else if request != nil {
				r.follow(ctx, node.Name, *request)
			}
		}
		all[i] = candidateOf(node, steps[node.Name] != "", r.following[node.Name], now)
	}
	return all, nil
}

// obstacle runs the checks again, and says what the node must wait for, if anything.
func (r *run) obstacle(ctx context.Context, next candidate, all []candidate) (string, error) {
	if others := r.task.waitsFor(next, all); others != "" {
		return others, nil
	}
	var leaving, staying []*corev1.Node
	for _, other := range all {
		if other.leaving && other.node != next.node && !r.task.Immediate {
			leaving = append(leaving, other.node)
		} else {
			staying = append(staying, other.node)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 4*requestTimeout)
	defer cancel()
	s, err := r.survey(ctx, append([]*corev1.Node{next.node}, leaving...))
	if err != nil {
		return "", err
	}
	s.leaving, s.nodes = leaving, staying
	for _, f := range r.task.inspect(next.node, s) {
		if f.Severity == Blocks || f.Severity == Outage && !r.accepted[f.Subject] {
			return "this to change: " + f.Text, nil
		}
	}
	return "", nil
}

// request fails if the Node has changed since it was checked.
func (r *run) request(ctx context.Context, node *corev1.Node) error {
	request := newRequest(r.task.Action, r.task.Options, node, time.Now())
	annotations := map[string]*string{nodeapi.RequestAnnotation: new(request.Encode())}
	if r.record.ID != "" {
		annotations[nodeapi.RebootsAnnotation] = withMark(node, mark{Rollout: r.record.ID, BootID: request.BootID})
	}
	err := r.lease.whileHeld(ctx, func(ctx context.Context) error { return r.cluster.Annotate(ctx, node, annotations) })
	if err == nil {
		r.follow(ctx, node.Name, request)
	}
	return err
}

func (r *run) follow(ctx context.Context, name string, request nodeapi.Request) {
	r.following[name] = true
	r.update(Progress{Node: name, Step: Requested, Detail: "its daemon's answer"})
	send := func(p Progress) {
		select {
		case r.updates <- p:
		case <-ctx.Done():
		}
	}
	r.work.Go(func() {
		f := follower{cluster: r.cluster, node: name, timeout: time.Duration(r.task.Timeout), show: send, takesAPIServer: r.task.Immediate}
		last := f.follow(ctx, func(node *corev1.Node) Progress {
			p := judge(request, node, time.Now())
			// A later run goes by this mark.
			if p.Step == Back && r.record.ID != "" && r.markBack(ctx, node, request) != nil {
				return Progress{Node: name, Step: Returning, Detail: "the API server"}
			}
			return p
		})
		send(last)
	})
}

func (r *run) markBack(ctx context.Context, node *corev1.Node, request nodeapi.Request) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return r.cluster.Annotate(ctx, node, map[string]*string{nodeapi.RebootsAnnotation: withMark(node, mark{Rollout: r.record.ID, BootID: request.BootID, Back: true})})
}

func retryOnConflict(ctx context.Context, c cluster.Client, name string, change func(*corev1.Node) error) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := c.Node(ctx, name)
		if err != nil {
			return err
		}
		return change(node)
	})
}
