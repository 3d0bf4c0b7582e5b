package drain

import (
	"slices"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/plan"
)

// podsToEnd returns the pods that are in the request's scope, whether or not they have stopped.
func (a *attempt) podsToEnd() []journal.Pod {
	pods := a.Journal.State().Pods
	switch a.request.Scope() {
	case kind.DoomedPods:
		return slices.DeleteFunc(pods, func(p journal.Pod) bool { return !p.Doomed() })
	case kind.LeavingPods:
		return slices.DeleteFunc(a.upTo(a.lastPhaseToLeave(), pods), func(p journal.Pod) bool { return !a.leaves(p) })
	default:
		return pods
	}
}

func (a *attempt) ends(uid string) bool {
	return a.request.Scope() == kind.EveryPod || includes(a.podsToEnd(), uid)
}

func includes(pods []journal.Pod, uid string) bool {
	return slices.ContainsFunc(pods, func(p journal.Pod) bool { return p.UID == uid })
}

// podsToDisrupt is podsToEnd, with those that the shutdown after the drain will end.
func (a *attempt) podsToDisrupt() []journal.Pod {
	if a.request.EndsEveryPod() {
		return a.Journal.State().Pods
	}
	return a.podsToEnd()
}

// leaves reports whether the pod is gone for good once it has been ended, with a controller to replace it.
func (a *attempt) leaves(p journal.Pod) bool {
	route := a.routes.of(p.Ref)
	replaced := a.request.Departure != plan.InPlace && a.routes.factsOf(p.Ref).Controller != ""
	return route == plan.Terminating || route != plan.Stays && replaced
}

// lastPhaseToLeave keeps the later phases running for a pod that stays, and has a volume which one of them may serve.
func (a *attempt) lastPhaseToLeave() int {
	pods, users := a.Journal.State().Pods, a.releaser.users()
	i := slices.IndexFunc(pods, func(p journal.Pod) bool { return users[p.UID] && !p.Stopped() && !a.leaves(p) })
	if i < 0 {
		return a.lastPhase()
	}
	client := pods[i]
	if slices.ContainsFunc(pods, func(p journal.Pod) bool { return a.phaseOf(p) > a.phaseOf(client) && a.leaves(p) }) {
		a.Journal.Note(client.Namespace + "/" + client.Name + " stays and has a network volume, so the later phases keep running too")
	}
	return a.phaseOf(client)
}

// phaseOf takes a phase that the configuration no longer has for the first.
func (a *attempt) phaseOf(p journal.Pod) int {
	return max(slices.Index(a.Planner.Phases(), p.Phase), 0)
}

func (a *attempt) lastPhase() int { return len(a.Planner.Phases()) - 1 }

// upTo keeps the pods of that phase, and of the phases before it.
func (a *attempt) upTo(phase int, pods []journal.Pod) []journal.Pod {
	return slices.DeleteFunc(pods, func(p journal.Pod) bool { return a.phaseOf(p) > phase })
}
