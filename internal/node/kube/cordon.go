package kube

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"gracebridge/internal/nodeapi"
)

const (
	// These taints say that an autoscaler is removing the node. The first comes with a
	// cordon, and the second with the load balancer label.
	autoscalerTaint = "ToBeDeletedByClusterAutoscaler"
	karpenterTaint  = "karpenter.sh/disrupted"
)

// announcement is the value of nodeapi.DrainAnnotation.
type announcement struct {
	Cause string    `json:"cause"`
	Until time.Time `json:"until"`
	// Cordoned and Excluded say that it was a drain that set the cordon and the load balancer label.
	Cordoned bool `json:"cordoned"`
	Excluded bool `json:"excludedFromLoadBalancers"`
	// ExcludedAt is when it set that label.
	ExcludedAt time.Time `json:"excludedAt,omitzero"`
	// Guards are those of autoscalerGuards that a drain has set.
	Guards []string `json:"guards,omitempty"`
}

// autoscalerGuards are the annotations that keep Karpenter and cluster-autoscaler from removing an empty node.
var autoscalerGuards = []string{"karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"}

// Cordon says why a node leaves service, and until when.
type Cordon struct {
	Cause string
	Until time.Time
	// ComesBack is set for a reboot that has been asked for. No autoscaler should remove the node meanwhile.
	ComesBack bool
}

// managedFields is the part of a manager's list of fields that we look at.
type managedFields struct {
	Metadata struct {
		Labels map[string]struct{} `json:"f:labels"`
	} `json:"f:metadata"`
	Spec struct {
		Unschedulable *struct{} `json:"f:unschedulable"`
		NodeName      *struct{} `json:"f:nodeName"`
	} `json:"f:spec"`
}

func fieldsOf(entry metav1.ManagedFieldsEntry) (fields managedFields) {
	if entry.FieldsV1 != nil {
		// The API server wrote it. Fields that cannot be read count as not set.
		_ = json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields)
	}
	return fields
}

// ours says which of the Node's cordon and load balancer label a drain has set, and nobody
// has set again since. The API server records who last changed each field.
func ours(node *corev1.Node) (own announcement) {
	// An annotation that someone has damaged claims nothing.
	_ = json.Unmarshal([]byte(node.Annotations[nodeapi.DrainAnnotation]), &own)
	for _, entry := range node.ManagedFields {
		if fields := fieldsOf(entry); entry.Manager != fieldManager {
			_, labelled := fields.Metadata.Labels["f:"+corev1.LabelNodeExcludeBalancers]
			own.Cordoned, own.Excluded = own.Cordoned && fields.Spec.Unschedulable == nil, own.Excluded && !labelled
		}
	}
	return own
}

// cordonPatch also returns when a drain set the load balancer label, which is zero if someone else did.
func cordonPatch(node *corev1.Node, cordon Cordon) (object, time.Time) {
	own, labels, annotations := ours(node), object{}, object{}
	if _, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]; !excluded {
		own.Excluded, own.ExcludedAt = true, time.Now().UTC()
		labels[corev1.LabelNodeExcludeBalancers] = "true"
	}
	for _, guard := range autoscalerGuards {
		if _, set := node.Annotations[guard]; cordon.ComesBack && !set {
			own.Guards, annotations[guard] = append(own.Guards, guard), "true"
		}
	}
	own.Cause, own.Until = cordon.Cause, cordon.Until.UTC().Truncate(time.Second)
	own.Cordoned = own.Cordoned || !node.Spec.Unschedulable
	text, _ := json.Marshal(own)
	annotations[nodeapi.DrainAnnotation] = string(text)
	return object{
		"metadata": object{"resourceVersion": node.ResourceVersion, "labels": labels, "annotations": annotations},
		"spec":     object{"unschedulable": true},
	}, own.ExcludedAt
}

func uncordonPatch(node *corev1.Node) object {
	tainted := func(key string) bool {
		return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
	}
	own, labels, spec := ours(node), object{}, object{}
	if own.Cordoned && !tainted(autoscalerTaint) {
		spec["unschedulable"] = nil
	}
	if own.Excluded && !tainted(karpenterTaint) {
		labels[corev1.LabelNodeExcludeBalancers] = nil
	}
	annotations := object{nodeapi.DrainAnnotation: nil}
	for _, guard := range autoscalerGuards {
		if slices.Contains(own.Guards, guard) {
			annotations[guard] = nil
		}
	}
	return object{
		"metadata": object{"resourceVersion": node.ResourceVersion, "labels": labels, "annotations": annotations},
		"spec":     spec,
	}
}

// Cordon keeps new pods and load balancers away. It returns when load balancers were told, or zero if that was not a drain's doing.
func (c *Client) Cordon(ctx context.Context, cordon Cordon) (excludedAt time.Time, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := c.getNode(ctx)
		if err != nil {
			return err
		}
		var patch object
		patch, excludedAt = cordonPatch(node, cordon)
		return c.patch(ctx, c.thisNode, patch).Error()
	})
	return excludedAt, err
}

// Uncordon undoes Cordon. It leaves a cordon or a label that is someone else's.
func (c *Client) Uncordon(ctx context.Context) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := c.getNode(ctx)
		if err != nil || !nodeapi.HasDrainCordon(node) {
			return ignoreGone(err)
		}
		return c.patch(ctx, c.thisNode, uncordonPatch(node)).Error()
	})
}

// Cordoned reports whether the Node still has what a drain's Cordon put on it.
func (c *Client) Cordoned(ctx context.Context) (bool, error) {
	node, err := c.getNode(ctx)
	return err == nil && nodeapi.HasDrainCordon(node), ignoreGone(err)
}
