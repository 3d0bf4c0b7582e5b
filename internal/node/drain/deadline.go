package drain

import (
	"context"
	"slices"
	"time"

	"gracebridge/cri"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

const (
	// writeBackDelay is how long the kernel leaves data in memory before it writes it out by itself.
	writeBackDelay = 30 * time.Second
	// flushPatience is how long one flush may hang on a dead server before the next begins.
	flushPatience = 5 * time.Second
)

// flushBeforePowerCut works beside the steps, so that one that hangs cannot hold it up.
func (a *attempt) flushBeforePowerCut(ctx context.Context) {
	cut := a.Journal.Serving().Deadline
	if !cut.Set() {
		return
	}
	a.background.Go(func() {
		for wait.For(ctx, max(time.Until(cut.At)-writeBackDelay, time.Second)) && time.Now().Before(cut.At) {
			a.releaser.flushAll(ctx, flushPatience)
		}
	})
}

// letDaemonSetsServe puts off a phase that has DaemonSet pods for as long as it can. The power is cut at
// the deadline however soon the drain ends, so until then they may as well carry traffic and ship logs.
func (a *attempt) letDaemonSetsServe(ctx context.Context, phase string, pods []journal.Pod) {
	request := a.Journal.Serving()
	begun := slices.ContainsFunc(pods, func(p journal.Pod) bool { return p.Deleted() || p.Terminating() })
	awaited := request.ForShutdown() || request.Then == report.PowerOff || request.Awaited
	if !request.Deadline.Set() || awaited || begun || !slices.ContainsFunc(pods, func(p journal.Pod) bool { return p.DaemonSet }) {
		return
	}
	for a.aborted.Err() == nil && a.hurried.Err() == nil && a.Journal.Spare(a.Planner) > cleanupAllowance {
		a.Journal.Note("The DaemonSet pods of the phase " + phase + " keep running until they have to stop")
		wait.For(ctx, pollInterval)
	}
}

// awaitRuntime gives a runtime that is silent the whole budget to answer, if the power will be cut with no
// shutdown. Without a list of the pods the drain can only step aside, and nothing else would signal them.
func (a *attempt) awaitRuntime(ctx context.Context) {
	state := a.Journal.State()
	if !state.Serving.Deadline.Set() || state.Serving.ForShutdown() || len(state.Pods) > 0 {
		return
	}
	ctx, cancel := context.WithDeadline(ctx, a.Journal.Time(state.Serving.BudgetEnd()))
	defer cancel()
	ctx, cancel = until(ctx, a.hurried)
	defer cancel()
	for _, err := cri.ListPods(ctx, a.Runtime); err != nil && wait.For(ctx, pollInterval); {
		_, err = cri.ListPods(ctx, a.Runtime)
	}
}
