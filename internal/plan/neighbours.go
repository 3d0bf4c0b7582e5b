package plan

import (
	"iter"

	"gracebridge/internal/config"
)

const statefulSetKind config.Kind = "StatefulSet.apps"

// hasSibling reports whether another pod of the pod's StatefulSet is on its node. An ordered
// set creates its pods one at a time, and the first may not become ready without the second.
func hasSibling(pod Pod, neighbours iter.Seq[Pod]) bool {
	if pod.Controller != statefulSetKind {
		return false
	}
	for other := range neighbours {
		if other.UID != pod.UID && other.ControllerUID == pod.ControllerUID {
			return true
		}
	}
	return false
}
