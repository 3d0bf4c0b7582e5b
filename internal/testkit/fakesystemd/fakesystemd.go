// Package fakesystemd is a stand-in for the service manager, for unit tests. It keeps
// the states of units in memory, and runs nothing.
package fakesystemd

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"gracebridge/grace"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/host"
	"gracebridge/internal/node/host/systemd"
)

// Manager has the methods of a connection to systemd. Its fields may be set between calls.
type Manager struct {
	// StopCommands has the ExecStop= lines of the services that stop before kubelet.
	StopCommands map[grace.Unit]string
	// Units has the ActiveState of each unit that exists.
	Units map[grace.Unit]string
	// Processes has the unit of each process, by its ID, where that is not the usual one.
	Processes map[int]grace.Unit
	// Upholds is a unit that a target upholds.
	Upholds grace.Unit
	// Dependents stop along with any unit.
	Dependents []grace.Unit
	// Release is its version.
	Release int
	// Going is the shutdown that is queued, if any.
	Going systemd.Shutdown
	// Booted and KubeletStarted are on the monotonic clock.
	Booted, KubeletStarted time.Duration
	// Fail is called with each order, such as "start kubelet.service", and may refuse it.
	Fail func(order string) error
	// Orders are those that were carried out.
	Orders []string
	// Crashing is a unit that systemd keeps having to restart.
	Crashing func(grace.Unit) bool

	mu sync.Mutex
}

// New returns a manager on which kubelet and containerd are running.
func New() *Manager {
	return &Manager{Release: 252, Units: map[grace.Unit]string{grace.KubeletUnit: "active", grace.Containerd.Unit(): "active"}}
}

// Refuse makes every one of these orders fail.
func (m *Manager) Refuse(orders ...string) {
	m.Fail = func(order string) error {
		if slices.Contains(orders, order) {
			return errors.New(order + ": refused")
		}
		return nil
	}
}

func (m *Manager) order(ctx context.Context, verb string, unit grace.Unit, state string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	order := verb + " " + string(unit)
	if m.Fail != nil {
		if err := m.Fail(order); err != nil {
			return err
		}
	}
	if ctx.Err() == nil {
		m.Orders, m.Units[unit] = append(m.Orders, order), state
	}
	return ctx.Err()
}

// Start marks the unit as active.
func (m *Manager) Start(ctx context.Context, unit grace.Unit) error {
	return m.order(ctx, "start", unit, "active")
}

// Restart marks the unit as active.
func (m *Manager) Restart(ctx context.Context, unit grace.Unit) error {
	return m.order(ctx, "restart", unit, "active")
}

// Stop marks the unit as inactive. During a shutdown it fails, where systemd would wait for the drain.
func (m *Manager) Stop(ctx context.Context, unit grace.Unit) error {
	if m.Going.Queued() {
		return errors.New("the job waits for the drain unit")
	}
	return m.StopNow(ctx, unit)
}

// StopNow marks the unit as inactive.
func (m *Manager) StopNow(ctx context.Context, unit grace.Unit) error {
	return m.order(ctx, "stop", unit, "inactive")
}

// Version returns Release.
func (m *Manager) Version(context.Context) (int, error) { return m.Release, nil }

// ShutDown queues a shutdown.
func (m *Manager) ShutDown(ctx context.Context, target grace.Unit) error {
	err := m.Start(ctx, target)
	if err == nil {
		m.Going = systemd.Shutdown{Job: 1, PowerOff: target == "poweroff.target"}
	}
	return err
}

// StartNow is Start.
func (m *Manager) StartNow(ctx context.Context, unit grace.Unit) error { return m.Start(ctx, unit) }

// ForcedAfter returns systemd's default.
func (*Manager) ForcedAfter(context.Context) time.Duration { return systemd.DefaultForcedAfter }

// Spawn marks the unit as active, and does not run the command.
func (m *Manager) Spawn(ctx context.Context, unit grace.Unit, _ string, _ []string) error {
	return m.order(ctx, "spawn", unit, "active")
}

// Reload is recorded as the order "reload systemd".
func (m *Manager) Reload(ctx context.Context) error { return m.order(ctx, "reload", "systemd", "") }

// Status reads Units.
func (m *Manager) Status(_ context.Context, unit grace.Unit) (systemd.Status, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return systemd.Status{Name: unit, Exists: m.Units[unit] != "", State: cmp.Or(m.Units[unit], "inactive")}, nil
}

// Restarts is high for a unit that is Crashing, and otherwise zero.
func (m *Manager) Restarts(_ context.Context, unit grace.Unit) (uint32, error) {
	if m.Crashing != nil && m.Crashing(unit) {
		return 10, nil
	}
	return 0, nil
}

// UnitOf puts the test's own process, which serves the stand-in runtime, in
// containerd's unit, and any other in kubelet's.
func (m *Manager) UnitOf(_ context.Context, pid int) (grace.Unit, error) {
	if unit, known := m.Processes[pid]; known {
		return unit, nil
	}
	if pid == os.Getpid() {
		return grace.Containerd.Unit(), nil
	}
	return grace.KubeletUnit, nil
}

// Shutdown returns Going.
func (m *Manager) Shutdown(context.Context) (systemd.Shutdown, error) { return m.Going, nil }

// BootedAt returns Booted.
func (m *Manager) BootedAt(context.Context) (time.Duration, error) { return m.Booted, nil }

// StartedAt returns KubeletStarted.
func (m *Manager) StartedAt(context.Context, grace.Unit) (time.Duration, error) {
	return m.KubeletStarted, nil
}

// States finds no scope.
func (*Manager) States(context.Context, []bridge.Target) (map[grace.Unit]bridge.State, error) {
	return nil, nil
}

// After orders kubelet and the unit that drains first after the drain unit, and nothing else.
func (*Manager) After(_ context.Context, unit grace.Unit) ([]grace.Unit, error) {
	if unit == grace.KubeletUnit || unit == host.DrainFirstUnit {
		return []grace.Unit{grace.DrainUnit}, nil
	}
	return nil, nil
}

// Files returns the path that an administrator's unit file would have.
func (*Manager) Files(_ context.Context, unit grace.Unit) ([]string, error) {
	return []string{"/etc/systemd/system/" + string(unit)}, nil
}

// NeedsReload is always false.
func (*Manager) NeedsReload(context.Context, grace.Unit) (bool, error) { return false, nil }

// Close does nothing.
func (*Manager) Close() {}

// Enabled reports true for every unit.
func (*Manager) Enabled(context.Context, grace.Unit) bool { return true }

// Upheld reads Upholds.
func (m *Manager) Upheld(_ context.Context, unit grace.Unit) bool { return unit == m.Upholds }

// HoldBack marks the holder as starting.
func (m *Manager) HoldBack(ctx context.Context, _, holder grace.Unit, _ string, _ []string) error {
	return m.order(ctx, "spawn", holder, "activating")
}

// OrderLacking finds nothing lacking.
func (*Manager) OrderLacking(context.Context, grace.Unit, grace.Settings) ([]string, error) {
	return nil, nil
}

// StartedAtShutdown finds no unit.
func (*Manager) StartedAtShutdown(context.Context) ([]grace.Unit, error) { return nil, nil }

// StoppedWith returns Dependents.
func (m *Manager) StoppedWith(context.Context, grace.Unit) ([]grace.Unit, error) {
	return m.Dependents, nil
}

// StopCommandsBefore returns StopCommands.
func (m *Manager) StopCommandsBefore(context.Context, grace.Unit) (map[grace.Unit]string, error) {
	return m.StopCommands, nil
}
