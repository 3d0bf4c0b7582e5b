package nodeapi

import (
	"encoding/json"
	"errors"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/term"
)

// HoldPoint is a place in a request at which the node waits for the plugin. The plugin lets the node
// go on by writing the same request without that point, and renews its holds by raising Renewals.
type HoldPoint string

// The points.
const (
	// AfterCordon is where the plugin moves the node's workloads.
	AfterCordon HoldPoint = "cordoned"
	// BeforeStorage is where a node that goes down with its whole cluster has stopped only its clients.
	BeforeStorage HoldPoint = "storage"
	// BeforeReboot is where a node is drained, with kubelet running.
	BeforeReboot HoldPoint = "drained"
	// AfterBoot is where a node is ready again, and still cordoned.
	AfterBoot HoldPoint = "booted"
)

// HoldPoints are all that this version knows.
var HoldPoints = []HoldPoint{AfterCordon, BeforeStorage, BeforeReboot, AfterBoot}

const (
	// HoldTime is how long a hold lasts that nobody renews.
	HoldTime = 3 * time.Minute

	// ReleasedAnnotation is on a pod that the plugin has taken from its ReplicaSet, and holds a Released.
	ReleasedAnnotation = "gracebridge.io/released"
	// ReleasedTime is how long after its last hold a node evicts such a pod.
	ReleasedTime = time.Hour
)

// ErrHoldExpired is why a request fails after HoldTime.
var ErrHoldExpired = errors.New("its hold has expired, since the plugin did not renew it")

// HoldsAt reports whether the node is still to wait at that point.
func (r Request) HoldsAt(point HoldPoint) bool { return slices.Contains(r.Holds, point) }

// HoldsItsDrain reports whether the request has one of the points that lie within a drain. The daemon keeps to the others.
func (r Request) HoldsItsDrain() bool { return r.HoldsAt(AfterCordon) || r.HoldsAt(BeforeStorage) }

// Held is what the daemon says while it keeps the node waiting.
type Held struct {
	Point HoldPoint `json:"point"`
	// Pinned is set once the daemon knows that the request is.
	Pinned bool `json:"pinned,omitempty"`
}

// DrainID names the drain that the request begins.
func (r Request) DrainID() string { return "kubectl-" + r.ID }

// Hold is what a drain says while it waits for the plugin.
type Hold struct {
	// Drain is the request's DrainID.
	Drain string `json:"drain"`
	// Offered has the pods that the node would evict, and that could run elsewhere, by the start
	// of their UID. The value is the grace period to evict each with.
	Offered map[string]term.Seconds `json:"offered,omitempty"`
}

// mostOffered leaves the report half of its annotation. The node evicts any further pods itself.
const mostOffered = 256

// Offer adds a pod.
func (h *Hold) Offer(uid string, grace time.Duration) {
	if h.Offered == nil {
		h.Offered = map[string]term.Seconds{}
	}
	if len(h.Offered) < mostOffered {
		h.Offered[shortUID(uid)] = term.Seconds(grace)
	}
}

// GraceOf reports false for a pod that is not on offer.
func (h Hold) GraceOf(uid string) (time.Duration, bool) {
	grace, offered := h.Offered[shortUID(uid)]
	return time.Duration(grace), offered
}

// Released is what it takes to give a pod back to its ReplicaSet.
type Released struct {
	Deployment string `json:"deployment"`
	// Hash is the value that its label pod-template-hash had.
	Hash string `json:"hash"`
}

// Encode returns the value of ReleasedAnnotation.
func (r Released) Encode() string { return encode(r) }

// ReleasedOf reports false for a pod that the plugin has not released, or that a controller has again.
func ReleasedOf(pod *corev1.Pod) (r Released, found bool) {
	text, marked := pod.Annotations[ReleasedAnnotation]
	if !marked || len(text) > MaxSize || json.Unmarshal([]byte(text), &r) != nil {
		return Released{}, false
	}
	// Its ReplicaSet takes a moment to let go of it.
	_, labelled := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
	return r, !labelled || metav1.GetControllerOf(pod) == nil
}
