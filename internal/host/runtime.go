// Package host finds out how a node is put together.
package host

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/systemd"
)

// RuntimeEndpoint is the configured one, or else the one at a usual path.
func RuntimeEndpoint(c config.Config, paths config.Paths) (cri.Endpoint, error) {
	if c.ContainerRuntimeEndpoint != "" {
		return cri.Endpoint(c.ContainerRuntimeEndpoint), nil
	}
	endpoint, err := cri.Discover(paths.Root, cri.Endpoint(c.Listen))
	if err != nil {
		return "", fmt.Errorf("%w; name one with --runtime-endpoint or containerRuntimeEndpoint", err)
	}
	return endpoint, nil
}

// UnitAt names the unit whose process listens on the socket.
func UnitAt(ctx context.Context, manager *systemd.Manager, endpoint cri.Endpoint) (grace.Unit, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: string(endpoint)}); err != nil {
		return "", fmt.Errorf("connect to %s: %w", endpoint, err)
	}
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return "", fmt.Errorf("ask who listens on %s: %w", endpoint, err)
	}
	return manager.UnitOf(ctx, int(peer.Pid))
}
