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

// The kinds of controller that have rules of their own.
const (
	JobKind         config.Kind = "Job.batch"
	statefulSetKind config.Kind = "StatefulSet.apps"
)

// runsServices lists the kinds that keep a pod running for good, and put its replacement on another node.
var runsServices = []config.Kind{
	"ReplicaSet.apps", "ReplicationController", statefulSetKind,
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
	if obstacle.Cause == "" {
		obstacle = p.sharedClaim(pod, neighbours, departure)
	}
	// An operator answers an eviction, as KubeVirt does with a migration. A Job only counts it as a failure.
	isJob := pod.Controller == JobKind || pod.RunsToCompletion() && !p.listsKind(pod.Controller)
	mayBeEvicted := obstacle.Cause == "" && (!isJob || labelledToMove(pod.Labels))
	switch {
	case pod.NeverRestarts && !mayBeEvicted:
		return Ends, Reason{Cause: NeverRestarts}
	case obstacle.Cause != "":
		return Stays, obstacle
	case pod.RestartsOnFailure && pod.RunsToCompletion():
		return MovesOnceStopped, Reason{Cause: RestartsOnFailure}
	default:
		return Moves, Reason{}
	}
}

// obstacle returns the first rule that keeps the pod on its node, or the zero value.
func (p Planner) obstacle(pod Pod, neighbours iter.Seq[Pod], departure Departure) Reason {
	forced, planned := labelledToMove(pod.Labels), departure.IsPlanned()
	knownKind := pod.Controller == JobKind || slices.Contains(runsServices, pod.Controller) || p.listsKind(pod.Controller)
	// Operators lift a budget only when a pod has really gone, even if its replacement can only wait for this node.
	evictedToWait := planned && pod.WaitsForNode()
	// A pod that cannot restart loses as much by staying.
	guardsData := !forced && !pod.NeverRestarts && departure != Final
	switch {
	case pod.DaemonSet:
		return Reason{Cause: DaemonSet}
	case pod.Guessed:
		return Reason{Cause: UnknownPod}
	case pod.Controller == "":
		return Reason{Cause: NoController}
	// A node that cannot see another may be the whole cluster.
	case pod.BesideOnlyAPIServer && (!planned || pod.OtherNode == PeersHidden):
		return Reason{Cause: OnlyAPIServer}
	case pod.Labels[RouteLabel] == "stay":
		return Reason{Cause: LabelledToStay}
	case !knownKind && !forced && !planned:
		return Reason{UnknownKind, pod.Controller.Name()}
	case pod.Pin != "" && !forced && !evictedToWait:
		return Reason{Pinned, string(pod.Pin)}
	case departure == InPlace && p.handOver == config.Never:
		return Reason{Cause: HandOverIsOff}
	case departure == InPlace:
		return Reason{Cause: RebootsInPlace}
	case guardsData && len(pod.HostPaths) > 0 && !evictedToWait:
		return Reason{HostPathData, pod.HostPaths[0]}
	case guardsData && len(pod.Scratch) > 0 && departure != Discarding:
		return Reason{EmptyDirData, pod.Scratch[0]}
	case guardsData && departure.NeedsPeer() && hasSibling(pod, neighbours):
		return Reason{Cause: Sibling}
	case pod.OtherNode == NoPeer && planned:
		return Reason{Cause: LoneNode}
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

// WaitsForNode reports whether a replacement could run only on this node, and only once its cordon is lifted.
func (p Pod) WaitsForNode() bool {
	return (p.Pin == SelectsNode || p.Pin == LocalVolume) && !labelledToMove(p.Labels)
}

// hasSibling reports whether another pod of the pod's StatefulSet is on its node. An ordered
// set creates its pods one at a time, and the first may not become ready without the second.
func hasSibling(pod Pod, neighbours iter.Seq[Pod]) bool {
	return pod.Controller == statefulSetKind && slices.ContainsFunc(slices.Collect(neighbours), func(other Pod) bool {
		return other.UID != pod.UID && other.ControllerUID == pod.ControllerUID
	})
}

// sharedClaim keeps a pod with those that it shares claims with, directly or through
// others, unless all of them leave the node, or all of them are evicted to wait for it.
func (p Planner) sharedClaim(pod Pod, neighbours iter.Seq[Pod], departure Departure) Reason {
	if len(pod.Claims) == 0 {
		return Reason{}
	}
	others := slices.DeleteFunc(slices.Collect(neighbours), func(other Pod) bool {
		neverStartsAgain := other.Finished || other.Deletion != nil || other.NeverRestarts
		return other.UID == pod.UID || neverStartsAgain
	})
	for claims := slices.Clone(pod.Claims); ; {
		i := slices.IndexFunc(others, func(other Pod) bool {
			return slices.ContainsFunc(other.Claims, func(claim string) bool { return slices.Contains(claims, claim) })
		})
		if i < 0 {
			return Reason{}
		}
		other := others[i]
		if p.obstacle(other, neighbours, departure).Cause != "" || other.WaitsForNode() != pod.WaitsForNode() {
			return Reason{SharedClaim, other.Name}
		}
		claims, others = append(claims, other.Claims...), slices.Delete(others, i, i+1)
	}
}
