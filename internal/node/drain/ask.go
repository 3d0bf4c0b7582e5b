package drain

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// ErrTimedOut means that the cluster did not let every pod go within the request's timeout.
var ErrTimedOut = errors.New("the cluster did not let every pod go before the timeout")

var errNoCordon = errors.New("the Node cannot be cordoned, so no pod was touched")

// stopMargin is the slack with which the pods begin to stop before a power cut. It allows for stopping kubelet, and for cleaning up.
const stopMargin = time.Minute

// ask gives the cluster its say about a phase, unless it has had that, and about as many of the later ones as it can.
// It never overrides a disruption budget: it waits, or it fails. It ends early, and for good, if a shutdown
// waits for the drain or a power cut is near. The pods are then ended as at a power-off.
func (a *attempt) ask(ctx context.Context, phase int) error {
	if !a.request.Takes(kind.Ask) || phase < a.Journal.Progress().PhasesAsked {
		return nil
	}
	a.Journal.BeginAsking()
	unhurried, cancel := a.whileThereIsTime()
	defer cancel()
	last, err := a.askFrom(unhurried, phase)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case unhurried.Err() != nil:
		last = a.lastPhase()
	case errors.Is(err, ErrTimedOut) && a.request.Force:
		last = a.lastPhase()
		a.Journal.Note("The cluster has not let every pod go, and the drain goes on because of --force")
	case err != nil:
		return err
	}
	a.Journal.EndAsking(last + 1)
	return nil
}

// whileThereIsTime returns a context that ends when a shutdown waits for the drain, or a power cut is near.
func (a *attempt) whileThereIsTime() (context.Context, context.CancelFunc) {
	unhurried, hurry := context.WithCancel(a.hurried)
	if a.slack() <= stopMargin {
		hurry()
	}
	a.background.Go(func() {
		defer hurry()
		for wait.For(unhurried, pollInterval) && a.slack() > stopMargin {
			continue
		}
	})
	return unhurried, hurry
}

// askFrom goes phase by phase, and returns the last one that it has asked about.
func (a *attempt) askFrom(ctx context.Context, phase int) (last int, _ error) {
	limited, cancel := a.untilTimeout(ctx)
	defer cancel()
	if !wait.All(limited, a.api.peersFound) {
		return 0, ErrTimedOut
	}
	if a.request.NeedsCordon && !a.api.cordoned.Load() {
		return 0, errNoCordon
	}
	if err := a.inventory.refresh(ctx); err != nil {
		return 0, err
	}
	for last = phase; ; last++ {
		if err := a.askPhase(ctx, last); err != nil {
			return 0, err
		}
		if last == a.lastPhase() || a.mustStopBeforeAsking(last) {
			return last, a.askToStop(ctx, last)
		}
	}
}

// mustStopBeforeAsking reports whether the pods up to that phase must stop before a later one is asked about.
func (a *attempt) mustStopBeforeAsking(phase int) bool {
	return a.hasClient(phase) && a.asksAfter(phase)
}

// hasClient reports whether a pod that may need a later phase is still running in this one or an earlier one.
// That is a pod with a network or CSI volume, or a Job that has yet to write its checkpoint.
func (a *attempt) hasClient(phase int) bool {
	users := a.releaser.users()
	return slices.ContainsFunc(a.upTo(phase, a.podsToEnd()), func(p journal.Pod) bool {
		return !p.Stopped() && (users[p.UID] || a.routes.describe(p.Ref).RunsToCompletion())
	})
}

// asksAfter reports whether a later phase than this has a pod to ask about.
func (a *attempt) asksAfter(phase int) bool {
	return a.request.Takes(kind.Ask) && slices.ContainsFunc(a.podsToDisrupt(), func(p journal.Pod) bool {
		return a.phaseOf(p) > phase && needsAsking(p)
	})
}

// askPhase evicts the pods that move and waits until they are gone, and gives Jobs time to finish.
func (a *attempt) askPhase(ctx context.Context, phase int) error {
	pods := a.newGroup(ctx)
	defer pods.close()
	var timedOut atomic.Bool
	// What is left of an earlier phase has been asked about, and may be stopping.
	due := func() []journal.Pod {
		return slices.DeleteFunc(a.podsToDisrupt(), func(p journal.Pod) bool {
			return p.Stopped() || a.phaseOf(p) > phase || a.phaseOf(p) < a.Journal.Progress().PhasesAsked
		})
	}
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
	if a.routes.of(pod) == plan.Moves && a.ends(pod.UID) {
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
		return seen.Facts.RunsToCompletion() && !seen.Pending && pod.Undisturbed()
	}
	if !atWork() {
		return true
	}
	end := a.Journal.Time(a.request.At.Add(a.request.WaitForJobs))
	marked := a.routes.lastSeen(uid).Facts.DoNotDisrupt
	if marked {
		end = a.timeout(later(end, time.Now()))
	}
	limited, cancel := context.WithDeadline(ctx, end)
	defer cancel()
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

// askToStop waits until the disruption budgets would let go every pod that is left, up to that phase. That gives an
// operator time to fail over. A dry run reserves nothing, so this comes last, and all must be allowed in one round.
func (a *attempt) askToStop(ctx context.Context, phase int) error {
	limited, cancel := a.untilTimeout(ctx)
	defer cancel()
	// No budget could ever be met on a node that is alone.
	for !a.routes.alone() {
		var answers []*write
		for _, p := range a.upTo(phase, a.podsToDisrupt()) {
			if needsAsking(p) {
				answers = append(answers, a.api.mayEvict(p.Ref))
			}
		}
		notAllowed := func(answer *write) bool { return !wait.All(limited, answer.done) || answer.err != nil }
		if !slices.ContainsFunc(answers, notAllowed) {
			break
		}
		if !wait.For(limited, refusalInterval) {
			return ErrTimedOut
		}
	}
	return nil
}

// needsAsking passes over static pods and those of DaemonSets, as kubectl drain does.
func needsAsking(p journal.Pod) bool {
	return !p.Static && !p.DaemonSet && p.Undisturbed()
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
