package drain

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"gracebridge/cri"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/drain/pod"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// cleanupAllowance is how long past its deadline a phase may hold up the next, to see its
// containers die, stop its sandboxes and release its volumes.
const cleanupAllowance = 30 * time.Second

// phase is an attempt, with the time that the pods of one phase share.
type phase struct {
	*attempt
	window  window
	stopper pod.Stopper
}

func (a *attempt) newPhase(w window) *phase {
	return &phase{attempt: a, window: w, stopper: pod.Stopper{
		Runtime: a.Runtime, Processes: a.Processes, Journal: a.Journal,
		Minimum: a.Planner.Minimum(), LastCall: a.Planner.LastCall(),
		Deadline: w.deadline, LastCallBy: time.Now().Add(a.Planner.BeforeLastCall(time.Until(w.deadline))),
	}}
}

// endPods ends the pods in the request's scope, phase by phase.
func (a *attempt) endPods(ctx context.Context) error {
	return a.endPhases(ctx, len(a.Planner.Phases()))
}

// endPhases is endPods for the first few phases.
func (a *attempt) endPhases(ctx context.Context, count int) error {
	if err := a.inventory.refresh(ctx); err != nil {
		return err
	}
	// An earlier process's last unmount may end at any time.
	a.releaser.reconcile()
	defer a.releaser.reconcile()
	pods := a.newGroup(ctx)
	defer pods.close()
	if a.request.Scope() == kind.EveryPod {
		pods.start(a.endIdlePods)
	}
	var end time.Time
	for i := range count {
		if err := a.ask(ctx, i); err != nil {
			return err
		}
		deadline, err := a.endPhase(ctx, pods, i)
		if err != nil {
			return err
		}
		end = later(end, deadline)
	}

	progress := a.Journal.Progress()
	end = later(end, a.Journal.Time(progress.BudgetEnd)).Add(progress.Shorten(cleanupAllowance))
	// A pod that was reached only now still has the least time that any gets.
	wait.AllWithin(ctx, max(time.Until(end), a.Planner.Minimum()+pollInterval), pods.all...)
	return ctx.Err()
}

// endPhase returns the phase's deadline, or zero if it has no pods.
func (a *attempt) endPhase(ctx context.Context, pods *group, index int) (time.Time, error) {
	// A static pod may be the API server, or this node's way to it. It is kept for as long as there is anything to ask.
	moreToAsk, users := a.asksAfter(a.Journal.Progress().PhasesAsked-1), a.releaser.users()
	kept := func(p journal.Pod) bool { return moreToAsk && p.Static && !users[p.UID] }
	due := func() []journal.Pod { return slices.DeleteFunc(a.upTo(index, a.podsToEnd()), kept) }
	waiting := slices.DeleteFunc(due(), pods.hasStarted)
	if len(waiting) == 0 && pods.awaited == len(pods.all) {
		return time.Time{}, nil
	}
	waiting = slices.DeleteFunc(waiting, journal.Pod.Stopped)
	a.letDaemonSetsServe(ctx, a.Planner.Phases()[index], waiting)
	if a.request.Takes(kind.SignOff) && slices.ContainsFunc(waiting, func(p journal.Pod) bool { return p.Static }) {
		a.api.signOffEarly(ctx, time.Now().Add(a.slack()))
	}

	w, progress := a.beginPhase(index), a.Journal.Progress()
	end := w.deadline.Add(progress.Shorten(cleanupAllowance))
	// When the budget before a power cut ends, every pod that is left gets its signal.
	if a.request.Deadline.Set() {
		end = earlier(end, a.Journal.Time(progress.BudgetEnd))
	}
	within, cancel := context.WithDeadline(ctx, end)
	defer cancel()
	return w.deadline, pods.run(within, due, a.newPhase(w).endPod)
}

// window is the time that a phase has.
type window struct {
	// deadline is when its containers must have exited.
	deadline time.Time
	// slackEnd is the latest that it can end and take nothing from a later phase.
	slackEnd time.Time
	// planned is the most that the plan gives one of its pods.
	planned time.Duration
}

