// Package nodeapi is the format of what a node publishes on its Node object. The daemon and the
// drain write it, and the kubectl plugin reads it and adds its requests. Anyone may have written anything, so reading trusts nothing.
package nodeapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// Condition says whether a shutdown would give the node's pods their time.
	Condition corev1.NodeConditionType = "ShutdownProtected"
	// Heartbeat is how often the daemon writes the condition when nothing has changed.
	Heartbeat = 5 * time.Minute
	// StaleAfter allows for one heartbeat that is lost.
	StaleAfter = 2*Heartbeat + time.Minute

	// GraceLabel holds the seconds that an ordinary workload is guaranteed at a shutdown.
	GraceLabel = "gracebridge.io/grace-period-seconds"
	// RebootRequiredLabel is "true" while the node's packages ask for a reboot.
	RebootRequiredLabel = "gracebridge.io/reboot-required"
	// PlanAnnotation holds a Summary.
	PlanAnnotation = "gracebridge.io/plan"
	// ResultAnnotation holds a Result.
	ResultAnnotation = "gracebridge.io/last-drain"

	// FormatVersion changes only when an older plugin would misread an annotation.
	FormatVersion = 1
	// MaxSize limits each annotation. Every controller that watches Nodes gets them with each change.
	MaxSize = 8 << 10
)

// These reasons of the condition are not among doctor's codes.
const (
	ProtectedReason = "protected"
	StoppedReason   = "daemon-stopped"
)

// Verdict is the content of the condition.
type Verdict struct {
	Status corev1.ConditionStatus
	// Reason is the code of the check that failed, or that could not be made.
	Reason, Message string
}

// ErrAbsent means that the Node does not have the annotation.
var ErrAbsent = errors.New("the Node has no such annotation")

func encode[T Summary | Result | Availability | Request | Faults | Released](value T) string {
	// These types cannot fail to encode.
	text, _ := json.Marshal(value)
	return string(text)
}

func decode[T any](node *corev1.Node, annotation string) (value T, _ error) {
	text, found := node.Annotations[annotation]
	if !found {
		return value, ErrAbsent
	}
	var header struct{ FormatVersion int }
	switch {
	case len(text) > MaxSize:
		return value, fmt.Errorf("the annotation %s is larger than the limit of %d KiB", annotation, MaxSize>>10)
	case json.Unmarshal([]byte(text), &header) == nil && header.FormatVersion > FormatVersion:
		return value, fmt.Errorf("the annotation %s has format version %d, which needs a newer plugin", annotation, header.FormatVersion)
	case header.FormatVersion != FormatVersion || json.Unmarshal([]byte(text), &value) != nil:
		return *new(T), fmt.Errorf("the annotation %s is damaged", annotation)
	default:
		return value, nil
	}
}
