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

// DrainOrder is the part of the drain unit's order that the configuration decides.
func DrainOrder(c config.Config) []byte {
	text := []byte("# Written by gracebridge, from keepRunning, runtimeUnit and kubeletUnit.\n[Unit]\n")
	for _, unit := range c.KeepRunning {
		text = fmt.Appendf(text, "After=%s\n", unit)
	}
	if c.RuntimeUnit != "" {
		text = fmt.Appendf(text, "After=%s\n", c.RuntimeUnit)
	}
	if c.KubeletUnit != c.RuntimeUnit {
		text = fmt.Appendf(text, "Before=%s\n", c.KubeletUnit)
	}
	return text
}
