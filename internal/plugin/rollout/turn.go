package rollout

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/retry"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/wait"
)

const (
	// renewHoldInterval lets several renewals in a row be lost.
	renewHoldInterval = nodeapi.HoldTime / 6
	// takeBackTime is how long a command that is ending may take to put a node back.
	takeBackTime = 20 * time.Second
)

// turn is one node's way through the task, from its request on.
type turn struct {
	Task
	follower
	cluster cluster.Client
	view    *view
	pacer   *pacer
	order   *shutdownOrder
	// hasFailed is set once the rollout has.
	hasFailed *atomic.Bool

	request  nodeapi.Request
	mark     mark
	isCanary bool
	// checkedVersion is that of the Node just before its request was written, or empty if an earlier run wrote that.
	checkedVersion string
}

// take returns how the turn has ended. Each step skips what is done, so it can take over a turn at any point.
func (t *turn) take(ctx context.Context) Progress {
	defer t.pacer.forget(t.name)
	renewing, stop := context.WithCancel(ctx)
	go t.renewHold(renewing)
	err := inOrder(ctx, t.awaitAnswer, t.move, t.awaitOtherNodes, t.letGo, t.awaitDrain)
	stop()
	if err != nil {
		return t.end(ctx, errors.Join(err, t.takeBack(ctx, err)))
	}
	return t.end(ctx, inOrder(ctx, t.awaitReturn, t.verify, t.finish))
}

