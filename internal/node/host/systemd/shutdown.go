package systemd

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"gracebridge/grace"
)

// Shutdown is a power-off, halt or reboot that systemd has queued. The zero value
// means that the system is not going down.
type Shutdown struct {
	// Job is the ID of the job for shutdown.target. It tells a shutdown from an
	// earlier one that was cancelled.
	Job uint32
	// PowerOff and Halt are both false for a reboot of any kind.
	PowerOff, Halt bool
}

// Queued reports whether the system is going down.
func (s Shutdown) Queued() bool { return s.Job != 0 }

// Shutdown finds out whether the system is going down. It looks at the jobs,
// because the system's state stays "starting" if the boot never finished.
func (m *Manager) Shutdown(ctx context.Context) (Shutdown, error) {
	jobs, err := m.conn.ListJobsContext(ctx)
	if err != nil {
		return Shutdown{}, fmt.Errorf("list systemd's jobs: %w", err)
	}
	starts := map[string]uint32{}
	for _, job := range jobs {
		if job.JobType == "start" {
			starts[job.Unit] = job.Id
		}
	}
	if starts["shutdown.target"] == 0 {
		return Shutdown{}, nil
	}
	return Shutdown{Job: starts["shutdown.target"], PowerOff: starts["poweroff.target"] != 0, Halt: starts["halt.target"] != 0}, nil
}

// ShutDown queues reboot.target or poweroff.target, as logind does once its inhibitors allow it.
func (m *Manager) ShutDown(ctx context.Context, target grace.Unit) error {
	if _, err := m.conn.StartUnitContext(ctx, string(target), "replace-irreversibly", nil); err != nil {
		return fmt.Errorf("start %s: %w", target, err)
	}
	return nil
}

// DefaultForcedAfter is the job timeout of poweroff.target and reboot.target, as systemd ships them.
const DefaultForcedAfter = 30 * time.Minute

// ForcedAfter returns how long systemd lets a power-off or a reboot take, whichever
// is less. It returns zero if neither has a limit.
func (m *Manager) ForcedAfter(ctx context.Context) (least time.Duration) {
	for _, target := range []grace.Unit{"poweroff.target", "reboot.target"} {
		microseconds, err := Property[uint64](ctx, m, target, "Unit", "JobTimeoutUSec")
		if err != nil {
			return DefaultForcedAfter
		}
		if limit := grace.Seconds(int64(microseconds / 1e6)); microseconds != math.MaxUint64 && limit > 0 {
			least = min(cmp.Or(least, limit), limit)
		}
	}
	return least
}

// StartedAtShutdown lists the units that the shutdown targets pull in.
func (m *Manager) StartedAtShutdown(ctx context.Context) (units []grace.Unit, _ error) {
	targets := []grace.Unit{"shutdown.target", "poweroff.target", "reboot.target", "halt.target", "umount.target", "final.target"}
	for _, target := range targets {
		for _, dependency := range []string{"Wants", "Requires"} {
			pulled, err := Property[[]grace.Unit](ctx, m, target, "Unit", dependency)
			if err != nil {
				return nil, err
			}
			units = append(units, pulled...)
		}
	}
	slices.Sort(units)
	return slices.Compact(units), nil
}
