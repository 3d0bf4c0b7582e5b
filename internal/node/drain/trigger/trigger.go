// Package trigger turns what happens on a node into a request for a drain: a
// shutdown, logind's notice of one, a cloud's notice, or an operator's command.
package trigger

import (
	"github.com/sirupsen/logrus"

	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/worker"
)

// Node is the node that this process runs on. Its worker serves the requests.
type Node struct{ worker.Worker }

// NewNode does not touch the node.
func NewNode(c config.Config, paths config.Paths, log logrus.FieldLogger) Node {
	return Node{worker.New(c, paths, log)}
}
