package systemd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"
)

const (
	logindName    = "org.freedesktop.login1"
	logindManager = logindName + ".Manager"
	// withMetadata is the signal that names the kind of a shutdown, from systemd 255 on.
	withMetadata = "PrepareForShutdownWithMetadata"
)

// Logind is a connection to logind, over the system bus.
type Logind struct {
	conn    *dbus.Conn
	signals chan *dbus.Signal
	// announced is the kind of the shutdown that logind's last signal said had begun, or "".
	announced string
}

// ConnectLogind uses the bus below root. The connection ends with ctx.
func ConnectLogind(ctx context.Context, root string) (*Logind, error) {
	socket := filepath.Join(root, "run/dbus/system_bus_socket")
	conn, err := dbus.Connect("unix:path="+dbus.EscapeBusAddressValue(socket), dbus.WithContext(ctx))
	if err != nil {
		return nil, fmt.Errorf("connect to D-Bus: %w", err)
	}
	l := &Logind{conn: conn, signals: make(chan *dbus.Signal, 16)}
	conn.Signal(l.signals)
	for _, match := range [][]dbus.MatchOption{
		{dbus.WithMatchInterface(logindManager), dbus.WithMatchMember("PrepareForShutdown")},
		{dbus.WithMatchInterface(logindManager), dbus.WithMatchMember(withMetadata)},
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

// Wait returns when logind has restarted, a shutdown has begun or been called off, or timeout
// fires. Any local user can send us a signal, so that is only a reason to ask logind again.
func (l *Logind) Wait(ctx context.Context, timeout <-chan time.Time) error {
	select {
	case signal, open := <-l.signals:
		if !open {
			return errors.New("the connection to D-Bus ended")
		}
		l.note(ctx, signal)
	case <-timeout:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// note remembers the kind of shutdown that a signal names, if it was logind that sent it.
func (l *Logind) note(ctx context.Context, signal *dbus.Signal) {
	var (
		begun    bool
		metadata map[string]dbus.Variant
		owner    string
	)
	if signal.Name != logindManager+"."+withMetadata || dbus.Store(signal.Body, &begun, &metadata) != nil {
		return
	}
	err := l.conn.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.GetNameOwner", 0, logindName).Store(&owner)
	if err != nil || owner != signal.Sender {
		return
	}
	l.announced = ""
	if begun {
		l.announced, _ = metadata["type"].Value().(string)
	}
}

func (l *Logind) call(ctx context.Context, method string, result any, args ...any) error {
	manager := l.conn.Object(logindName, "/org/freedesktop/login1")
	// Asking must not start a logind that someone has stopped.
	if err := manager.CallWithContext(ctx, method, dbus.FlagNoAutoStart, args...).Store(result); err != nil {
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
	_, held, err := l.Delayer(ctx, who)
	return held, err
}

// Delayer is Delays, and also returns the process that holds the delay.
func (l *Logind) Delayer(ctx context.Context, who string) (pid int, held bool, _ error) {
	var inhibitors []struct {
		What, Who, Why, Mode string
		UID, PID             uint32
	}
	err := l.call(ctx, logindManager+".ListInhibitors", &inhibitors)
	for _, i := range inhibitors {
		delaysShutdown := i.Mode == "delay" && strings.Contains(i.What, "shutdown")
		if delaysShutdown && i.Who == who && i.UID == 0 {
			return int(i.PID), true, nil
		}
	}
	return 0, false, err
}

// Preparing reports whether logind has begun a shutdown.
func (l *Logind) Preparing(ctx context.Context) (preparing bool, err error) {
	err = l.call(ctx, "org.freedesktop.DBus.Properties.Get", &preparing, logindManager, "PreparingForShutdown")
	return preparing, err
}

// StaysOff reports whether the shutdown that logind has begun is known to be a power-off or a halt.
// From systemd 251 to 254 logind says so only in a property, and not if the power button asked.
func (l *Logind) StaysOff(ctx context.Context) bool {
	// The signal came before the reply that said a shutdown had begun, and may not have been read.
	for range len(l.signals) {
		l.note(ctx, <-l.signals)
	}
	scheduled := struct {
		Kind string
		At   uint64
	}{Kind: l.announced}
	if scheduled.Kind == "" {
		_ = l.call(ctx, "org.freedesktop.DBus.Properties.Get", &scheduled, logindManager, "ScheduledShutdown")
	}
	return scheduled.Kind == "poweroff" || scheduled.Kind == "halt"
}
