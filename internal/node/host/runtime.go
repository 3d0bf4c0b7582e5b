// Package host finds out how a node is put together.
package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/grace"
)

// Dial is cri.Dial, but fails at once for a user who may not use the socket.
func Dial(endpoint cri.Endpoint) (*cri.Client, error) {
	if err := unix.Access(string(endpoint), unix.W_OK); errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%s: %w", endpoint, err)
	}
	return cri.Dial(endpoint)
}

// Ping finds out whether the runtime answers now.
func Ping(ctx context.Context, client *cri.Client) (*runtimeapi.VersionResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	version, err := client.Version(ctx, &runtimeapi.VersionRequest{})
	if err != nil {
		return nil, fmt.Errorf("the runtime does not answer: %w", err)
	}
	return version, nil
}

// PingAt is Ping on a connection of its own.
func PingAt(ctx context.Context, endpoint cri.Endpoint) error {
	client, err := Dial(endpoint)
	if err != nil {
		return err
	}
	defer client.Close()
	if _, err := Ping(ctx, client); err != nil {
		return fmt.Errorf("%s: %w", endpoint, err)
	}
	return nil
}

// UnitAt names the unit whose process listens on the socket.
func UnitAt(ctx context.Context, manager Systemd, endpoint cri.Endpoint) (grace.Unit, error) {
	pid, err := listenerPID(endpoint)
	if err != nil {
		return "", err
	}
	return manager.UnitOf(ctx, pid)
}

// RuntimeProcess returns the ID of the process that listens on the socket. It reports
// false only if it is certain that none does. A process that hangs still counts.
func RuntimeProcess(endpoint cri.Endpoint) (pid int, alive bool) {
	pid, err := listenerPID(endpoint)
	return pid, endpoint != "" && !errors.Is(err, unix.ECONNREFUSED) && !errors.Is(err, unix.ENOENT)
}

func listenerPID(endpoint cri.Endpoint) (int, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: string(endpoint)}); err != nil {
		return 0, fmt.Errorf("connect to %s: %w", endpoint, err)
	}
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, fmt.Errorf("ask who listens on %s: %w", endpoint, err)
	}
	return int(peer.Pid), nil
}
