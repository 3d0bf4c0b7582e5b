package drain

import (
	"context"
	"math"
	"slices"
	"time"

	"gracebridge/cri"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/wait"
)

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
	if !a.request.HasTimeToSpare() || begun || !slices.ContainsFunc(pods, func(p journal.Pod) bool { return p.DaemonSet }) {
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
