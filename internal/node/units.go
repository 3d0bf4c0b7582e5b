package node

import (
	"gracebridge/grace"
)

const (
	// DaemonUnit runs gracebridge serve.
	DaemonUnit grace.Unit = "gracebridge.service"
	// SocketUnit holds the proxy's socket.
	SocketUnit grace.Unit = "gracebridge.socket"
	// BootTarget is what our services are enabled in, and so is ordered after them.
	BootTarget grace.Unit = "multi-user.target"
)
