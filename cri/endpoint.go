package cri

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// Endpoint is the absolute path of a Unix socket.
type Endpoint string

// URL is the endpoint as kubelet writes it.
func (e Endpoint) URL() string { return "unix://" + string(e) }

// Is reports whether both lead to one socket, by whatever links.
func (e Endpoint) Is(other Endpoint) bool {
	a, errA := os.Stat(string(e))
	b, errB := os.Stat(string(other))
	return e == other || errA == nil && errB == nil && os.SameFile(a, b)
}

// Discover looks for the one runtime at the usual sockets below root, passing
// over the caller's own.
func Discover(root string, own Endpoint) (Endpoint, error) {
	var usual, found []Endpoint
	for _, path := range []string{
		"run/containerd/containerd.sock",
		"run/crio/crio.sock",
		"run/k3s/containerd/containerd.sock",
		"run/k0s/containerd.sock",
	} {
		e := Endpoint(filepath.Join(root, path))
		usual = append(usual, e)
		info, err := os.Stat(string(e))
		if errors.Is(err, os.ErrPermission) {
			return "", err
		}
		if err == nil && info.Mode().Type() == os.ModeSocket && !e.Is(own) && !slices.ContainsFunc(found, e.Is) {
			found = append(found, e)
		}
	}
	// A runtime that was replaced may have left its socket behind.
	if live := slices.DeleteFunc(slices.Clone(found), Endpoint.Dead); len(live) > 0 {
		found = live
	}
	switch len(found) {
	case 0:
		return "", fmt.Errorf("no container runtime found at %v", usual)
	case 1:
		return found[0], nil
	default:
		return "", fmt.Errorf("several container runtimes found: %v", found)
	}
}

// Dead reports whether the socket exists and it is certain that nobody listens.
func (e Endpoint) Dead() bool {
	conn, err := net.DialTimeout("unix", string(e), time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
