package rollout

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/util/retry"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/cluster"
)

// ending returns a context for what a command must still do after it has been interrupted.
func (t Task) ending(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), min(takeBackTime, max(time.Duration(t.Timeout), time.Second)))
}

// takeBack keeps a node that has been given up on from going down later, with nobody watching. If the command
// was only interrupted, a node that has been let go goes on by itself, and so does a cluster that is shutting down.
func (t *turn) takeBack(ctx context.Context, why error) error {
	node, found := t.view.nodes.Get(t.name)
	// Whoever has the Lease now has taken over the turn.
	if !found || errors.Is(why, errLeaseLost) {
		return nil
	}
	isOurs := node.request.ID == t.request.ID
	wasLetGo := isOurs && !node.mayBePutBack(t.now())
	goesOn := ctx.Err() != nil && (t.Immediate || wasLetGo)
	mayBeHalfUpgraded := isOurs && node.request.Pinned && node.request.HoldsAt(nodeapi.BeforeReboot)
	if goesOn || mayBeHalfUpgraded {
		return nil
	}
	ctx, cancel := t.ending(ctx)
	defer cancel()
	t.wasPutBack = true
	return putBack(ctx, t.cluster, t.name, t.request)
}

// putBack ends the request, and gives the node's pods back to their ReplicaSets.
func putBack(ctx context.Context, c cluster.Client, name string, request nodeapi.Request) error {
	var errs []error
	if err := withdraw(ctx, c, name, request); err != nil {
		errs = append(errs, fmt.Errorf("its request could not be taken back: %.200w", err))
	}
	if err := c.GiveBack(ctx, name); err != nil && !request.Immediate {
		const text = "run 'kubectl gracebridge resume %s', as a pod may be left without its ReplicaSet: %.200w"
		errs = append(errs, fmt.Errorf(text, name, err))
	}
	return errors.Join(errs...)
}

// withdraw reads the Node anew, because the view may be why the turn has failed.
func withdraw(ctx context.Context, c cluster.Client, name string, request nodeapi.Request) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		read, err := c.Node(ctx, name)
		if err != nil {
			return err
		}
		node := memberOf(read, c.Now())
		if node.request.ID != request.ID || !node.obeys(c.Now()) {
			return nil
		}
		var replacement *string
		if node.seen.Answer.ID == request.ID {
			replacement = new(newRequest(nodeapi.Resume, nodeapi.Options{}, node, c.Now()).Encode())
		}
		return c.ChangeNode(ctx, name, cluster.Change{
			ResourceVersion: node.ResourceVersion, Annotations: cluster.Values{nodeapi.RequestAnnotation: replacement},
		})
	})
}
