//go:build e2e

package integration

import (
	"fmt"

	"gracebridge/integration/node"
	"gracebridge/integration/node/wire"
	"gracebridge/internal/config"
	"gracebridge/internal/testkit/fakecloud"
)

// listenTo has the node's daemon poll the agent's stand-in, which is idle.
func listenTo(n *node.Node, cloud config.Cloud, more string) {
	for name, content := range fakecloud.Idle() {
		setReply(n, name, content)
	}
	n.WriteFile(configFile, fmt.Sprintf("notices: %s\nnoticeEndpoint: http://%s\n%s", cloud, wire.CloudAddress, more))
	n.Run("systemctl restart gracebridge")
}

func setReply(n *node.Node, name, content string) { n.WriteFile(wire.CloudDir+"/"+name, content) }
