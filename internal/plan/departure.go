package plan

import (
	"fmt"

	"gracebridge/internal/config"
)

// Departure says how surely a node is leaving, and so what a hand-over may risk. An eviction
// deletes a pod for good, where a stock node would start it again after a short power cycle.
// Each value lifts more of the rules than the one before.
type Departure int

// The departures.
const (
	// Unplanned is a power-off that nobody has announced.
	Unplanned Departure = iota
	// Expected also moves pods if the node may not look for another Node.
	Expected
	// Planned keeps only the rules on data, as kubectl drain does.
	Planned
	// Discarding also gives up the data in emptyDir volumes.
	Discarding
	// Final is the departure of a machine that will not come back.
	Final
)

// DepartureAtShutdown returns the departure of a shutdown that no notice or operator has announced.
func DepartureAtShutdown(handOver config.HandOver) Departure {
	if handOver == config.Always {
		return Expected
	}
	return Unplanned
}

// Peer is what is known of another Node that could take a pod. It is empty if nobody has looked.
type Peer string

// The results of looking.
const (
	PeerFound Peer = "found"
	NoPeer    Peer = "none"
	// PeersHidden means that the node may not list Nodes.
	PeersHidden Peer = "hidden"
)

// GrantListing is the command that lets every node list Nodes.
const GrantListing = "gracebridge rbac | kubectl apply -f -"

// Reason says why a pod takes its route.
type Reason struct {
	Why string
	// Remedy is a sentence on how to let the pod move, if there is a way.
	Remedy string
}

const (
	labelRemedy = "give the pod the label " + RouteLabel + "=move."
	// DataRemedy is the one for a pod that stays because of its local data.
	DataRemedy = "If a volume's data may be lost, name the volume in the pod's annotation " + DisposableVolumesAnnotation + ", or " + labelRemedy
)

// NeedsPeer reports whether pods move only if another Node could take them.
func (d Departure) NeedsPeer() bool { return d < Planned }

// Strands says why a pod stays for want of another Node. It returns the zero value if the pod need not.
func (d Departure) Strands(peer Peer) Reason {
	switch {
	case peer == NoPeer && d.NeedsPeer():
		return Reason{"no other Node could take it", "A pod moves only if another Node is ready, is not cordoned, and fits its selector, affinity and tolerations."}
	case peer == PeersHidden && d == Unplanned:
		return Reason{"the node may not list Nodes", "To let the node look for another Node, run '" + GrantListing + "'."}
	default:
		return Reason{}
	}
}

// SafeFrom returns the first departure at which the pod's data and its siblings no longer keep it on its node.
func (f Facts) SafeFrom() (d Departure) {
	for d.risk(f).Why != "" {
		d++
	}
	return d
}

// risk says what could be lost if the pod moved. It returns the zero value if nothing could.
func (d Departure) risk(pod Facts) Reason {
	switch {
	// A pod that cannot restart loses as much by staying.
	case labelledToMove(pod.Labels) || pod.NeverRestarts:
		return Reason{}
	case len(pod.HostPaths) > 0 && d < Final:
		return Reason{fmt.Sprintf("it can write to its hostPath volume %s", pod.HostPaths[0]), DataRemedy}
	case len(pod.Scratch) > 0 && d < Discarding:
		return Reason{fmt.Sprintf("an eviction would delete the data in its volume %s", pod.Scratch[0]), DataRemedy}
	case pod.HasSibling && d < Planned:
		return Reason{"another pod of its StatefulSet is on this node", "Spread a StatefulSet over several nodes. If its pods can start one at a time, " + labelRemedy}
	default:
		return Reason{}
	}
}
