// Package deploy holds the files that go on a node.
package deploy

import (
	"embed"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/host"
)

// Files are written for programs in BinDir.
//
//go:embed systemd/*.service systemd/*.socket hooks.d/gracebridge.json stand-in.sh gracebridge-first-boot.service
var Files embed.FS

// RBAC lets every node list Nodes.
//
//go:embed rbac.yaml
var RBAC string

// RequestPolicy keeps those who may only patch Nodes from sending them requests.
//
//go:embed remote-control-policy.yaml
var RequestPolicy string

// OperatorRole passes RequestPolicy, and has the other rights that the plugin needs.
//
//go:embed operator-role.yaml
var OperatorRole string

// BinDir is where the packages put the programs.
const BinDir = "/usr/bin"

// DrainOrderDropIn is where DrainOrder goes, below a unit directory.
const DrainOrderDropIn = string(grace.DrainUnit) + ".d/10-order.conf"

// DrainFirstDropIns returns the drop-ins that make a shutdown run the drain before it
// stops any service. The keys are paths below a unit directory.
func DrainFirstDropIns() map[string][]byte {
	const name = "/10-gracebridge.conf"
	return map[string][]byte{
		"service.d" + name: bridge.UnitText("Written by gracebridge. At a shutdown, no service stops until the pods have.",
			bridge.Ordering(grace.Settings{Before: []grace.Unit{host.DrainFirstUnit}})...),
		string(host.DrainFirstUnit) + ".d" + name: bridge.UnitText(
			"Written by gracebridge. Hides service.d" + name + ", which would order this unit before itself."),
	}
}

// DrainOrder returns the drop-in that orders the drain unit after the runtime and the
// units in keepRunning, and before kubelet.
func DrainOrder(c config.Config) []byte {
	return bridge.UnitText("Written by gracebridge, from keepRunning, runtimeUnit and kubeletUnit.", bridge.Ordering(host.DrainOrder(c))...)
}
