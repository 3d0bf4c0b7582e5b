package trigger

import (
	"context"
	"fmt"
	"slices"

	"gracebridge/grace"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/drain/worker"
	"gracebridge/internal/node/host/systemd"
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
