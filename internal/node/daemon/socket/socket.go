// Package socket opens the proxy's listening socket. Whoever can connect to it
// controls the runtime, and so the node.
package socket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/gofrs/flock"

	"gracebridge/cri"
)

const ownerOnly = 0o600

// Activated returns the socket that systemd passed, or nil.
func Activated() (net.Listener, error) {
	listeners, err := activation.Listeners()
	if err != nil || len(listeners) == 0 {
		return nil, err
	}
	listener, ok := listeners[0].(*net.UnixListener)
	if !ok || len(listeners) > 1 || !filepath.IsAbs(listener.Addr().String()) {
		return nil, errors.New("socket activation: expected one Unix stream socket with a path")
	}
	return listener, nil
}

// Listen creates a socket that only its owner can use. It replaces a socket at
// that path only if nobody listens there.
func Listen(ctx context.Context, endpoint cri.Endpoint) (net.Listener, error) {
	path := string(endpoint)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	// Otherwise two daemons could both find it dead, and one remove the other's.
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	defer lock.Close()

	if info, err := os.Lstat(path); err == nil {
		switch {
		case info.Mode().Type() != fs.ModeSocket:
			return nil, fmt.Errorf("listen on %s: it exists and is not a socket", path)
		case !endpoint.Dead():
			return nil, fmt.Errorf("listen on %s: it is in use by another process", path)
		}
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}

	// Linux gives the file the descriptor's mode, so it is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		var chmodErr error
		err := conn.Control(func(fd uintptr) { chmodErr = syscall.Fchmod(int(fd), ownerOnly) })
		return errors.Join(err, chmodErr)
	}}
	return config.Listen(ctx, "unix", path)
}

// Restrict takes from a socket that someone else made any access that the
// runtime's socket does not give.
func Restrict(own, runtime cri.Endpoint) error {
	var ours, theirs syscall.Stat_t
	if err := syscall.Stat(string(own), &ours); err != nil {
		return fmt.Errorf("stat %s: %w", own, err)
	}
	allowed := fs.FileMode(ownerOnly)
	if syscall.Stat(string(runtime), &theirs) == nil && theirs.Gid == ours.Gid {
		allowed |= fs.FileMode(theirs.Mode).Perm()
	}
	if mode := fs.FileMode(ours.Mode).Perm(); mode&^allowed != 0 {
		return os.Chmod(string(own), mode&allowed)
	}
	return nil
}
