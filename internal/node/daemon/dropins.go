package daemon

import (
	"context"
	"time"

	"gracebridge/grace"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/host/systemd"
)

// earlyDropIns are for scopes that do not exist yet.
type earlyDropIns struct {
	bridge.DropIns
	root string
}

// Write makes sure that systemd finds the drop-in when the scope is created.
// systemd looks for new drop-in directories when it loads a unit from disk, and
// not when it makes a scope. So this asks it about a unit that is not there.
func (d earlyDropIns) Write(unit grace.Unit, settings grace.Settings) error {
	if err := d.DropIns.Write(unit, settings); err != nil {
		return err
	}
	// If that fails, the scope is left to repair, which also says what is wrong.
	_ = systemd.With(context.Background(), d.root, 2*time.Second, func(ctx context.Context, manager *systemd.Manager) error {
		_, err := manager.Status(ctx, "gracebridge-no-such-unit.service")
		return err
	})
	return nil
}
