package host

import (
	"context"
	"slices"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/systemd"
)

const (
	// DaemonUnit runs gracebridge serve.
	DaemonUnit grace.Unit = "gracebridge.service"
	// SocketUnit holds the proxy's socket.
	SocketUnit grace.Unit = "gracebridge.socket"
	// BootTarget is what our services are enabled in, and so is ordered after them.
	BootTarget grace.Unit = "multi-user.target"
)

// OrderingCycle returns a loop of units through the drain's, each after the
// next, that the configuration makes or would make. It returns nil if there is none.
func OrderingCycle(ctx context.Context, manager *systemd.Manager, c config.Config) ([]grace.Unit, error) {
	return findCycle(c, func(unit grace.Unit) ([]grace.Unit, error) {
		return systemd.Property[[]grace.Unit](ctx, manager, unit, "Unit", "After")
	})
}

func findCycle(c config.Config, after func(grace.Unit) ([]grace.Unit, error)) ([]grace.Unit, error) {
	afterDrain := []grace.Unit{grace.DrainUnit, BootTarget}
	if c.KubeletUnit != c.RuntimeUnit {
		afterDrain = append(afterDrain, c.KubeletUnit)
	}
	seen := map[grace.Unit]bool{}
	for paths := [][]grace.Unit{{grace.DrainUnit}}; len(paths) > 0; paths = paths[1:] {
		path := paths[0]
		var next []grace.Unit
		if len(path) == 1 {
			// By the configuration, and not by the unit, which may be about to change.
			next = slices.Concat(c.KeepRunning, []grace.Unit{c.RuntimeUnit, grace.BusUnit, "network-online.target", "remote-fs.target"})
		} else {
			var err error
			if next, err = after(path[len(path)-1]); err != nil {
				return nil, err
			}
		}
		for _, unit := range next {
			if slices.Contains(afterDrain, unit) {
				return slices.Compact(slices.Concat(path, []grace.Unit{unit, grace.DrainUnit})), nil
			}
			if unit != "" && !seen[unit] {
				seen[unit] = true
				paths = append(paths, append(slices.Clone(path), unit))
			}
		}
	}
	return nil, nil
}
