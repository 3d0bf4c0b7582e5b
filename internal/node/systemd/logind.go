package systemd

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/godbus/dbus/v5"
)

const (
	logindName    = "org.freedesktop.login1"
	logindManager = logindName + ".Manager"
)

// Logind is a connection to logind, over the system bus.
type Logind struct {
	conn *dbus.Conn
	// Signals tells that logind has restarted, or that a shutdown has begun or been
	// called off. It is closed when the bus goes. Any local user can send us a
	// signal, so one is only a reason to ask logind again.
	Signals chan *dbus.Signal
}

// ConnectLogind uses the bus below root. The connection ends with ctx.
func ConnectLogind(ctx context.Context, root string) (*Logind, error) {
	socket := filepath.Join(root, "run/dbus/system_bus_socket")
	conn, err := dbus.Connect("unix:path="+dbus.EscapeBusAddressValue(socket), dbus.WithContext(ctx))
	if err != nil {
		return nil, fmt.Errorf("connect to D-Bus: %w", err)
	}
	l := &Logind{conn: conn, Signals: make(chan *dbus.Signal, 16)}
	conn.Signal(l.Signals)
	for _, match := range [][]dbus.MatchOption{
		{dbus.WithMatchInterface(logindManager), dbus.WithMatchMember("PrepareForShutdown")},
		{dbus.WithMatchMember("NameOwnerChanged"), dbus.WithMatchArg(0, logindName)},
	} {
		if err := conn.AddMatchSignalContext(ctx, match...); err != nil {
			l.Close()
			return nil, fmt.Errorf("watch logind: %w", err)
		}
	}
	return l, nil
}

// Close ends the connection, but not an inhibitor.
func (l *Logind) Close() { _ = l.conn.Close() }

func (l *Logind) call(ctx context.Context, method string, result any, args ...any) error {
	// Asking must not start a logind that someone has stopped.
	if err := l.conn.Object(logindName, "/org/freedesktop/login1").CallWithContext(ctx, method, dbus.FlagNoAutoStart, args...).Store(result); err != nil {
		return fmt.Errorf("logind: %s: %w", method[strings.LastIndexByte(method, '.')+1:], err)
	}
	return nil
}

// Delay holds up shutdowns until the result is closed, or logind's allowance ends.
func (l *Logind) Delay(ctx context.Context, who, why string) (io.Closer, error) {
	var fd dbus.UnixFD
	if err := l.call(ctx, logindManager+".Inhibit", &fd, "shutdown", who, why, "delay"); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "inhibitor"), nil
}

// Delays reports whether root holds a delay on shutdowns under that name.
func (l *Logind) Delays(ctx context.Context, who string) (bool, error) {
	type inhibitor struct {
		What, Who, Why, Mode string
		UID, PID             uint32
	}
	var held []inhibitor
	err := l.call(ctx, logindManager+".ListInhibitors", &held)
	return slices.ContainsFunc(held, func(i inhibitor) bool {
		return i.Who == who && i.UID == 0 && i.Mode == "delay" && strings.Contains(i.What, "shutdown")
	}), err
}

// Preparing reports whether logind has begun a shutdown.
func (l *Logind) Preparing(ctx context.Context) (preparing bool, err error) {
	err = l.call(ctx, "org.freedesktop.DBus.Properties.Get", &preparing, logindManager, "PreparingForShutdown")
	return preparing, err
}

// StaysOff reports whether the shutdown that logind has begun is known to be a power-off or a
// halt. logind says so from systemd 251 on, unless it was the power button that asked.
func (l *Logind) StaysOff(ctx context.Context) bool {
	var scheduled struct {
		Kind string
		At   uint64
	}
	_ = l.call(ctx, "org.freedesktop.DBus.Properties.Get", &scheduled, logindManager, "ScheduledShutdown")
	return scheduled.Kind == "poweroff" || scheduled.Kind == "halt"
}
