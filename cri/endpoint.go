package cri

import (
	"errors"
	"net"
	"os"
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

// Dead reports whether the socket exists and it is certain that nobody listens.
func (e Endpoint) Dead() bool {
	conn, err := net.DialTimeout("unix", string(e), time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
