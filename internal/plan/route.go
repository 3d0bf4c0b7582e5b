package plan

import (
	"cmp"
	"slices"

	"gracebridge/internal/config"
)

// RouteLabel is the pod label that overrides a route. Its value is "stay" or "move".
const RouteLabel = "gracebridge.io/hand-over"

func labelledToMove(labels map[string]string) bool { return labels[RouteLabel] == "move" }

// Route is what becomes of a pod in the cluster when the node hands its pods over.
type Route string

// The routes.
const (
	// Stays is stopped through the runtime, and starts again on this node.
	Stays Route = "stays"
	// Moves is evicted, so that its controller replaces it while it is still stopping.
	Moves Route = "moves"
	// MovesOnceStopped is stopped first and deleted afterwards. A Job would otherwise
	// start a second pod while the first is still writing its checkpoint.
	MovesOnceStopped Route = "movesOnceStopped"
	// Ends cannot restart, so it is stopped and then reported as finished.
	Ends Route = "ends"
	// Terminating had been deleted already, so its object is removed once it has stopped.
	Terminating Route = "terminating"
)

// Moves reports whether the drain takes the pod off the node.
func (r Route) Moves() bool { return r == Moves || r == MovesOnceStopped }

// WithoutHandOver returns the route at a drain that moves no pods, such as a reboot's.
func (r Route) WithoutHandOver(neverRestarts bool) Route {
	switch {
	case !r.Moves():
		return r
	case neverRestarts:
		return Ends
	default:
		return Stays
	}
}

const jobKind config.Kind = "Job.batch"

// replacesItsPods lists the kinds that are known to put a new pod on another node.
var replacesItsPods = []config.Kind{
	"ReplicaSet.apps", "ReplicationController", "StatefulSet.apps", jobKind,
	"VirtualMachineInstance.kubevirt.io", "Cluster.postgresql.cnpg.io", "StrimziPodSet.core.strimzi.io",
}

// Route returns a pod's route at a hand-over, and the reason unless it simply moves.
func (p Planner) Route(pod Pod, departure Departure) (Route, Reason) {
	stays := p.whyItStays(pod, departure)
	switch {
	case pod.Static:
		return Stays, Reason{Why: "static pod"}
	case pod.Deletion != nil:
		return Terminating, Reason{Why: "already deleted"}
	// An operator answers an eviction, as KubeVirt does with a migration. A Job only counts it as a failure.
	case pod.NeverRestarts && (stays.Why != "" || pod.Controller == jobKind && !labelledToMove(pod.Labels)):
		return Ends, Reason{Why: "restartPolicy Never"}
	case stays.Why != "":
		return Stays, stays
	case pod.RestartsOnFailure:
		return MovesOnceStopped, Reason{Why: "restartPolicy OnFailure"}
	default:
		return Moves, Reason{}
	}
}

// whyItStays returns the zero value if nothing keeps the pod on its node.
func (p Planner) whyItStays(pod Pod, departure Departure) Reason {
	known := slices.Contains(replacesItsPods, pod.Controller) ||
		slices.ContainsFunc(p.handOverKinds, func(kind config.Kind) bool { return kind.Matches(pod.Controller) })
	forced := labelledToMove(pod.Labels)
	switch {
	case pod.DaemonSet:
		return Reason{Why: "DaemonSet"}
	case pod.Guessed:
		return Reason{Why: "its controller is not known"}
	case pod.Controller == "":
		return Reason{Why: "no controller"}
	case pod.BesideOnlyAPIServer:
		return Reason{Why: "the only API server is on this node"}
	case pod.Labels[RouteLabel] == "stay":
		return Reason{"its label says so", "To let a pod move, take its label " + RouteLabel + "=stay off."}
	case !known && !forced:
		return Reason{pod.Controller.Name() + " is not in handOverKinds", "If its controller replaces a pod that is evicted, add the kind to handOverKinds, or " + labelRemedy}
	case pod.Pinned != "" && !forced:
		return Reason{pod.Pinned, "If a replacement could run on another node after all, " + labelRemedy}
	default:
		return cmp.Or(departure.risk(pod.Facts), departure.Strands(pod.Peer))
	}
}
