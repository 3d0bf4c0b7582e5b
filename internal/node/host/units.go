package host

import (
	"gracebridge/grace"
)

const (
	// DaemonUnit runs gracebridge serve.
	DaemonUnit grace.Unit = "gracebridge.service"
	// DrainFirstUnit runs the drain of a shutdown before any service stops.
	DrainFirstUnit grace.Unit = "gracebridge-drain-first.service"
	// DrainArmUnit starts the drain unit without waiting for the units that it is ordered after.
	DrainArmUnit grace.Unit = "gracebridge-drain-arm.service"
	// FirstBootUnit finishes the install of a machine image.
	FirstBootUnit grace.Unit = "gracebridge-first-boot.service"
	// SocketUnit holds the proxy's socket.
	SocketUnit grace.Unit = "gracebridge.socket"
	// BootTarget is what our services are enabled in, and so is ordered after them.
	BootTarget grace.Unit = "multi-user.target"
)
