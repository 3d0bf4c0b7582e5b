package systemd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"gracebridge/grace"
)

type jobCall func(ctx context.Context, unit, mode string, result chan<- string) (int, error)

// job waits for a job's end. Its mode fails rather than cancel another's job,
// which could be part of a shutdown.
func (m *Manager) job(ctx context.Context, verb string, unit grace.Unit, call jobCall) error {
	result := make(chan string, 1)
	if _, err := call(ctx, string(unit), "fail", result); err != nil {
		return fmt.Errorf("%s %s: %w", verb, unit, err)
	}
	// No result comes once the connection has ended, as it does at daemon-reexec.
	for poll := time.Tick(time.Second); m.conn.Connected() || len(result) > 0; {
		select {
		case outcome := <-result:
			if outcome != "done" {
				return fmt.Errorf("%s %s: %s; see journalctl -u %[2]s", verb, unit, outcome)
			}
			return nil
		case <-ctx.Done():
			return fmt.Errorf("%s %s: %w", verb, unit, ctx.Err())
		case <-poll:
		}
	}
	return fmt.Errorf("%s %s: the connection to systemd ended", verb, unit)
}

// Start waits until the unit has started.
func (m *Manager) Start(ctx context.Context, unit grace.Unit) error {
	return m.job(ctx, "start", unit, m.conn.StartUnitContext)
}

// StartNow is Start without waiting for the units that this one is ordered after.
func (m *Manager) StartNow(ctx context.Context, unit grace.Unit) error {
	return m.job(ctx, "start", unit, ignoringOrder(m.conn.StartUnitContext))
}

// StopNow is Stop for a unit that is still starting, or whose stop job a shutdown has queued behind the caller.
func (m *Manager) StopNow(ctx context.Context, unit grace.Unit) error {
	return m.job(ctx, "stop", unit, ignoringOrder(m.conn.StopUnitContext))
}

func ignoringOrder(call jobCall) jobCall {
	return func(ctx context.Context, unit, _ string, result chan<- string) (int, error) {
		return call(ctx, unit, "ignore-dependencies", result)
	}
}

// Stop waits until the unit has stopped.
func (m *Manager) Stop(ctx context.Context, unit grace.Unit) error {
	return m.job(ctx, "stop", unit, m.conn.StopUnitContext)
}

// ErrUnitExists means that a unit of that name is there already.
var ErrUnitExists = errors.New("the unit exists")

// Spawn runs a command in a service of its own, which neither its caller's end
// nor a shutdown stops, and which starts again if a signal or a panic kills it.
func (m *Manager) Spawn(ctx context.Context, unit grace.Unit, description string, command []string) error {
	return unitExists(m.job(ctx, "start", unit, func(ctx context.Context, name, mode string, result chan<- string) (int, error) {
		return m.conn.StartTransientUnitContext(ctx, name, mode, transient(description, command,
			sd.PropType("exec"),
			property("DefaultDependencies", false),
			property("Restart", "on-abnormal"),
			property("Environment", []string{"GOTRACEBACK=crash"}),
			property("KillMode", "process"),
			property("NotifyAccess", "main"),
		), result)
	}))
}

// Upheld reports whether systemd starts the unit again whenever it stops, because of another's Upholds=.
func (m *Manager) Upheld(ctx context.Context, unit grace.Unit) bool {
	by, _ := Property[[]grace.Unit](ctx, m, unit, "Unit", "UpheldBy")
	return len(by) > 0
}

// HoldBack makes any start of a unit wait for as long as the command runs. The command runs in a
// service named holder, which is ordered before the unit and never finishes starting.
func (m *Manager) HoldBack(ctx context.Context, unit, holder grace.Unit, description string, command []string) error {
	properties := transient(description, command, sd.PropType("oneshot"), sd.PropBefore(string(unit)))
	if _, err := m.conn.StartTransientUnitContext(ctx, string(holder), "fail", properties, nil); err != nil {
		return unitExists(fmt.Errorf("start %s: %w", holder, err))
	}
	return nil
}

func property(name string, value any) sd.Property {
	return sd.Property{Name: name, Value: dbus.MakeVariant(value)}
}

// transient adds the properties that all our transient services have.
func transient(description string, command []string, own ...sd.Property) []sd.Property {
	escaped := make([]string, len(command))
	for i, word := range command {
		escaped[i] = strings.ReplaceAll(word, "$", "$$")
	}
	return append(own, sd.PropDescription(description), sd.PropExecStart(escaped, false),
		property("CollectMode", "inactive-or-failed"), property("OOMScoreAdjust", int32(-999)))
}

// unitExists turns systemd's own error into ErrUnitExists.
func unitExists(err error) error {
	if failure, ok := errors.AsType[dbus.Error](err); ok && failure.Name == "org.freedesktop.systemd1.UnitExists" {
		return ErrUnitExists
	}
	return err
}

// StartedAt is when the unit last began to start, on the monotonic clock.
func (m *Manager) StartedAt(ctx context.Context, unit grace.Unit) (time.Duration, error) {
	microseconds, err := Property[uint64](ctx, m, unit, "Unit", "InactiveExitTimestampMonotonic")
	return time.Duration(microseconds) * time.Microsecond, err
}

// UnitOf names the unit that a process runs in.
func (m *Manager) UnitOf(ctx context.Context, pid int) (grace.Unit, error) {
	name, err := m.conn.GetUnitNameByPID(ctx, uint32(pid))
	if err != nil {
		return "", fmt.Errorf("find the unit of process %d: %w", pid, err)
	}
	return grace.Unit(name), nil
}

// Restart waits until the unit has started again.
func (m *Manager) Restart(ctx context.Context, unit grace.Unit) error {
	// A unit that has failed too often refuses to start at all.
	_ = m.conn.ResetFailedUnitContext(ctx, string(unit))
	return m.job(ctx, "restart", unit, m.conn.RestartUnitContext)
}

// BootedAt is when the running system began to start, on the monotonic clock. That
// clock, and /run, carry on through a soft reboot, so it is not always near zero.
func (m *Manager) BootedAt(ctx context.Context) (time.Duration, error) {
	return m.StartedAt(ctx, "sysinit.target")
}

// StoppedWith returns the active units that systemd would stop along with this one.
func (m *Manager) StoppedWith(ctx context.Context, unit grace.Unit) ([]grace.Unit, error) {
	found := []grace.Unit{unit}
	for i := 0; i < len(found); i++ {
		properties, err := m.conn.GetUnitPropertiesContext(ctx, string(found[i]))
		if err != nil {
			return found[1:], fmt.Errorf("read the dependencies of %s: %w", found[i], err)
		}
		for _, kind := range []string{"RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf", "PropagatesStopTo"} {
			// An older systemd lacks the last.
			names, _ := properties[kind].([]string)
			for _, name := range names {
				if status, _ := m.Status(ctx, grace.Unit(name)); status.Active() && !slices.Contains(found, status.Name) {
					found = append(found, status.Name)
				}
			}
		}
	}
	return found[1:], nil
}
