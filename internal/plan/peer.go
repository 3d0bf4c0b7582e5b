package plan

import (
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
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

// IsPeer reports whether a node other than the pod's own is in service, and fits the pod's selector, node affinity and tolerations.
func IsPeer(node *corev1.Node, pod *corev1.Pod) bool {
	if !IsReady(node) || node.Spec.Unschedulable || node.Name == pod.Spec.NodeName {
		return false
	}
	binding := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
	_, repelled := scheduling.FindMatchingUntoleratedTaint(logr.Discard(), node.Spec.Taints, pod.Spec.Tolerations, binding, true)
	// An affinity that does not parse matches no node.
	selected, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	return selected && !repelled
}

// HasSibling reports whether another pod of the pod's StatefulSet is among the others. An ordered
// set creates its pods one at a time, and the first may not become ready without the second.
func HasSibling(pod *corev1.Pod, others []*corev1.Pod) bool {
	set := metav1.GetControllerOfNoCopy(pod)
	return set != nil && set.Kind == "StatefulSet" && slices.ContainsFunc(others, func(other *corev1.Pod) bool {
		owner := metav1.GetControllerOfNoCopy(other)
		return other.UID != pod.UID && owner != nil && owner.UID == set.UID
	})
}
