package plan

import (
	"slices"

	"gracebridge/internal/config"
)

// RouteLabel is the pod label that overrides a route. Its value is "stay" or "move".
const RouteLabel = "gracebridge.io/hand-over"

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

// WithoutHandOver returns the route at a drain that moves no pods, such as a reboot's.
func (r Route) WithoutHandOver() Route {
	if r == Moves || r == MovesOnceStopped {
		return Stays
	}
	return r
}

// replacesItsPods lists the kinds that are known to put a new pod on another node.
var replacesItsPods = []config.Kind{"ReplicaSet.apps", "ReplicationController", "StatefulSet.apps", "Job.batch"}

// Route returns a pod's route at a hand-over, and the reason unless it simply moves.
func (p Planner) Route(pod Pod) (route Route, why string) {
	known := slices.Contains(replacesItsPods, pod.Controller) ||
		slices.ContainsFunc(p.handOverKinds, func(kind config.Kind) bool { return kind.Matches(pod.Controller) })
	forced := pod.Labels[RouteLabel] == "move"
	switch {
	case pod.Static:
		return Stays, "static pod"
	case pod.Deletion != nil:
		return Terminating, "already deleted"
	case pod.NeverRestarts:
		return Ends, "restartPolicy Never"
	case pod.DaemonSet:
		return Stays, "DaemonSet"
	case pod.Guessed:
		return Stays, "its controller is not known"
	case pod.Controller == "":
		return Stays, "no controller"
	case pod.BesideOnlyAPIServer:
		return Stays, "the only API server is on this node"
	case pod.Labels[RouteLabel] == "stay":
		return Stays, "its label says so"
	case !known && !forced:
		return Stays, pod.Controller.Name() + " is not in handOverKinds"
	case pod.Pinned != "" && !forced:
		return Stays, pod.Pinned
	case pod.RestartsOnFailure:
		return MovesOnceStopped, "restartPolicy OnFailure"
	default:
		return Moves, ""
	}
}

// routeAtPowerOff is Route, unless the configuration turns the hand-over off.
func (p Planner) routeAtPowerOff(pod Pod) (route Route, why string) {
	if route, why = p.Route(pod); p.handOver == config.Never && route.WithoutHandOver() != route {
		return Stays, "handOver is never"
	}
	return route, why
}
