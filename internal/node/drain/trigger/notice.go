package trigger

import (
	"context"
	"errors"
	"time"

	"gracebridge/internal/node/drain/forecast"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/drain/worker"
	"gracebridge/internal/node/host"
	"gracebridge/internal/node/notice"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// The methods in this file make a Node a notice.Node, which describes each.

// Longest returns the whole budget if the runtime does not answer.
func (n Node) Longest(ctx context.Context) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if client, err := host.DialRuntime(ctx, n.Config, n.Paths); err == nil {
		defer client.Close()
		if f, err := forecast.Sketch(ctx, client, n.Config, n.Paths, n.Config.ShutdownGracePeriod, plan.Limits{}); err == nil {
			return time.Duration(f.Plan.Longest)
		}
	}
	return n.Config.ShutdownGracePeriod
}

// KeepTo sets the cloud's deadline.
func (n Node) KeepTo(given notice.Notice) error {
	return n.Store.SetDeadline(report.ByNotice, n.deadlineOf(given))
}

// DrainFor starts no drain if a shutdown's, or one that keeps to the deadline, is under way.
func (n Node) DrainFor(ctx context.Context, given notice.Notice) error {
	if shutdown, err := n.Shutdown(ctx); err != nil || shutdown.Queued() {
		return err
	}
	deadline := n.deadlineOf(given)
	basis := n.NewBasis(report.ByNotice, deadline.Departure)
	basis.Reason, basis.CloudWaits = given.Reason, given.Approve
	request := kind.Immediate(basis)
	if given.Advice {
		request = kind.KeepKubelet(basis, kind.Terms{})
	} else if deadline.LeavesTime {
		request = kind.Planned(basis, kind.Terms{})
	}
	err := n.Start(ctx, request)
	state, _ := n.Store.Load()
	if !errors.Is(err, worker.ErrUnderWay) || state == nil || !keepsTo(state.Progress, deadline) {
		return err
	}
	if given.Approve && !state.Progress.CloudWaits {
		n.Hurry()
	}
	return nil
}

// keepsTo reports whether a drain is certain to have stopped every pod by the deadline.
func keepsTo(drain journal.Progress, deadline kind.Deadline) bool {
	inTime := drain.Deadline.Set() && !deadline.Before(drain.Deadline)
	stopsEveryPod := drain.Outcome == report.Running && drain.Scope() == kind.EveryPod
	// The inhibitor takes its drain back if the shutdown is called off.
	return inTime && stopsEveryPod && drain.Trigger != report.ByInhibitor
}

// DrainCompleted reports false for a drain that only handed pods over.
func (n Node) DrainCompleted(ctx context.Context) bool {
	if running, err := n.Running(ctx); err != nil || running {
		return false
	}
	state, _ := n.Store.Load()
	return state.Current(n.Starts(ctx)) && state.Progress.Outcome == report.Completed && state.Progress.Scope() == kind.EveryPod
}

// CallOff leaves alone a drain that an operator or a shutdown has asked for too.
func (n Node) CallOff(ctx context.Context) (done bool, err error) {
	if shutdown, err := n.Shutdown(ctx); err != nil || shutdown.Queued() {
		return err == nil, err
	}
	running, err := n.Running(ctx)
	if err != nil {
		return false, err
	}
	state, err := n.Store.Load()
	// The worker may be about to open its journal.
	if running && !n.Store.Draining() || err != nil {
		return false, err
	}
	forNotice := state.OfThisBoot(n.Starts(ctx)) && state.Progress.Trigger == report.ByNotice
	if !forNotice || n.Store.Told(journal.Join, state.Progress.Request) || n.Store.Deadline().Set() {
		return !running, nil
	}
	if running {
		return false, n.Store.Tell(journal.Abort, n.Clock.Now())
	}
	if state.Trigger != report.ByNotice {
		return true, nil
	}
	if err := n.Resume(ctx); err != nil {
		return false, err
	}
	n.Log.Warn("The notice has gone, so the node is back in service")
	return true, nil
}

// longestPreemption is the most notice that a cloud gives of a preemption. The power may go sooner than such a notice says.
const longestPreemption = 2 * time.Minute

// deadlineOf returns a notice's power cut, and what may move before it.
func (n Node) deadlineOf(given notice.Notice) kind.Deadline {
	deadline := kind.Deadline{At: given.Deadline, Reason: given.Reason, LeavesTime: time.Until(given.Deadline) > longestPreemption}
	switch {
	case !n.Config.HandOver.Applies(true):
	case given.Final:
		deadline.Departure = plan.Final
	default:
		deadline.Departure = plan.Expected
	}
	return deadline
}