// latestStart returns the last moment at which a pod that needs that long can begin to stop, and cost no pod any time.
func (w window) latestStart(need time.Duration) time.Time {
	return w.slackEnd.Add(-min(need, w.planned))
}

// beginPhase fixes a phase's deadline. A phase that begins late, or whose pods may first have to wait for the API
// server, still gets all the time that the plan gave it. Its deadline moves, though not before a power cut.
func (a *attempt) beginPhase(index int) window {
	state := a.Journal.State()
	start, end := state.Progress.BudgetStart, state.Progress.BudgetEnd
	planned := a.Planner.Schedule(state.Demand(start), max(end.Sub(start), 0))[index]
	length := planned.End - planned.Start

	moved := min(a.Journal.Now().Add(a.api.allowance()).Add(length), end.Add(plan.MaxOverrun))
	if a.request.ForcedAfter > 0 {
		moved = min(moved, a.request.At.Add(a.request.ForcedAfter))
	}
	if a.request.Deadline.Set() {
		moved = 0
	}
	deadline := cmp.Or(state.Progress.Deadlines[planned.Phase], max(start.Add(planned.Deadline), moved))
	a.Journal.Change(func(s *journal.State) { s.Progress.Deadlines[planned.Phase] = deadline })
	slackEnd := min(deadline, max(start.Add(planned.End+planned.Slack), moved))
	return window{deadline: a.Journal.Time(deadline), slackEnd: a.Journal.Time(slackEnd), planned: length}
}

func earlier(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }

func later(a, b time.Time) time.Time { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }

const (
	// writeBackDelay is how long the kernel leaves data in memory before it writes it out by itself.
	writeBackDelay = 30 * time.Second
	// flushTimeout is how long one flush may hang on a dead server before the next begins.
	flushTimeout = 5 * time.Second
)

// slack returns how long the drain can wait now, and still give every remaining pod all that it asks for.
// Only a power cut sets such a limit.
func (a *attempt) slack() time.Duration {
	if !a.request.Deadline.Set() {
		return math.MaxInt64
	}
	now := a.Journal.Now()
	return a.Planner.Schedule(a.Journal.State().Demand(now), max(a.request.MustEnd.Sub(now), 0))[0].Slack
}

// flushBeforePowerCut works beside the steps, so that one that hangs cannot hold it up.
func (a *attempt) flushBeforePowerCut(ctx context.Context) {
	cut := a.request.Deadline
	for cut.Set() && wait.For(ctx, max(time.Until(cut.At)-writeBackDelay, time.Second)) && time.Now().Before(cut.At) {
		a.releaser.flushAll(ctx, flushTimeout)
	}
}

// letDaemonSetsServe puts off a phase that has DaemonSet pods for as long as it can. The power is cut at
// the deadline however soon the drain ends, so until then they may as well carry traffic and ship logs.
func (a *attempt) letDaemonSetsServe(ctx context.Context, phase string, pods []journal.Pod) {
	begun := slices.ContainsFunc(pods, func(p journal.Pod) bool { return p.Deleted || p.Terminating() })
	hasDaemonSet := slices.ContainsFunc(pods, func(p journal.Pod) bool { return p.DaemonSet })
	if !a.request.HasTimeToSpare() || begun || !hasDaemonSet {
		return
	}
	for a.hurried.Err() == nil && a.slack() > cleanupAllowance {
		a.Journal.Note("The DaemonSet pods of the phase " + phase + " keep running until they have to stop")
		wait.For(ctx, pollInterval)
	}
}

// awaitRuntime gives a runtime that is silent the whole budget to answer, if the power will be cut with no
// shutdown. Without a list of the pods the drain can only step aside, and nothing else would signal them.
func (a *attempt) awaitRuntime() {
	if !a.request.Deadline.Set() || a.request.ForShutdown() || len(a.Journal.State().Pods) > 0 {
		return
	}
	limited, cancel := context.WithDeadline(a.hurried, a.Journal.Time(a.request.MustEnd))
	defer cancel()
	for _, err := cri.ListPods(limited, a.Runtime); err != nil && wait.For(limited, pollInterval); {
		_, err = cri.ListPods(limited, a.Runtime)
	}
}
