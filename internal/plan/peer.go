package plan

import (
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// Peer is what is known of another Node that could take a pod. It is empty if nobody has looked.
type Peer string

// The results of looking.
const (
	PeerFound Peer = "found"
	NoPeer    Peer = "none"
	// PeersHidden means that the node may not list Nodes.
	PeersHidden Peer = "hidden"
)

// Pin says why a pod's replacement would come back to its node, or could run on no other.
type Pin string

// The pins. Nodes publish these values.
const (
	NamesNode       Pin = "its template names this node"
	ToleratesCordon Pin = "it tolerates a cordon"
	SelectsNode     Pin = "it selects only this node"
	LocalVolume     Pin = "it has a local volume"
	UnknownVolumes  Pin = "its volumes are not known"
)

// IsReady reports whether the Node's condition Ready holds.
func IsReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// IsFinished reports whether the pod has reached a final phase.
func IsFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// IsPodReady reports whether the pod's condition Ready holds.
func IsPodReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func inService(node *corev1.Node) bool { return IsReady(node) && !node.Spec.Unschedulable }

func repels(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }

// IsPeer reports whether a node other than the pod's own is in service, and fits the pod and its volumes.
func IsPeer(node *corev1.Node, pod *corev1.Pod, volumeAffinity []corev1.NodeSelector) bool {
	if !inService(node) || node.Name == pod.Spec.NodeName {
		return false
	}
	_, repelled := scheduling.FindMatchingUntoleratedTaint(logr.Discard(), node.Spec.Taints, pod.Spec.Tolerations, repels, true)
	// An affinity that does not parse matches no node.
	selected, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	for _, terms := range volumeAffinity {
		reaches, _ := scheduling.MatchNodeSelectorTerms(node, &terms)
		selected = selected && reaches
	}
	return selected && !repelled
}

// StandsIn reports whether a node could take over from this one: it is in service, and has no taint that this one lacks.
func StandsIn(node, own *corev1.Node) bool {
	return node.Name != own.Name && inService(node) && !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return repels(&taint) && !slices.ContainsFunc(own.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
	})
}
