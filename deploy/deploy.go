// Package deploy holds the files that go on a node.
package deploy

import (
	"embed"

	"gracebridge/grace"
	"gracebridge/internal/bridge"
	"gracebridge/internal/config"
	"gracebridge/internal/node"
)

// Files are written for programs in BinDir.
//
//go:embed systemd/*.service systemd/*.socket hooks.d/gracebridge.json stand-in.sh
var Files embed.FS

// BinDir is where the packages put the programs.
const BinDir = "/usr/bin"

// DrainOrderDropIn is where DrainOrder goes, below a unit directory.
const DrainOrderDropIn = string(grace.DrainUnit) + ".d/10-order.conf"

// DrainOrder returns the drop-in that orders the drain unit after the runtime and the
// units in keepRunning, and before kubelet.
func DrainOrder(c config.Config) []byte {
	return bridge.UnitText("Written by gracebridge, from keepRunning, runtimeUnit and kubeletUnit.", bridge.Ordering(node.DrainOrder(c))...)
}
