// Package deploy holds the files that go on a node.
package deploy

import (
	"embed"
	"fmt"

	"gracebridge/grace"
	"gracebridge/internal/config"
)

// Files are written for programs in BinDir.
//
//go:embed systemd/*.service systemd/*.socket hooks.d/gracebridge.json stand-in.sh
var Files embed.FS

// BinDir is where the packages put the programs.
const BinDir = "/usr/bin"

// DrainOrderDropIn is where DrainOrder goes, below a unit directory.
const DrainOrderDropIn = string(grace.DrainUnit) + ".d/10-order.conf"

// DrainOrder renders the configuration's.
func DrainOrder(c config.Config) []byte {
	text := []byte("# Written by gracebridge, from keepRunning, runtimeUnit and kubeletUnit.\n[Unit]\n")
	order := c.DrainOrder()
	for _, unit := range order.After {
		text = fmt.Appendf(text, "After=%s\n", unit)
	}
	for _, unit := range order.Before {
		text = fmt.Appendf(text, "Before=%s\n", unit)
	}
	return text
}
