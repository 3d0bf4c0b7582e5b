package host

import (
	"context"
	"slices"

	"gracebridge/grace"
	"gracebridge/internal/config"
)

// DrainOrder returns the units that the drain unit must start after and before.
// It starts after the runtime and the units in keepRunning, and before kubelet.
func DrainOrder(c config.Config) grace.Settings {
	m, order := c.Machine(), grace.Settings{After: slices.Clone(c.KeepRunning)}
	runtimes := DistributionUnits()
	if m.RuntimeUnit != "" {
		runtimes = []grace.Unit{m.RuntimeUnit}
	}
	if !m.Combined() {
		order.Before = []grace.Unit{m.KubeletUnit}
	}
	for _, unit := range runtimes {
		if !slices.Contains(order.Before, unit) {
			order.After = append(order.After, unit)
		}
	}
	return order
}

// OrderingCycle returns the cycle that the configuration would put the drain unit
// in, as a list of units that each start after the next. It returns nil if there is none.
func OrderingCycle(ctx context.Context, manager Systemd, c config.Config) ([]grace.Unit, error) {
	return findCycle(c, func(unit grace.Unit) ([]grace.Unit, error) { return manager.After(ctx, unit) })
}

func findCycle(c config.Config, after func(grace.Unit) ([]grace.Unit, error)) ([]grace.Unit, error) {
	order := DrainOrder(c)
	afterDrain := slices.Concat(order.Before, []grace.Unit{grace.DrainUnit, BootTarget})
	seen := map[grace.Unit]bool{}
	for paths := [][]grace.Unit{{grace.DrainUnit}}; len(paths) > 0; paths = paths[1:] {
		path := paths[0]
		var next []grace.Unit
		if len(path) == 1 {
			// The drain unit's own order comes from the configuration, as install may be about to change it.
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
