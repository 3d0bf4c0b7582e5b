package drain

import (
	"context"
	"fmt"
	"slices"
	"time"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

var errHoldExpired = fmt.Errorf("%w: the plugin that held the node has stopped renewing its hold", ErrTimedOut)

// leaveLoadBalancers counts from the label, which an earlier drain may have set.
func (a *attempt) leaveLoadBalancers(ctx context.Context) error {
	unhurried, cancel := a.whileThereIsTime()
	defer cancel()
	limited, cancel := a.untilTimeout(unhurried)
	defer cancel()
	if a.LoadBalancerWait > 0 && wait.All(limited, a.api.cordon) {
		if at := a.api.excludedAt.Load(); at != nil {
			wait.For(unhurried, min(time.Until(at.Add(a.LoadBalancerWait)), a.LoadBalancerWait))
		}
	}
	return ctx.Err()
}

// holdState says whether the drain is to wait for the plugin.
type holdState int

const (
	free holdState = iota
	held
	expired
)

// holdState is free for a node that goes down regardless.
func (a *attempt) holdState() holdState {
	switch until, found := a.HeldUntil(); {
	case !found || a.hurried.Err() != nil || a.request.GoingDown():
		return free
	case a.Journal.Now() < until:
		return held
	default:
		return expired
	}
}

// awaitMove offers the plugin the pods that can move, and ends each that it evicts as if the drain had done so.
func (a *attempt) awaitMove(ctx context.Context) error {
	if a.holdState() == free {
		return nil
	}
	limited, cancel := a.untilTimeout(a.hurried)
	defer cancel()
	if !wait.All(limited, a.api.peersFound) && a.hurried.Err() == nil && !a.request.Force {
		return ErrTimedOut
	}
	// No pod may move without the cordon. The step Ask says what follows from that.
	if !a.api.cordoned.Load() {
		return nil
	}
	a.prepareEvictions(ctx)
	pods := a.newGroup(ctx)
	defer pods.close()
	endDeleted := func() {
		pods.startDue(a.deletedPods(ctx), func(ctx context.Context, pod plan.Ref) { a.askingPhase().endPod(ctx, pod) })
	}
	if a.hold(ctx, endDeleted) == expired {
		a.Journal.GaveUp(errHoldExpired)
		return errHoldExpired
	}
	return ctx.Err()
}

// prepareEvictions records the grace period that the drain would evict each pod with.
func (a *attempt) prepareEvictions(ctx context.Context) {
	for _, pod := range a.podsToEnd() {
		if a.routes.goesElsewhere(pod.Ref) {
			grace := a.askingPhase().stopper.PrepareEviction(ctx, pod)
			a.Journal.Change(func(s *journal.State) { s.Pod(pod.UID).Eviction.Grace = grace })
		}
	}
}

// deletedPods does not wait for the next list, since a pod's grace period is running.
func (a *attempt) deletedPods(ctx context.Context) []journal.Pod {
	isNew := func(p journal.Pod) bool {
		return !p.Deleted && !p.Stopped() && a.routes.lastSeen(p.UID).Facts.Deletion != nil
	}
	if slices.ContainsFunc(a.Journal.State().Pods, isNew) && wait.For(ctx, checkInterval) {
		// It fails only if there is no pod to stop.
		_ = a.inventory.refresh(ctx)
	}
	return slices.DeleteFunc(a.Journal.State().Pods, func(p journal.Pod) bool { return !p.Deleted || p.Stopped() })
}

// awaitOtherNodes ends the phases before the first that has a server, or a static pod, which may be the way to the API server.
func (a *attempt) awaitOtherNodes(ctx context.Context) error {
	// An earlier process may have died at the hold, and left the budget standing still.
	if a.holdState() != held && !a.Journal.Progress().Asking() {
		return nil
	}
	phases := len(a.Planner.Phases())
	for _, pod := range a.Journal.State().Pods {
		if pod.Static || a.routes.factsOf(pod.Ref).Role != "" {
			phases = min(phases, a.phaseOf(pod))
		}
	}
	if err := a.endPhases(ctx, phases); err != nil {
		return err
	}
	a.Journal.BeginAsking()
	a.hold(ctx, func() {})
	a.Journal.EndAsking(a.Journal.Progress().PhasesAsked)
	return ctx.Err()
}

// hold tells the plugin that the drain is waiting, and returns how the hold has ended.
func (a *attempt) hold(ctx context.Context, meanwhile func()) holdState {
	a.api.progress.holding.Store(true)
	defer a.api.progress.holding.Store(false)
	a.api.publish()
	for {
		if state := a.holdState(); state != held || !wait.For(ctx, checkInterval) {
			return state
		}
		meanwhile()
	}
}

// describeHold returns nil unless the drain is waiting for the plugin.
func (a *apiServer) describeHold() *nodeapi.Hold {
	if !a.progress.holding.Load() {
		return nil
	}
	hold := &nodeapi.Hold{Drain: a.request.ID}
	for _, pod := range a.Journal.State().Pods {
		if pod.Eviction.Grace > 0 && a.routes.goesElsewhere(pod.Ref) {
			hold.Offer(pod.UID, pod.Eviction.Grace)
		}
	}
	return hold
}
