package drain

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// ErrTimedOut means that the cluster did not let every pod go within the request's timeout.
var ErrTimedOut = errors.New("the cluster did not let every pod go before the timeout")

// ask evicts the pods that move, and waits until kubelet has ended them. Nothing forces
// this step, so it never overrides a disruption budget.
func (a *attempt) ask(ctx context.Context) error {
	patient, cancel := a.patience(ctx)
	defer cancel()
	if !wait.All(patient, a.api.peersFound, a.api.firstView) {
		return timedOut(patient)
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
	leaves := func(p journal.Pod) bool { return !p.Stopped && a.api.route(p) != plan.Stays }
	for _, name := range a.Planner.Phases() {
		err := pods.run(ctx, a.dueIn(name, leaves), func(ctx context.Context, p journal.Pod) {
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
	return nil
}

// askPod fails if the pod has not been let go by the timeout.
func (a *attempt) askPod(ctx context.Context, p journal.Pod) error {
	patient, cancel := a.patience(ctx)
	defer cancel()
	switch a.api.route(p) {
	case plan.Ends, plan.MovesOnceStopped:
		// A Job's pod is stopped by a later step, and only then removed. Its budget must allow that.
		if !p.Signalled() && !a.api.retry(patient, func() *write { return a.api.mayEvict(p) }) {
			return timedOut(patient)
		}
		return nil
	case plan.Moves:
		if !a.api.retry(patient, func() *write { return a.askingPhase().evict(ctx, p) }) {
			return timedOut(patient)
		}
	}
	if a.Journal.Pod(p.SandboxID).Deleted() {
		a.askingPhase().endPod(ctx, p)
	}
	return nil
}

// askingPhase gives a pod its grace period from now, up to the budget.
func (a *attempt) askingPhase() *phase {
	return a.newPhase(journal.Window{Deadline: time.Now().Add(a.Journal.Serving().Budget)})
}

// patience ends at an abort, or at the request's timeout. It leaves time for one answer even after the timeout.
func (a *attempt) patience(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := until(ctx, a.aborted)
	request := a.Journal.Serving()
	if request.Timeout == 0 {
		return ctx, cancel
	}
	left := request.At.Add(request.Timeout).Sub(a.Journal.Now())
	limited, cancelLimit := context.WithTimeoutCause(ctx, max(left, a.api.timeout), ErrTimedOut)
	return limited, func() {
		cancelLimit()
		cancel()
	}
}

// timedOut returns nil if the patience has ended for another reason, such as an abort.
func timedOut(patient context.Context) error {
	if errors.Is(context.Cause(patient), ErrTimedOut) {
		return ErrTimedOut
	}
	return nil
}
