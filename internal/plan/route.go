package plan

import (
	"iter"
	"slices"

	"gracebridge/internal/config"
)

// RouteLabel is the pod label that overrides a route. Its value is "stay" or "move".
const RouteLabel = "gracebridge.io/hand-over"

func labelledToMove(labels map[string]string) bool { return labels[RouteLabel] == "move" }

// Route is what becomes of a pod in the cluster when its node is drained.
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

// JobKind is the controller of a Job's pods.
const JobKind config.Kind = "Job.batch"

// replacesItsPods lists the kinds that are known to put a new pod on another node.
var replacesItsPods = []config.Kind{
	"ReplicaSet.apps", "ReplicationController", statefulSetKind, JobKind,
	"VirtualMachineInstance.kubevirt.io", "Cluster.postgresql.cnpg.io", "StrimziPodSet.core.strimzi.io",
}

// Route is the one place that says whether a pod may move. Its neighbours are all the pods of its node.
func (p Planner) Route(pod Pod, neighbours iter.Seq[Pod], departure Departure) (Route, Reason) {
	switch {
	case pod.Static:
		return Stays, Reason{Cause: Static}
	case pod.Deletion != nil:
		return Terminating, Reason{Cause: Deleted}
	}
	obstacle := p.obstacle(pod, neighbours, departure)
	// An operator answers an eviction, as KubeVirt does with a migration. A Job only counts it as a failure.
	isJob := pod.Controller == JobKind && !labelledToMove(pod.Labels)
	switch {
	case pod.NeverRestarts && (obstacle.Cause != "" || isJob):
		return Ends, Reason{Cause: NeverRestarts}
	case obstacle.Cause != "":
		return Stays, obstacle
	case pod.RestartsOnFailure:
		return MovesOnceStopped, Reason{Cause: RestartsOnFailure}
	default:
		return Moves, Reason{}
	}
}

// obstacle returns the first rule that keeps the pod on its node, or the zero value.
func (p Planner) obstacle(pod Pod, neighbours iter.Seq[Pod], departure Departure) Reason {
	forced := labelledToMove(pod.Labels)
	// A pod that cannot restart loses as much by staying.
	keepsData := !forced && !pod.NeverRestarts && departure != Final
	switch {
	case pod.DaemonSet:
		return Reason{Cause: DaemonSet}
	case pod.Guessed:
		return Reason{Cause: UnknownPod}
	case pod.Controller == "":
		return Reason{Cause: NoController}
	case pod.BesideOnlyAPIServer:
		return Reason{Cause: OnlyAPIServer}
	case pod.Labels[RouteLabel] == "stay":
		return Reason{Cause: LabelledToStay}
	case !forced && !slices.Contains(replacesItsPods, pod.Controller) && !p.listsKind(pod.Controller):
		return Reason{UnknownKind, pod.Controller.Name()}
	case !forced && pod.Pin != "":
		return Reason{Pinned, string(pod.Pin)}
	case departure == InPlace && p.handOver == config.Never:
		return Reason{NoHandOver, "handOver is never"}
	case departure == InPlace:
		return Reason{NoHandOver, "a reboot moves no pods"}
	case keepsData && len(pod.HostPaths) > 0:
		return Reason{HostPathData, pod.HostPaths[0]}
	case keepsData && len(pod.Scratch) > 0 && departure != Discarding:
		return Reason{EmptyDirData, pod.Scratch[0]}
	case keepsData && departure.NeedsPeer() && hasSibling(pod, neighbours):
		return Reason{Cause: Sibling}
	case pod.Peer == NoPeer && departure.NeedsPeer():
		return Reason{Cause: NowhereToGo}
	case pod.Peer == PeersHidden && departure == Unplanned:
		return Reason{Cause: MayNotListNodes}
	default:
		return Reason{}
	}
}

func (p Planner) listsKind(controller config.Kind) bool {
	return slices.ContainsFunc(p.handOverKinds, func(kind config.Kind) bool { return kind.Matches(controller) })
}
