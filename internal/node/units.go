package node

import (
	"gracebridge/grace"
)

const (
	// DaemonUnit runs gracebridge serve.
	DaemonUnit grace.Unit = "gracebridge.service"
	// DrainFirstUnit runs the drain of a shutdown before any service stops.
	DrainFirstUnit grace.Unit = "gracebridge-drain-first.service"
	// SocketUnit holds the proxy's socket.
	SocketUnit grace.Unit = "gracebridge.socket"
	// BootTarget is what our services are enabled in, and so is ordered after them.
	BootTarget grace.Unit = "multi-user.target"
)
