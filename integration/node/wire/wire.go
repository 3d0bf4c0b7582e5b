// Package wire is the protocol between a scenario and the agent on its node.
// Each stream on the serial line begins with a Request, in JSON.
package wire

import (
	"io"
	"time"
)

// Ready is the byte that the agent sends before it takes streams.
const Ready = '!'

// Request asks for a script to be run, or for the stream to be connected to a socket. An empty one only asks for the time.
type Request struct {
	Script string
	Stdin  []byte

	// Socket is the path of a Unix socket, or a TCP address.
	Socket string
}

// Result answers a Request that names no Socket.
type Result struct {
	Stdout, Stderr string
	Status         int
	Now            time.Time
}

// ForwardedAddress is on the node. The agent opens a stream, with no Request,
// for each connection to it.
const ForwardedAddress = "127.0.0.1:16443"

// Join copies both ways until either side ends, and closes both.
func Join(a, b io.ReadWriteCloser) {
	go func() {
		_, _ = io.Copy(a, b)
		_ = a.Close()
	}()
	_, _ = io.Copy(b, a)
	_ = b.Close()
}

// The agent stands in for a cloud's metadata service, at this address and with the files of this directory.
const (
	CloudAddress = "127.0.0.1:8169"
	CloudDir     = "/run/cloud"
)
