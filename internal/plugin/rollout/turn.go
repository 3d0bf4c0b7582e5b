package rollout

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/wait"
)

const (
	// renewHoldInterval lets several renewals in a row be lost.
	renewHoldInterval = nodeapi.HoldTime / 6
	// saveInterval is how often a turn looks whether its entry has news. It saves one that has none as often as it renews its hold.
	saveInterval = 2 * time.Second
	// takeBackTime is how long a command that is ending may take to put a node back.
	takeBackTime = 20 * time.Second
)

// turn is one node's way through the task, from its request on.
type turn struct {
	*shared
	follower
	ledger     *ledger
	mark       mark
	isCanary   bool
	wasPutBack bool
	// checkedVersion is that of the Node just before its request was written, or empty if an earlier run wrote that.
	checkedVersion string
}

// shared is what the turns of a run have in common. Each part is safe for all of them to use.
type shared struct {
	Task
	cluster     cluster.Client
	view        *view
	display     Display
	pacer       *pacer
	order       shutdownOrder
	failures    failures
	isCancelled atomic.Bool
}

// take returns how the turn has ended. Each step skips what is done, so it can take over a turn at any point.
func (t *turn) take(ctx context.Context) Progress {
	defer t.pacer.forget(t.name)
	var background sync.WaitGroup
	lasting, stop := context.WithCancel(ctx)
	background.Go(func() { t.renewHold(lasting) })
	background.Go(func() { t.keepAccount(lasting) })
	background.Go(func() { t.saveAccount(lasting) })

	err := inOrder(ctx, t.awaitAnswer, t.move, t.awaitOtherNodes, t.letGo(t.holdPoint()), t.upgrade, t.awaitDrain)
	if err == nil {
		err = inOrder(ctx, t.awaitReturn, t.runChecks, t.verify, t.finish)
	} else if failure := t.takeBack(ctx, err); failure != nil {
		// It has failed now, whatever had ended the turn.
		err = errors.Join(errors.New(err.Error()), failure)
	}
	stop()
	background.Wait()
	return t.close(ctx, t.end(ctx, err))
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

func (t *turn) isHeldAt(point nodeapi.HoldPoint, node *member) bool {
	return node.request.ID == t.request.ID && node.isHeldAt(point, t.now())
}

func (t *turn) isHeld(node *member) bool {
	return slices.ContainsFunc(node.request.Holds, func(point nodeapi.HoldPoint) bool { return t.isHeldAt(point, node) })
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
	return t.isHeldAt(point, node) && !p.Step.Last()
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

// amender returns a function that writes a change of the request, unless it has just done so. That returns any trouble.
func (t *turn) amender(change func(*nodeapi.Request)) func(context.Context, *member) (trouble string) {
	var next time.Time
	var trouble string
	return func(ctx context.Context, node *member) string {
		if time.Now().After(next) {
			amended := node.request
			change(&amended)
			err := t.cluster.ReplaceRequest(ctx, node.Node, amended)
			if trouble, next = "", time.Now().Add(time.Second); err != nil {
				trouble = describeTrouble(err)
			}
		}
		return trouble
	}
}

// letGo returns a step that ends the node's hold at that point.
func (t *turn) letGo(point nodeapi.HoldPoint) func(context.Context) error {
	release := t.amender(func(request *nodeapi.Request) {
		request.Holds = slices.DeleteFunc(slices.Clone(request.Holds), func(held nodeapi.HoldPoint) bool { return held == point })
	})
	return func(ctx context.Context) error {
		if t.progress.Step.Last() {
			return nil
		}
		return t.await(ctx, "been let go", t.timeout, func(node *member) (Progress, bool) {
			if !t.isHeldAt(point, node) {
				return t.judge(node), true
			}
			p := t.progress
			if trouble := release(ctx, node); trouble != "" {
				p.Detail = trouble
			} else if t.Immediate && node.inControlPlane {
				// The API server may be gone before the view shows this.
				p = Progress{Step: PoweringOff}
				p.Killed, p.AlwaysKilled = killsOf(node)
			}
			return p, p.Step == PoweringOff
		})
	}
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
		lacksOnlyPods := p.Step == Returning && node.seen.State == nodeapi.InService
		return p, p.Step.Last() || p.Step == Checking || lacksOnlyPods
	})
}

// finish takes the mark off, so that no later run reboots the node again.
func (t *turn) finish(ctx context.Context) error {
	if t.Action != nodeapi.Reboot {
		return nil
	}
	back := t.progress
	return t.await(ctx, "been recorded as done", t.timeout, func(node *member) (Progress, bool) {
		annotations := finished(node.Node, t.mark)
		// This may be the last mark, and a run that finds none reboots every node again.
		if t.failsFor(back) || t.failures.err() != nil {
			kept := t.mark
			kept.Before, kept.Reported = baseline{}, true
			annotations[nodeapi.RolloutAnnotation] = kept.encode()
		}
		t.settle(back)
		if p, saved := t.retrying(ctx, Verifying, t.ledger.saveWith(ctx, annotations)); !saved {
			return p, false
		}
		return back, true
	})
}

// failsFor reports whether the node's kills fail the rollout. They do so only once.
func (t *turn) failsFor(p Progress) bool { return t.stopsAt(p) && !t.mark.Reported }

// retrying is the result of a look that has made a write, which is to be made again if it has failed.
func (t *turn) retrying(ctx context.Context, step Step, err error) (Progress, bool) {
	if err != nil {
		wait.For(ctx, time.Second)
		return Progress{Step: step, Detail: describeTrouble(err)}, false
	}
	return Progress{Step: step}, true
}
