package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/cluster"
)

// State says whether a rollout is over.
type State string

// The states. The same command continues a rollout that is Unfinished.
const (
	Running      State = "running"
	Unfinished   State = "unfinished"
	Completed    State = "completed"
	WasCancelled State = "cancelled"
)

// ErrNoRollout means that no Node has a record of one.
var ErrNoRollout = errors.New("no rollout is on record")

// Status returns the rollout that was last at work on one of the nodes that are wanted.
func Status(ctx context.Context, c cluster.Client, wanted func(*corev1.Node) bool) (Result, error) {
	// The Lease is read first, so that a rollout which ends meanwhile is not taken for one that has stopped.
	running, err := newLease(c, "").runningRollout(ctx)
	if err != nil {
		return Result{}, err
	}
	nodes, err := c.Nodes(ctx)
	if err != nil {
		return Result{}, err
	}
	return statusOfRollout(nodes, wanted, running)
}

func statusOfRollout(nodes []*corev1.Node, wanted func(*corev1.Node) bool, running string) (Result, error) {
	var latest entry
	entries := make([]entry, len(nodes))
	for i, node := range nodes {
		if entries[i] = entryOf(node); entries[i].Updated.After(latest.Updated) && wanted(node) {
			latest = entries[i]
		}
	}
	if latest.Rollout == "" {
		return Result{}, ErrNoRollout
	}
	entries = slices.DeleteFunc(entries, func(e entry) bool { return e.Rollout != latest.Rollout })
	r := Result{Action: nodeapi.Reboot, Origin: latest.Origin, Workloads: workloadsOf(entries)}
	for _, e := range entries {
		r.Nodes = append(r.Nodes, e.Node)
	}
	slices.SortFunc(r.Nodes, inOrderOfTurns)

	marked := slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return cmp.Or(markOf(node), &mark{}).Rollout == latest.Rollout })
	switch {
	case marked && running == latest.Rollout:
		r.State = Running
	case marked:
		r.State, r.Error = Unfinished, latest.Error
	case r.Done() == r.Total():
		r.State, r.Completed = Completed, true
	default:
		r.State = WasCancelled
	}
	return r, nil
}

// inOrderOfTurns puts the nodes that have had none last.
func inOrderOfTurns(a, b Progress) int {
	never := time.Unix(1<<40, 0)
	return cmp.Or(cmp.Or(a.StartedAt, never).Compare(cmp.Or(b.StartedAt, never)), strings.Compare(a.Node, b.Node))
}

// Cancel stops the command that holds the Lease, waits for its end, and then ends every unfinished rollout.
// It returns what it has done with each node that had a mark.
func Cancel(ctx context.Context, c cluster.Client, waiting func(what string)) ([]Progress, error) {
	l := newLease(c, c.WhoAmI(ctx))
	err := l.acquire(ctx, func(holder string) {
		l.askToStop(ctx, holder)
		waiting(describeHolder(holder))
	}, func(notes *leaseNotes) { notes.Rollout = "" })
	if err != nil {
		return nil, err
	}
	ctx, lost := context.WithCancelCause(ctx)
	defer lost(nil)
	defer l.keep(context.WithoutCancel(ctx), lost, func() {})()

	nodes, err := c.Nodes(ctx)
	nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return node.Annotations[nodeapi.RolloutAnnotation] == "" })
	ended := make([]Progress, len(nodes))
	var work errgroup.Group
	work.SetLimit(writesAtOnce)
	for i, node := range nodes {
		work.Go(func() (err error) {
			if ended[i], err = cancelNode(ctx, c, memberOf(node, c.Now())); err != nil && !cluster.IsGone(err) {
				return fmt.Errorf("%s: %w", node.Name, err)
			}
			return nil
		})
	}
	return ended, errors.Join(err, work.Wait())
}

// cancelNode leaves a node out of service that may be half upgraded.
func cancelNode(ctx context.Context, c cluster.Client, node *member) (Progress, error) {
	e := entryOf(node.Node)
	if e.Node.Node = node.Name; !e.Node.Step.Done() && e.Node.Step != Skipped {
		e.Node.Step, e.Node.Detail = Cancelled, ""
	}
	if node.availability.Held.Pinned {
		e.Node.Detail = "it stays out of service: " + howToResume(node.Name)
	} else if node.mayBePutBack(c.Now()) {
		if err := putBack(ctx, c, node.Name, node.request); err != nil {
			return e.Node, err
		}
	}
	e.Updated, e.Error = c.Now().UTC(), ""
	annotations := cluster.Values{nodeapi.RolloutAnnotation: nil, nodeapi.TurnAnnotation: e.encode()}
	return e.Node, c.ChangeNode(ctx, node.Name, cluster.Change{Annotations: annotations})
}
