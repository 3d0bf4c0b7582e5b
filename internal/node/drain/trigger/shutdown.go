package trigger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"gracebridge/grace"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/drain/worker"
	"gracebridge/internal/node/host/systemd"
	"gracebridge/internal/node/notice"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// AtShutdown runs whenever either drain unit stops. It drains the node if, and only
// if, systemd says that the system is going down.
func (n Node) AtShutdown(ctx context.Context) error {
	shutdown, err := n.Shutdown(ctx)
	if err != nil {
		return fmt.Errorf("cannot tell whether the system is going down, so no pod is touched: %w", err)
	}
	if !shutdown.Queued() {
		n.Log.Info("The system is not going down: no pod is touched")
		return nil
	}
	how := report.Reboot
	switch {
	case shutdown.PowerOff:
		how = report.PowerOff
	case shutdown.Halt:
		how = report.Halt
	}
	if how == report.PowerOff {
		n.expectPowerCut(ctx)
	}
	limits := plan.Limits{ForcedAfter: systemd.DefaultForcedAfter}
	sharedUnit := n.Config.Machine().Combined()
	_ = n.WithSystemd(ctx, worker.SystemdTimeout, func(ctx context.Context, manager worker.Systemd) error {
		limits.ForcedAfter = manager.ForcedAfter(ctx)
		// A unit that is also the runtime is not ordered after the drain unit, and must keep running.
		unit := n.Config.Machine().KubeletUnit
		after, afterErr := manager.After(ctx, unit)
		if status, err := manager.Status(ctx, unit); err == nil && afterErr == nil {
			sharedUnit = status.Live() && !slices.Contains(after, grace.DrainUnit)
		}
		return nil
	})
	basis := n.NewBasis(report.AtShutdown, n.departureAtShutdown(how != report.Reboot))
	// Every process that this shutdown starts makes the same request.
	basis.ID, basis.Budget = fmt.Sprint("shutdown-", shutdown.Job), limits.Budget(basis.Budget)
	return n.Serve(ctx, kind.Shutdown(basis, how, limits.ForcedAfter, sharedUnit))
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
		at := time.Now().Add(allowed)
		err = bringForward(kind.Deadline{At: at, Reason: string(report.PowerOff), Departure: n.departureAtShutdown(true)})
	}
	warned := notice.Imminent(ctx, n.Config, n.Paths)
	if err := errors.Join(err, bringForward(n.deadlineOf(warned))); err != nil {
		n.Log.WithError(err).Warn("The drain cannot keep to the platform's deadline")
	}
}
