package bridge

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"gracebridge/grace"
)

// Repair is the result of comparing scopes with the settings that they should have.
type Repair struct {
	// States has each scope that is running.
	States map[grace.Unit]State
	// Right scopes have their settings. Differing ones now have a drop-in.
	Right, Differing []grace.Unit
	DrainActive      bool
	// Written counts the drop-ins that were missing or outdated.
	Written int
	// Urgent is zero unless a scope needs a reload before the next shutdown, because it
	// would not wait for the drain. Then it is when the newest such drop-in was written.
	Urgent time.Time
}

// BehindDrain reports whether a shutdown leaves the scope alone until the drain is done.
func (s State) BehindDrain() bool { return slices.Contains(s.Before, grace.DrainUnit) }

// Repair writes a drop-in for each running scope whose settings differ. One
// that cannot be written does not keep it from the others.
func (d DropIns) Repair(ctx context.Context, manager Systemd, targets []Target) (Repair, error) {
	states, err := manager.States(ctx, targets)
	if err != nil {
		return Repair{}, err
	}
	drain, err := manager.Status(ctx, grace.DrainUnit)
	if err != nil {
		return Repair{}, err
	}

	repair := Repair{States: states, DrainActive: drain.Active()}
	var firstErr error
	for _, target := range targets {
		state, running := states[target.Unit]
		if !running {
			continue
		}
		differs := len(state.Differences(target.Want)) > 0
		// A scope that is right now would take on an outdated drop-in at the next reload.
		if (differs || !d.written(target.Unit).IsZero()) && !d.Holds(target) {
			if err := d.Write(target.Unit, target.Want); err != nil {
				firstErr = cmp.Or(firstErr, err)
				continue
			}
			repair.Written++
		}
		if !differs {
			repair.Right = append(repair.Right, target.Unit)
			continue
		}
		repair.Differing = append(repair.Differing, target.Unit)
		if written := d.written(target.Unit); (!drain.Active() || !state.BehindDrain()) && written.After(repair.Urgent) {
			repair.Urgent = written
		}
	}
	return repair, firstErr
}

// written is the time of a scope's drop-in, or zero if it has none.
func (d DropIns) written(scope grace.Unit) time.Time {
	now := time.Now()
	info, err := os.Stat(d.path(scope))
	if err != nil {
		return time.Time{}
	}
	// After the clock is set back, it would look newer than every reload.
	if info.ModTime().After(now) && os.Chtimes(d.path(scope), now, now) == nil {
		return now
	}
	return info.ModTime()
}

// RemoveOrphans removes the drop-ins of containers that the runtime does not know.
func (d DropIns) RemoveOrphans(runtime grace.Runtime, known map[grace.Unit]bool) error {
	// A drop-in may be written before the runtime lists its container.
	const minAge = 5 * time.Minute
	scopes, err := d.List()
	errs := []error{err}
	for scope, written := range scopes {
		if kind, _, _ := grace.ParseScope(string(scope)); kind == runtime && !known[scope] && time.Since(written).Abs() > minAge {
			errs = append(errs, d.Remove(scope))
		}
	}
	return errors.Join(errs...)
}
