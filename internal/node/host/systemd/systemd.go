// Package systemd asks the service manager questions and gives it orders.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
	"unicode"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"gracebridge/grace"
)

// Manager is a connection to systemd. It is made for one task and then closed,
// so that nothing has to notice when systemd executes itself again.
type Manager struct{ conn *sd.Conn }

// Connect uses systemd's private socket below root, which needs root but no bus
// daemon. The connection ends with ctx.
func Connect(ctx context.Context, root string) (*Manager, error) {
	socket := filepath.Join(root, "run/systemd/private")
	conn, err := sd.NewConnection(func() (*dbus.Conn, error) {
		conn, err := dbus.Dial("unix:path="+dbus.EscapeBusAddressValue(socket), dbus.WithContext(ctx))
		if err != nil {
			return nil, err
		}
		if err := conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Getuid()))}); err != nil {
			_ = conn.Close()
			return nil, err
		}
		return conn, nil
	})
	if err != nil {
		return nil, fmt.Errorf("connect to systemd: %w", err)
	}
	return &Manager{conn}, nil
}

// With gives a task a connection of its own, and a time limit.
func With(ctx context.Context, root string, timeout time.Duration, task func(context.Context, *Manager) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	manager, err := Connect(ctx, root)
	if err != nil {
		return err
	}
	defer manager.Close()
	return task(ctx, manager)
}

// Close ends the connection.
func (m *Manager) Close() { m.conn.Close() }

// Property reads a property of one of a unit's interfaces, such as Unit or Scope.
func Property[T any](ctx context.Context, m *Manager, unit grace.Unit, kind, name string) (T, error) {
	var value T
	found, err := m.conn.GetUnitTypePropertyContext(ctx, string(unit), kind, name)
	if err == nil {
		err = found.Value.Store(&value)
	}
	if err != nil {
		return value, fmt.Errorf("read %s of %s: %w", name, unit, err)
	}
	return value, nil
}

// Version returns the number with which systemd's version begins, as in "252.22-1~deb12u1" or "v255".
func (m *Manager) Version(context.Context) (version int, _ error) {
	text, err := m.conn.GetManagerProperty("Version")
	if err == nil {
		_, err = fmt.Sscanf(strings.TrimLeftFunc(text, func(r rune) bool { return !unicode.IsDigit(r) }), "%d", &version)
	}
	return version, err
}

// After lists the units that a unit starts after.
func (m *Manager) After(ctx context.Context, unit grace.Unit) ([]grace.Unit, error) {
	return Property[[]grace.Unit](ctx, m, unit, "Unit", "After")
}

// Enabled reports false only if it is certain that the unit will not start at the next boot.
func (m *Manager) Enabled(ctx context.Context, unit grace.Unit) bool {
	state, _ := Property[string](ctx, m, unit, "Unit", "UnitFileState")
	return state != "disabled" && state != "masked"
}

// NeedsReload reports whether a unit's files have changed since systemd read them.
func (m *Manager) NeedsReload(ctx context.Context, unit grace.Unit) (bool, error) {
	return Property[bool](ctx, m, unit, "Unit", "NeedDaemonReload")
}

// Restarts counts how often systemd has restarted a service that exited.
func (m *Manager) Restarts(ctx context.Context, unit grace.Unit) (uint32, error) {
	return Property[uint32](ctx, m, unit, "Service", "NRestarts")
}

// Status is the state of a unit.
type Status struct {
	// Name is the unit's own, where it was asked for by an alias.
	Name   grace.Unit
	Exists bool
	// State is systemd's ActiveState.
	State string
	// Job is the kind of job that is queued or running for it, such as "restart", or "".
	Job string
}

// Starting reports whether the unit has been told to start or restart, and has not yet.
func (s Status) Starting() bool { return s.Job == "start" || s.Job == "restart" }

// Active reports whether the unit has started and is not stopping.
func (s Status) Active() bool { return s.State == "active" || s.State == "reloading" }

// Stopped reports whether the unit exists and runs nothing.
func (s Status) Stopped() bool { return s.Exists && (s.State == "inactive" || s.State == "failed") }

// Live reports whether the unit exists and is starting, running or stopping.
func (s Status) Live() bool { return s.Exists && !s.Stopped() }

// Status reads the state of a unit, which need not exist.
func (m *Manager) Status(ctx context.Context, unit grace.Unit) (Status, error) {
	units, err := m.conn.ListUnitsByNamesContext(ctx, []string{string(unit)})
	if err != nil {
		return Status{}, fmt.Errorf("read the state of %s: %w", unit, err)
	}
	if len(units) == 0 {
		return Status{Name: unit}, nil
	}
	u := units[0]
	return Status{Name: grace.Unit(u.Name), Exists: u.LoadState != "not-found", State: u.ActiveState, Job: u.JobType}, nil
}

// ActiveUnits lists the running units whose names match a glob.
func (m *Manager) ActiveUnits(ctx context.Context, patterns ...string) (map[grace.Unit]bool, error) {
	units, err := m.conn.ListUnitsByPatternsContext(ctx, []string{"active"}, patterns)
	if err != nil {
		return nil, fmt.Errorf("list units: %w", err)
	}
	active := make(map[grace.Unit]bool, len(units))
	for _, unit := range units {
		active[grace.Unit(unit.Name)] = true
	}
	return active, nil
}

// Files lists the files that a service was loaded from, and takes variables from.
func (m *Manager) Files(ctx context.Context, unit grace.Unit) ([]string, error) {
	type environmentFile struct {
		Path     string
		Optional bool
	}
	fragment, fragmentErr := Property[string](ctx, m, unit, "Unit", "FragmentPath")
	paths, dropInsErr := Property[[]string](ctx, m, unit, "Unit", "DropInPaths")
	files, err := Property[[]environmentFile](ctx, m, unit, "Service", "EnvironmentFiles")
	paths = append(paths, fragment)
	for _, file := range files {
		paths = append(paths, file.Path)
	}
	return paths, errors.Join(fragmentErr, dropInsErr, err)
}

// StopCommandsBefore returns the ExecStop= lines of each running service that a shutdown stops before the unit.
func (m *Manager) StopCommandsBefore(ctx context.Context, unit grace.Unit) (map[grace.Unit]string, error) {
	type command struct {
		Path                           string
		Args                           []string
		MayFail                        bool
		Began, BeganMono, End, EndMono uint64
		PID                            uint32
		Code, Status                   int32
	}
	later, err := Property[[]grace.Unit](ctx, m, unit, "Unit", "Before")
	lines := map[grace.Unit]string{}
	for _, service := range later {
		if status, _ := m.Status(ctx, service); !strings.HasSuffix(string(service), ".service") || !status.Active() {
			continue
		}
		commands, readErr := Property[[]command](ctx, m, service, "Service", "ExecStop")
		for _, c := range commands {
			lines[service] += c.Path + " " + strings.Join(c.Args, " ") + "\n"
		}
		err = errors.Join(err, readErr)
	}
	return lines, err
}

// Reload has systemd read all unit files again, and waits until it has.
func (m *Manager) Reload(ctx context.Context) error {
	if err := m.conn.ReloadContext(ctx); err != nil {
		return fmt.Errorf("reload systemd: %w", err)
	}
	return nil
}
