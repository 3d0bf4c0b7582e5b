package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"gracebridge/internal/nodeapi"
)

// Lifecycle is the daemon's state machine, which the Watcher shows each change of the Node and its pods.
type Lifecycle interface {
	// Sync takes a function that returns the value of nodeapi.ResultAnnotation, or "".
	Sync(ctx context.Context, client *Client, node *corev1.Node, pods []*corev1.Pod, result func() string) error
	// SyncDuringDrain only answers a request, which may abort the drain.
	SyncDuringDrain(ctx context.Context, read ReadNode) error
	// Busy reports whether the state may change although the Node and its pods do not.
	Busy() bool
}

// ReadNode gets the Node, and returns the client with it.
type ReadNode func(context.Context) (*Client, *corev1.Node, error)

// Status is what the state machine puts on the Node.
type Status struct {
	nodeapi.Availability
	Conditions Conditions
	// Result is the value of nodeapi.ResultAnnotation, or empty to leave the Node the one that it has.
	Result string
}

// PublishStatus reports whether the Node has the status now. It does not if it has changed since it was read.
func (c *Client) PublishStatus(ctx context.Context, node *corev1.Node, status Status) (bool, error) {
	annotations, changes := object{nodeapi.AvailabilityAnnotation: status.Encode()}, status.Conditions.changes(node)
	if status.Encode() == node.Annotations[nodeapi.AvailabilityAnnotation] && len(changes) == 0 {
		return true, nil
	}
	if status.Result != "" {
		annotations[nodeapi.ResultAnnotation] = status.Result
	}
	return written(c.patch(ctx, c.thisNodesStatus, statusPatch(node, annotations, changes)).Error())
}

// UncordonUnchanged does nothing if the Node has changed since it was read, so it cannot undo the cordon of a drain that began meanwhile.
func (c *Client) UncordonUnchanged(ctx context.Context, node *corev1.Node) (bool, error) {
	return written(c.patch(ctx, c.thisNode, uncordonPatch(node)).Error())
}

// written is for a write that the Node's change will cause to be made again, so that a conflict is no error.
func written(err error) (bool, error) {
	if apierrors.IsConflict(err) {
		return false, nil
	}
	return err == nil, err
}
