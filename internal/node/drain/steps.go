package drain

import (
	"context"
	"errors"
	"slices"
	"time"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/report"
)

func (a *attempt) takeSteps(ctx context.Context) error {
	a.awaitRuntime()
	// This comes before any change, so that a node whose pods cannot be stopped is left as it is.
	if err := a.inventory.refresh(ctx); err != nil {
		return err
	}
	a.background.Go(func() { a.inventory.follow(ctx) })
	a.background.Go(func() { a.inventory.learnStopSignals(ctx) })
	// On a node that stays up, only a kubelet that has been stopped cannot start pods.
	if !a.request.ForShutdown() && a.Journal.KubeletRuns() && !a.Kubelet.CanStartPods(ctx) {
		a.kubeletHasStopped()
	}
	a.api.start()

	steps := map[kind.Step]func(context.Context) error{
		kind.Announce:           a.announce,
		kind.LeaveLoadBalancers: a.leaveLoadBalancers,
		kind.AwaitMove:          a.awaitMove,
		kind.AwaitOtherNodes:    a.awaitOtherNodes,
		kind.Ask:                func(ctx context.Context) error { return a.ask(ctx, 0) },
		kind.StopKubelet:        a.stopKubelet,
		kind.EndPods:            a.endPods,
		kind.HandOver:           a.handOver,
		kind.SignOff:            a.signOff,
	}
	for _, step := range a.request.Steps() {
		if err := steps[step](ctx); err != nil {
			return err
		}
	}
	return nil
}

// announce waits for the cordon, and warns the pods. The Node stays ready, since an
// unready one's pods are evicted after five minutes.
func (a *attempt) announce(ctx context.Context) error {
	latest := time.Now().Add(a.slack())
	// Kubelet writes a warning to a pod's files, so such a pod is worth a wait even when time is short.
	readsWarning := func(p journal.Pod) bool { return a.routes.factsOf(p.Ref).ReadsWarning }
	if slices.ContainsFunc(a.Journal.State().Pods, readsWarning) {
		latest = time.Now().Add(a.api.timeout)
	}
	a.api.await(ctx, latest, a.api.cordon, a.api.firstView)
	// The daemon, which lifts the cordon, also takes the warnings back.
	if a.MayCordon {
		a.warnPods(ctx, latest)
	}
	return ctx.Err()
}

func (a *attempt) stopKubelet(ctx context.Context) error {
	if a.request.SharedUnit {
		return nil
	}
	a.api.renewLease()
	if err := a.Kubelet.Stop(ctx); err != nil {
		return err
	}
	a.kubeletHasStopped()
	return nil
}

func (a *attempt) kubeletHasStopped() {
	a.Journal.Change(func(s *journal.State) { s.KubeletStopped = a.Journal.Now() })
}

func (a *attempt) handOver(ctx context.Context) error {
	if err := a.endPods(a.hurried); err != nil && a.hurried.Err() == nil {
		return err
	}
	leaving := a.podsToEnd()
	a.Journal.Change(func(s *journal.State) {
		for i, pod := range s.Pods {
			s.Pods[i].LeftRunning = !pod.Stopped() && !includes(leaving, pod.UID)
		}
	})
	return ctx.Err()
}

func (a *attempt) signOff(context.Context) error {
	a.api.signOff()
	return nil
}

// end tells the cluster how the drain has ended, and closes the request.
func (a *attempt) end(ctx context.Context, err error) {
	outcome := a.request.Success()
	switch {
	case errors.Is(err, ErrTimedOut):
		outcome = report.TimedOut
		a.api.uncordon()
	case err != nil:
		outcome = report.SteppedAside
		a.Journal.GaveUp(err)
		// The node goes down with pods that the drain never reached, and they must not stay ready endpoints.
		if a.request.GoingDown() && a.stopKubelet(ctx) == nil {
			a.api.signOff()
		}
	}
	a.api.publishEnd(outcome)
	writing := ctx
	if cut := a.request.Deadline; cut.Set() {
		a.releaser.flushAll(ctx, a.VolumeTimeout)
		// The report needs a moment to reach the disk.
		var cancel context.CancelFunc
		writing, cancel = context.WithDeadline(ctx, cut.At.Add(-time.Second))
		defer cancel()
	}
	a.api.awaitWrites(writing, a.api.timeout)
	if ctx.Err() == nil {
		a.Journal.End(outcome)
	}
}
