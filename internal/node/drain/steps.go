package drain

import (
	"context"
	"errors"
	"slices"
	"time"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

type step func(context.Context) error

// steps is the one place that tells the kinds of drain apart.
func (a *attempt) steps(request journal.Serving) []step {
	steps := []step{a.announce}
	if request.Asking() {
		steps = append(steps, a.unlessHurried(a.ask), a.startBudget)
	}
	if request.OnlyHandOver {
		return append(steps, a.unlessHurried(a.stopJobs))
	}
	return append(steps, a.stop, a.signOff)
}

func (a *attempt) takeSteps(ctx context.Context) error {
	a.awaitRuntime(ctx)
	// This comes before any change, so that a node whose pods cannot be stopped is left as it is.
	if err := a.inventory.refresh(ctx); err != nil {
		return err
	}
	a.background.Go(func() { a.inventory.follow(ctx) })
	a.background.Go(func() { a.inventory.learnStopSignals(ctx) })
	for _, step := range a.steps(a.Journal.Serving()) {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// stopMargin is the time to spare with which the pods begin to stop before a power cut. It allows for stopping kubelet, and for cleaning up.
const stopMargin = time.Minute

// unlessHurried ends a step early once a shutdown waits for the drain, or a power cut is near. What follows takes its pods over.
func (a *attempt) unlessHurried(patient step) step {
	return func(ctx context.Context) error {
		if a.Journal.Spare(a.Planner) <= stopMargin {
			return nil
		}
		calm, cancel := until(ctx, a.hurried)
		defer cancel()
		a.background.Go(func() {
			defer cancel()
			for wait.For(calm, pollInterval) && a.Journal.Spare(a.Planner) > stopMargin {
				continue
			}
		})
		if err := patient(calm); calm.Err() == nil {
			return err
		}
		return ctx.Err()
	}
}

// announce cordons the Node and warns its pods. The Node stays ready, since an
// unready one's pods are evicted after five minutes.
func (a *attempt) announce(ctx context.Context) error {
	a.api.start()
	latest := time.Now().Add(a.Journal.Spare(a.Planner))
	// Kubelet writes a warning to a pod's files, so such a pod is worth a wait even when time is short.
	if slices.ContainsFunc(a.Journal.State().Pods, func(p journal.Pod) bool { return p.ReadsWarning }) {
		latest = time.Now().Add(a.api.timeout)
	}
	a.api.await(ctx, latest, a.api.cordon, a.api.firstView)
	// The daemon, which lifts the cordon, also takes the warnings back.
	if a.MayCordon {
		a.warnPods(ctx, latest)
	}
	return ctx.Err()
}

func (a *attempt) startBudget(context.Context) error {
	a.Journal.EndAsking()
	return nil
}

// stop stops kubelet, and then every pod.
func (a *attempt) stop(ctx context.Context) error {
	if err := a.stopKubelet(ctx); err != nil {
		return err
	}
	if err := a.inventory.refresh(ctx); err != nil {
		return err
	}
	// An earlier process's last unmount may end at any time.
	a.releaser.reconcile()
	defer a.releaser.reconcile()
	pods := a.newGroup(ctx)
	defer pods.close()
	pods.start(a.endIdlePods)
	return a.stopPhases(ctx, pods, func(journal.Pod) bool { return true })
}

// stopJobs stops the pods that run to completion, on a node where kubelet keeps running.
func (a *attempt) stopJobs(ctx context.Context) error {
	pods := a.newGroup(ctx)
	defer pods.close()
	return a.stopPhases(ctx, pods, func(p journal.Pod) bool { return a.api.route(p) != plan.Stays })
}

func (a *attempt) stopKubelet(ctx context.Context) error {
	if request := a.Journal.Serving(); request.SharedUnit || request.Aborting {
		return nil
	}
	a.api.renewLease()
	if err := a.Kubelet.Stop(ctx); err != nil {
		return err
	}
	a.Journal.KubeletHasStopped()
	return nil
}

// signOff makes the remaining pods and the Node unready.
func (a *attempt) signOff(context.Context) error {
	a.api.signOff()
	return nil
}

// end tells the cluster how the drain has ended, and closes the request.
func (a *attempt) end(ctx context.Context, err error) {
	request, outcome := a.Journal.Serving(), report.Completed
	switch {
	case errors.Is(err, ErrTimedOut):
		outcome = report.TimedOut
		a.api.uncordon()
	case err != nil:
		outcome = report.SteppedAside
		a.Journal.GaveUp(err)
		// The node goes down with pods that the drain never reached, and they must not stay ready endpoints.
		if request.GoingDown() && a.stopKubelet(ctx) == nil {
			a.api.signOff()
		}
	case request.Aborting:
		outcome = report.Aborted
	}
	a.api.publishEnd(outcome)
	writing := ctx
	if request.Deadline.Set() {
		a.releaser.flushAll(ctx, a.VolumeTimeout)
		// The report needs a moment to reach the disk.
		var cancel context.CancelFunc
		writing, cancel = context.WithDeadline(ctx, request.Deadline.At.Add(-time.Second))
		defer cancel()
	}
	a.api.awaitWrites(writing)
	if ctx.Err() == nil {
		a.Journal.End(outcome)
	}
}
