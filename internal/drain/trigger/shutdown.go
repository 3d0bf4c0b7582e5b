package trigger

import (
	"context"
	"fmt"
	"time"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/node/systemd"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

// AtShutdown runs whenever either drain unit stops. It drains the node if, and only
// if, systemd says that the system is going down.
func (n Node) AtShutdown(ctx context.Context) error {
	shutdown, err := n.shutdown(ctx)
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
	_ = n.withSystemd(ctx, systemdTimeout, func(ctx context.Context, manager Systemd) error {
		limits.ForcedAfter = manager.ForcedAfter(ctx)
		return nil
	})
	return n.Serve(ctx, journal.Request{
		// Every process that this shutdown starts makes the same request.
		ID:          fmt.Sprint("shutdown-", shutdown.Job),
		At:          n.clock.Now(),
		Trigger:     report.AtShutdown,
		Shutdown:    kind,
		Budget:      limits.Budget(n.Config.ShutdownGracePeriod),
		ForcedAfter: limits.ForcedAfter,
		HandOver:    n.Config.HandOver.Applies(kind != report.Reboot),
	})
}

// shutdown tries three times, because systemd drops its connections when it executes itself again.
func (n Node) shutdown(ctx context.Context) (shutdown systemd.Shutdown, err error) {
	for range 3 {
		err = n.withSystemd(ctx, systemdTimeout, func(ctx context.Context, manager Systemd) (err error) {
			shutdown, err = manager.Shutdown(ctx)
			return err
		})
		if err == nil || !wait.For(ctx, time.Second) {
			break
		}
	}
	return shutdown, err
}
