package rollout

import (
	"errors"
	"sync/atomic"

	"gracebridge/internal/nodeapi"
)

// shutdownOrder says when the nodes of a cluster that is being shut down may leave their holds.
// Every node's clients stop before any node's servers, and the workers go off before the control plane.
type shutdownOrder struct {
	clientsStopped, workersOff atomic.Bool
	// failed keeps up every node that is still held, since the one that has failed may need their servers.
	failed atomic.Bool
}

// update is told if some nodes will never be asked.
func (o *shutdownOrder) update(nodes []Progress, v *view, abandoned bool) {
	o.failed.CompareAndSwap(false, abandoned)
	clientsStopped, workersOff := true, true
	for _, p := range nodes {
		node, found := v.nodes.Get(p.Node)
		if !found || p.Step.Last() {
			o.failed.CompareAndSwap(false, p.Step == Failed)
			continue
		}
		notBegun := p.Step == Waiting || p.Step == Requested
		// A node that has left its hold has no client left either.
		beforeHold := p.Step != Holding && node.request.HoldsAt(nodeapi.BeforeStorage)
		clientsStopped = clientsStopped && !notBegun && !beforeHold
		workersOff = workersOff && node.inControlPlane
	}
	o.clientsStopped.CompareAndSwap(false, clientsStopped)
	o.workersOff.Store(workersOff)
}

var errOtherFailed = errors.New("it stays up, because another node has not gone off")

// waitsFor says what the node must wait for, or returns "".
func (o *shutdownOrder) waitsFor(node *member) (string, error) {
	switch {
	case o.failed.Load():
		return "", errOtherFailed
	case !o.clientsStopped.Load():
		return "the other nodes' pods to stop", nil
	case node.inControlPlane && !o.workersOff.Load():
		return "the workers to go off", nil
	default:
		return "", nil
	}
}
