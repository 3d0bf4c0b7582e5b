package drain

import (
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

// ask gives the cluster its say while kubelet runs. It never overrides a disruption budget: it waits, or
// it fails. A request with Force goes on to the next step instead, as a power-off would.
func (a *attempt) ask(ctx context.Context) error {
	err := a.askEveryPod(ctx)
	if errors.Is(err, ErrTimedOut) && a.Journal.Serving().Force {
		a.Journal.Note("The cluster has not let every pod go, and the drain goes on because of --force")
		return nil
	}
	return err
}

func (a *attempt) askEveryPod(ctx context.Context) error {
	patient, cancel := a.patience(ctx)
	defer cancel()
	if !wait.All(patient, a.api.peersFound, a.api.firstView) {
		return timedOut(patient)
	}
	if a.Journal.Serving().NeedsCordon && !a.api.mayMove.Load() {
		return errNoCordon
	}
	if err := a.inventory.refresh(ctx); err != nil {
		return err
	}
	// On a node that stays up, only a kubelet that has been stopped cannot start pods.
	if a.Journal.KubeletRuns() && !a.Kubelet.CanStartPods(ctx) {
		a.Journal.KubeletHasStopped()
	}

	pods := a.newGroup(ctx)
	defer pods.close()
	var refused atomic.Bool
	for _, name := range a.Planner.Phases() {
		err := pods.run(ctx, a.dueIn(name, a.willEnd), func(ctx context.Context, p journal.Pod) {
			if a.askPod(ctx, p) != nil {
				refused.Store(true)
			}
		})
		if err != nil {
			return err
		}
		if refused.Load() {
			return ErrTimedOut
		}
	}
	return a.askToStop(ctx)
}

// willEnd reports whether the pod is still running, and the request would end it.
func (a *attempt) willEnd(p journal.Pod) bool {
	return !p.Stopped && (a.api.route(p) != plan.Stays || a.Journal.Serving().EndsEveryPod())
}

// askPod evicts a pod that moves, and waits until kubelet has ended it. It gives a Job time to finish.
func (a *attempt) askPod(ctx context.Context, p journal.Pod) (err error) {
	if a.api.route(p) == plan.Moves {
		err = a.askToLeave(ctx, p)
	} else {
		err = a.awaitJob(ctx, p)
	}
	p = a.Journal.Pod(p.SandboxID)
	if p.Deleted() {
		a.askingPhase().endPod(ctx, p)
		return nil
	}
	return err
}

func (a *attempt) askToLeave(ctx context.Context, p journal.Pod) error {
	patient, cancel := a.patience(ctx)
	defer cancel()
	if !a.api.retry(patient, func() *write { return a.askingPhase().evict(ctx, p) }) {
		return timedOut(patient)
	}
	return nil
}

// awaitJob waits for a pod that runs to completion. One that asks not to be disrupted has until the timeout.
func (a *attempt) awaitJob(ctx context.Context, p journal.Pod) error {
	atWork := func() bool {
		seen, current := a.api.view().Pods[p.UID], a.Journal.Pod(p.SandboxID)
		return seen.Facts.RunsToCompletion() && !seen.Pending && !current.Stopped && !current.Terminating() && !current.Deleted()
	}
	await := func(ctx context.Context) bool {
		for atWork() && ctx.Err() == nil {
			a.Journal.SetAwaited(p.SandboxID, true)
			wait.For(ctx, pollInterval)
		}
		return !atWork()
	}
	request := a.Journal.Serving()
	allowed, cancel := context.WithDeadline(ctx, a.Journal.Time(request.At.Add(request.WaitForJobs)))
	defer cancel()
	if !await(allowed) && a.api.lastSeen(p.UID).Facts.DoNotDisrupt {
		patient, cancel := a.patience(ctx)
		defer cancel()
		if !await(patient) {
			return timedOut(patient)
		}
	}
	a.Journal.SetAwaited(p.SandboxID, false)
	return nil
}

// askToStop waits until the disruption budgets would let go every pod that is left. That gives an operator
// time to fail over. A dry run reserves nothing, so this comes last, and all must be allowed in one round.
func (a *attempt) askToStop(ctx context.Context) error {
	patient, cancel := a.patience(ctx)
	defer cancel()
	for {
		// kubectl drain passes over static pods and those of DaemonSets too.
		pods := slices.DeleteFunc(a.Journal.State().Pods, func(p journal.Pod) bool {
			return !a.willEnd(p) || p.Static || p.DaemonSet || p.Terminating() || p.Deleted()
		})
		answers := make([]*write, len(pods))
		for i, p := range pods {
			answers[i] = a.api.mayEvict(p)
		}
		for _, answer := range answers {
			if !wait.All(patient, answer.done) {
				return timedOut(patient)
			}
		}
		refused := slices.IndexFunc(answers, func(answer *write) bool { return answer.err != nil })
		if refused < 0 {
			return nil
		}
		if !wait.For(patient, refusalInterval) || !a.api.retry(patient, func() *write { return a.api.mayEvict(pods[refused]) }) {
			return timedOut(patient)
		}
	}
}

// askingPhase gives a pod its grace period from now, up to the budget.
func (a *attempt) askingPhase() *phase {
	return a.newPhase(journal.Window{Deadline: time.Now().Add(a.Journal.Serving().Budget)})
}

// patience limits one wait for the cluster. It ends at an abort, or at the request's timeout, but
// leaves time for one answer even after that. With Force, it lasts no longer than at a power-off.
func (a *attempt) patience(ctx context.Context) (context.Context, context.CancelFunc) {
	request, left := a.Journal.Serving(), forever
	if request.Timeout > 0 {
		left = request.At.Add(request.Timeout).Sub(a.Journal.Now())
	}
	if request.Force {
		left = min(left, a.DisruptionBudgetWait)
	}
	ctx, cancel := until(ctx, a.aborted)
	limited, cancelLimit := context.WithTimeoutCause(ctx, max(left, a.api.timeout), ErrTimedOut)
	return limited, func() {
		cancelLimit()
		cancel()
	}
}

const forever = 100 * 365 * 24 * time.Hour

// timedOut returns nil if the patience has ended for another reason, such as an abort.
func timedOut(patient context.Context) error {
	if errors.Is(context.Cause(patient), ErrTimedOut) {
		return ErrTimedOut
	}
	return nil
}
