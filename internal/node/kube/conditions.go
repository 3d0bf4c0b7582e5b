package kube

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// conditionReason tells our conditions from those of an administrator or another tool.
const conditionReason = "Gracebridge"

// Conditions has a message for each of Kubernetes' own lifecycle conditions that should hold, and "" for each that should not.
type Conditions map[corev1.NodeConditionType]string

func messageIf(holds bool, message string) string {
	if holds {
		return message
	}
	return ""
}

// changes returns the conditions of a patch. It leaves any that someone else has set, and removes ours when they no longer hold.
func (l Conditions) changes(node *corev1.Node) (changes []object) {
	for _, kind := range slices.Sorted(maps.Keys(l)) {
		i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind })
		switch message, now := l[kind], metav1.Now(); {
		case i < 0 && message == "":
		case i >= 0 && (node.Status.Conditions[i].Reason != conditionReason || node.Status.Conditions[i].Message == message):
		case message == "":
			changes = append(changes, object{"type": kind, "$patch": "delete"})
		default:
			changes = append(changes, object{
				"type": kind, "status": corev1.ConditionTrue, "reason": conditionReason, "message": message,
				"lastHeartbeatTime": now, "lastTransitionTime": now,
			})
		}
	}
	return changes
}

// statusPatch returns a patch that fails if the Node has changed since it was read.
func statusPatch(node *corev1.Node, annotations object, conditions []object) object {
	patch := object{"metadata": object{"resourceVersion": node.ResourceVersion, "annotations": annotations}}
	// In a patch, a null list would remove every condition.
	if len(conditions) > 0 {
		patch["status"] = object{"conditions": conditions}
	}
	return patch
}
