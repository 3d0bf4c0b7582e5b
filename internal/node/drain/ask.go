package drain

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// ErrTimedOut means that the cluster did not let every pod go within the request's timeout.
var ErrTimedOut = errors.New("the cluster did not let every pod go before the timeout")

var errNoCordon = errors.New("the Node cannot be cordoned, so no pod was touched")

// stopMargin is the slack with which the pods begin to stop before a power cut. It allows for stopping kubelet, and for cleaning up.
const stopMargin = time.Minute

// ask gives the cluster its say. It never overrides a disruption budget: it waits, or it fails. It ends
// early if a shutdown waits for the drain or a power cut is near, and the next step takes its pods over.
func (a *attempt) ask(ctx context.Context) error {
	if a.Journal.Progress().PhasesAsked > 0 {
		return nil
	}
	unhurried, hurry := context.WithCancel(a.hurried)
	defer hurry()
	a.background.Go(func() {
		defer hurry()
		for a.slack() > stopMargin && wait.For(unhurried, pollInterval) {
			continue
		}
	})

	err := a.askEveryPod(unhurried)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case unhurried.Err() != nil:
	case errors.Is(err, ErrTimedOut) && a.request.Force:
		a.Journal.Note("The cluster has not let every pod go, and the drain goes on because of --force")
	case err != nil:
		return err
	}
	a.Journal.Change(func(s *journal.State) {
		s.Progress.Asking, s.Progress.PhasesAsked = false, len(a.Planner.Phases())
		s.Progress.StartBudget(a.Journal.Now())
		for i := range s.Pods {
			s.Pods[i].WaitingToFinish = false
		}
	})
	return nil
}

func (a *attempt) askEveryPod(ctx context.Context) error {
	limited, cancel := a.untilTimeout(ctx)
	defer cancel()
	if a.slack() <= stopMargin {
		return nil
	}
	if !wait.All(limited, a.api.peersFound) {
		return ErrTimedOut
	}
	if a.request.NeedsCordon && !a.api.cordoned.Load() {
		return errNoCordon
	}
	if err := a.inventory.refresh(ctx); err != nil {
		return err
	}
	for phase := range a.Planner.Phases() {
		if err := a.askPhase(ctx, phase); err != nil {
			return err
		}
	}
	return a.askToStop(ctx)
}

// askPhase evicts the pods that move and waits until they are gone, and gives Jobs time to finish.
func (a *attempt) askPhase(ctx context.Context, phase int) error {
	pods := a.newGroup(ctx)
	defer pods.close()
	var timedOut atomic.Bool
	due := func() []journal.Pod { return slices.DeleteFunc(a.upTo(phase, a.podsToDisrupt()), journal.Pod.Stopped) }
	err := pods.run(ctx, due, func(ctx context.Context, pod plan.Ref) {
		if !a.askPod(ctx, pod) {
			timedOut.Store(true)
		}
	})
	if timedOut.Load() {
		return ErrTimedOut
	}
	return err
}

// askPod reports false if the pod was not let go in time.
func (a *attempt) askPod(ctx context.Context, pod plan.Ref) (letGo bool) {
	if a.routes.of(pod) == plan.Moves {
		limited, cancel := a.untilTimeout(ctx)
		defer cancel()
		letGo = a.api.retry(limited, func() *write { return a.askingPhase().evict(ctx, pod) })
	} else {
		letGo = a.awaitJob(ctx, pod.UID)
	}
	if a.Journal.Pod(pod.UID).Deleted {
		a.askingPhase().endPod(ctx, pod)
		return true
	}
	return letGo
}

// awaitJob waits for a pod that runs to completion. One that asks not to be disrupted has
// until the timeout, and awaitJob reports false if it has not finished by then.
func (a *attempt) awaitJob(ctx context.Context, uid string) bool {
	atWork := func() bool {
		seen, pod := a.api.view().Pods[uid], a.Journal.Pod(uid)
		return seen.Facts.RunsToCompletion() && !seen.Pending && !pod.Stopped() && !pod.Terminating() && !pod.Deleted
	}
	if !atWork() {
		return true
	}
	end := a.Journal.Time(a.request.At.Add(a.request.WaitForJobs))
	limited, cancel := context.WithDeadline(ctx, end)
	defer cancel()
	marked := a.routes.lastSeen(uid).Facts.DoNotDisrupt
	if marked {
		limited, cancel = context.WithDeadline(ctx, a.timeout(later(end, time.Now())))
		defer cancel()
	}
	for atWork() && limited.Err() == nil {
		if !a.Journal.Pod(uid).WaitingToFinish {
			a.Journal.RecordPod(uid, func(p *journal.Pod) { p.WaitingToFinish = true })
		}
		wait.For(limited, pollInterval)
	}
	if marked && atWork() {
		return false
	}
	a.Journal.Change(func(s *journal.State) { s.Pod(uid).WaitingToFinish = false })
	return true
}

// askToStop waits until the disruption budgets would let go every pod that is left. That gives an operator
// time to fail over. A dry run reserves nothing, so this comes last, and all must be allowed in one round.
func (a *attempt) askToStop(ctx context.Context) error {
	limited, cancel := a.untilTimeout(ctx)
	defer cancel()
	// No budget could ever be met on a node that is alone.
	for !a.routes.alone() {
		pods := slices.DeleteFunc(a.podsToDisrupt(), func(p journal.Pod) bool { return !needsAsking(p) })
		answers := make([]*write, len(pods))
		for i, p := range pods {
			answers[i] = a.api.mayEvict(p.Ref)
		}
		for _, answer := range answers {
			if !wait.All(limited, answer.done) {
				return ErrTimedOut
			}
		}
		refused := slices.IndexFunc(answers, func(answer *write) bool { return answer.err != nil })
		if refused < 0 {
			return nil
		}
		again := func() *write { return a.api.mayEvict(pods[refused].Ref) }
		if !wait.For(limited, refusalInterval) || !a.api.retry(limited, again) {
			return ErrTimedOut
		}
	}
	return nil
}

// needsAsking passes over static pods and those of DaemonSets, as kubectl drain does.
func needsAsking(p journal.Pod) bool {
	return !p.Static && !p.DaemonSet && !p.Stopped() && !p.Terminating() && !p.Deleted
}

// askingPhase gives a pod its grace period from now, up to the budget.
func (a *attempt) askingPhase() *phase {
	return a.newPhase(window{deadline: time.Now().Add(a.request.Budget)})
}

// timeout returns the end of a wait for the cluster that begins then. It leaves time for one answer
// even after the request's timeout. With Force, the wait lasts no longer than at a power-off.
func (a *attempt) timeout(begins time.Time) time.Time {
	const forever = 100 * 365 * 24 * time.Hour
	end := a.Journal.Time(a.request.At).Add(cmp.Or(a.request.Timeout, forever))
	if a.request.Force {
		end = earlier(end, begins.Add(a.DisruptionBudgetWait))
	}
	return later(end, begins.Add(a.api.timeout))
}

func (a *attempt) untilTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithDeadline(ctx, a.timeout(time.Now()))
}
