package node

import (
	"context"
	"slices"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/systemd"
)

// OrderingCycle returns a loop of units through the drain's, each after the
// next, that the configuration makes or would make. It returns nil if there is none.
func OrderingCycle(ctx context.Context, manager *systemd.Manager, c config.Config) ([]grace.Unit, error) {
	return findCycle(c, func(unit grace.Unit) ([]grace.Unit, error) {
		return systemd.Property[[]grace.Unit](ctx, manager, unit, "Unit", "After")
	})
}

func findCycle(c config.Config, after func(grace.Unit) ([]grace.Unit, error)) ([]grace.Unit, error) {
	order := c.DrainOrder()
	afterDrain := slices.Concat(order.Before, []grace.Unit{grace.DrainUnit, BootTarget})
	seen := map[grace.Unit]bool{}
	for paths := [][]grace.Unit{{grace.DrainUnit}}; len(paths) > 0; paths = paths[1:] {
		path := paths[0]
		var next []grace.Unit
		if len(path) == 1 {
			// By the configuration, and not by the unit, which may be about to change.
			next = slices.Concat(order.After, []grace.Unit{grace.BusUnit, "network-online.target", "remote-fs.target"})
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
			if !seen[unit] {
				seen[unit] = true
				paths = append(paths, append(slices.Clone(path), unit))
			}
		}
	}
	return nil, nil
}