func inOrder(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (t *turn) readView(context.Context) (*member, error) {
	node, found := t.view.nodes.Get(t.name)
	if !found {
		return nil, errGone
	}
	return node, t.view.err()
}

func (t *turn) judge(node *member) Progress { return judge(t.request, node, t.view.now()) }

// until returns a look that waits for the node to get to some step.
func (t *turn) until(reached func(Step) bool) look {
	return func(node *member) (Progress, bool) {
		p := t.judge(node)
		return p, reached(p.Step)
	}
}

func (t *turn) isHeld(node *member) bool {
	return node.request.ID == t.request.ID && len(node.request.Holds) > 0 && node.obeys(t.view.now())
}

// renewHold ignores a failure, which the next renewal makes up for.
func (t *turn) renewHold(ctx context.Context) {
	for ; ctx.Err() == nil; wait.For(ctx, renewHoldInterval) {
		if node, found := t.view.nodes.Get(t.name); found && t.isHeld(node) && node.seen.Answer.ID == t.request.ID {
			renewed := node.request
			renewed.Renewals++
			_ = t.cluster.ReplaceRequest(ctx, node.Node, renewed)
		}
	}
}

// awaitAnswer gives the view a moment to show the request.
func (t *turn) awaitAnswer(ctx context.Context) error {
	return t.await(ctx, "answered", min(answerWait, t.timeout), func(node *member) (Progress, bool) {
		if node.ResourceVersion == t.checkedVersion {
			return Progress{Step: Requested, Detail: "its daemon's answer"}, false
		}
		p := t.judge(node)
		return p, p.Step != Requested
	})
}

// drainLimit leaves a drain to keep its own timeout and its budget, since it can name what holds it up.
func (t *turn) drainLimit() time.Duration {
	var budget time.Duration
	if node, found := t.view.nodes.Get(t.name); found && node.seen.Plan != nil {
		budget = min(time.Duration(node.seen.Plan.Budget), 24*time.Hour)
	}
	// An evicted pod can take one budget, and the pods that stay another.
	return t.timeout + 2*budget + 2*plan.MaxOverrun
}

// waitsAt reports whether the node is still to be held at that point, even if it has yet to get there.
func (t *turn) waitsAt(point nodeapi.HoldPoint, node *member, p Progress) bool {
	return t.isHeld(node) && node.request.HoldsAt(point) && !p.Step.Last()
}

func (t *turn) awaitOtherNodes(ctx context.Context) error {
	return t.await(ctx, "been let go", t.drainLimit(), func(node *member) (Progress, bool) {
		p := t.judge(node)
		if held := t.waitsAt(nodeapi.BeforeStorage, node, p); !held || p.Step != Holding {
			return p, !held
		}
		others, err := t.order.waitsFor(node)
		if err != nil {
			return Progress{Step: Failed, Detail: err.Error()}, false
		}
		p.Detail = others
		return p, others == ""
	})
}

// letGo ends the node's hold.
func (t *turn) letGo(ctx context.Context) error {
	if t.progress.Step.Last() {
		return nil
	}
	var next time.Time
	return t.await(ctx, "been let go", t.timeout, func(node *member) (Progress, bool) {
		if !t.isHeld(node) {
			return t.judge(node), true
		}
		if time.Now().Before(next) {
			return t.progress, false
		}
		released := node.request
		released.Holds = nil
		p, err := t.progress, t.cluster.ReplaceRequest(ctx, node.Node, released)
		next = time.Now().Add(time.Second)
		switch {
		case err != nil:
			p.Detail = describeTrouble(err)
			return p, false
		// The API server may be gone before the view shows this.
		case t.Immediate && node.inControlPlane:
			p = Progress{Step: PoweringOff}
			p.Killed, p.AlwaysKilled = killsOf(node)
			return p, true
		case t.Immediate:
			return Progress{Step: Stopping}, false
		default:
			return Progress{Step: Asking}, false
		}
	})
}

func (t *turn) awaitDrain(ctx context.Context) error {
	if t.progress.Step.Last() {
		return nil
	}
	return t.await(ctx, "ended its drain", t.drainLimit(), t.until(func(s Step) bool { return !s.drains() }))
}

// awaitReturn leaves the node's pods to verify.
func (t *turn) awaitReturn(ctx context.Context) error {
	if t.progress.Step.Last() {
		return nil
	}
	return t.await(ctx, "come back", t.timeout, func(node *member) (Progress, bool) {
		p := t.judge(node)
		return p, p.Step.Last() || p.Step == Returning && node.seen.State == nodeapi.InService
	})
}

// finish takes the mark off, so that no later run reboots the node again.
func (t *turn) finish(ctx context.Context) error {
	if t.Action != nodeapi.Reboot {
		return nil
	}
	back := t.progress
	if t.mark.Reported {
		back.Killed, back.AlwaysKilled = 0, 0
	}
	return t.await(ctx, "been recorded as done", t.timeout, func(node *member) (Progress, bool) {
		annotations := finished(node.Node, t.mark)
		// This may be the last mark, and a run that finds none reboots every node again.
		if t.stopsAt(back) || t.hasFailed.Load() {
			kept := mark{Rollout: t.mark.Rollout, Began: t.mark.Began, BootID: t.mark.BootID, Reported: true}
			annotations[nodeapi.RolloutAnnotation] = kept.encode()
		}
		if err := t.cluster.ChangeNode(ctx, node.Name, cluster.Change{Annotations: annotations}); err != nil {
			wait.For(ctx, time.Second)
			return Progress{Step: Verifying, Detail: describeTrouble(err)}, false
		}
		return back, true
	})
}

// takeBack keeps a node that has been given up on from going down later, with nobody watching. If the command
// was only interrupted, a node that has been let go goes on by itself, and so does a cluster that is shutting down.
func (t *turn) takeBack(ctx context.Context, why error) error {
	node, found := t.view.nodes.Get(t.name)
	// Whoever has the Lease now has taken over the turn.
	if !found || errors.Is(why, errLeaseLost) {
		return nil
	}
	goesOn := ctx.Err() != nil && (t.Immediate || node.request.ID == t.request.ID && !t.isHeld(node))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(takeBackTime, max(t.timeout, time.Second)))
	defer cancel()
	if goesOn {
		return nil
	}
	var errs []error
	if err := t.withdraw(ctx); err != nil {
		errs = append(errs, fmt.Errorf("its request could not be taken back: %.200w", err))
	}
	if err := t.cluster.GiveBack(ctx, t.name); err != nil && !t.Immediate {
		errs = append(errs, fmt.Errorf("run 'kubectl gracebridge resume %s', as a pod may be left without its ReplicaSet: %.200w", t.name, err))
	}
	return errors.Join(errs...)
}

// withdraw reads the Node anew, because the view may be why the turn has failed.
func (t *turn) withdraw(ctx context.Context) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		read, err := t.cluster.Node(ctx, t.name)
		if err != nil {
			return err
		}
		node := memberOf(read, t.view.now())
		if node.request.ID != t.request.ID || !node.obeys(t.view.now()) {
			return nil
		}
		var replacement *string
		if node.seen.Answer.ID == t.request.ID {
			replacement = new(newRequest(nodeapi.Resume, nodeapi.Options{}, node, t.view.now()).Encode())
		}
		return t.cluster.ChangeNode(ctx, t.name, cluster.Change{
			ResourceVersion: node.ResourceVersion, Annotations: cluster.Values{nodeapi.RequestAnnotation: replacement},
		})
	})
}
