package trigger

import (
	"context"
	"errors"
	"time"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/notice"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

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

// departureAtShutdown goes by what the operator has asked for, if anything. A UPS takes all of its nodes down together.
func (n Node) departureAtShutdown(staysOff bool) plan.Departure {
	if state, _ := n.Store.Load(); state != nil && state.Progress.Then != "" && state.Progress.Outcome == report.Completed {
		// That drain has moved what it could under its own rules.
		if state.Progress.Departure == plan.InPlace {
			return plan.InPlace
		}
		return plan.Unplanned
	}
	if deadline := n.Store.DeadlineFrom(report.ByHand); deadline.Set() {
		return deadline.Departure
	}
	return plan.DepartureAtShutdown(n.Config.HandOver, staysOff)
}

// Deadline returns the earliest power cut that is known, if there is one.
func (n Node) Deadline() kind.Deadline { return n.Store.Deadline() }

// Join records that someone else wants the drain that is under way too. It is then not taken back with its notice.
func (n Node) Join() {
	if err := n.Store.Tell(journal.Join, n.Clock.Now()); err != nil {
		n.Log.WithError(err).Warn("If the drain is for a notice that is withdrawn, the node will be resumed")
	}
}

// expectPowerCut is for a power-off that has just begun. The platform may have
// asked for it, and then it will not wait for the whole budget.
func (n Node) expectPowerCut(ctx context.Context) {
	bringForward := func(deadline kind.Deadline) error {
		if !deadline.Before(n.Store.Deadline()) {
			return nil
		}
		return n.Store.SetDeadline(report.AtShutdown, deadline)
	}
	var err error
	if allowed := n.Config.PlatformGracePeriod; allowed > 0 {
		err = bringForward(kind.Deadline{At: time.Now().Add(allowed), Reason: string(report.PowerOff), Departure: n.departureAtShutdown(true)})
	}
	warned := notice.Imminent(ctx, n.Config, n.Paths)
	if err := errors.Join(err, bringForward(n.deadlineOf(warned))); err != nil {
		n.Log.WithError(err).Warn("The drain cannot keep to the platform's deadline")
	}
}
