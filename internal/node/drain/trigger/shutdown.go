package trigger

import (
	"context"
	"fmt"
	"slices"

	"gracebridge/grace"
	"gracebridge/internal/node/drain/journal"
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
	kind := report.Reboot
	switch {
	case shutdown.PowerOff:
		kind = report.PowerOff
	case shutdown.Halt:
		kind = report.Halt
	}
	if kind == report.PowerOff {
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
	return n.Serve(ctx, journal.Request{
		// Every process that this shutdown starts makes the same request.
		ID:          fmt.Sprint("shutdown-", shutdown.Job),
		At:          n.Clock.Now(),
		Trigger:     report.AtShutdown,
		Shutdown:    kind,
		Budget:      limits.Budget(n.Config.ShutdownGracePeriod),
		ForcedAfter: limits.ForcedAfter,
		SharedUnit:  sharedUnit,
		HandOver:    n.handsOverAtShutdown(kind != report.Reboot),
		Departure:   plan.DepartureAtShutdown(n.Config.HandOver),
	})
}
