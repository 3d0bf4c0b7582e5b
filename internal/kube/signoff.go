package kube

import (
	"context"
	"encoding/json"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"gracebridge/internal/drain/journal"
)

// RenewLease is kubelet's heartbeat. Without one the control plane takes the node for crashed.
func (c *Client) RenewLease(ctx context.Context) error {
	body, _ := json.Marshal(object{"spec": object{"renewTime": metav1.NowMicro()}})
	return c.rest.Patch(types.MergePatchType).AbsPath("/apis/coordination.k8s.io/v1").
		Namespace(corev1.NamespaceNodeLease).Resource("leases").Name(c.node).Body(body).Do(ctx).Error()
}

// SignOff publishes the drain's result, unless that is empty, and makes the node's pods and
// then the Node unready. That order matters: the control plane makes a silent node's pods
// unready only if the Node was ready until then. It lasts until kubelet runs again.
func (c *Client) SignOff(ctx context.Context, result string) error {
	var work errgroup.Group
	work.SetLimit(MaxWrites)
	if result != "" {
		work.Go(func() error {
			return c.patch(ctx, c.thisNode, object{"metadata": object{"annotations": object{ResultAnnotation: result}}}).Error()
		})
	}
	pods, listErr := c.listPods(ctx, "")
	work.Go(func() error { return listErr })
	for _, pod := range pods {
		ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		// A terminating pod is not a ready endpoint, and may be serving until its replacement is one.
		if ready && pod.DeletionTimestamp == nil {
			work.Go(func() error {
				target := journal.Pod{Namespace: pod.Namespace, Name: pod.Name, UID: runtimeUID(pod), Static: runtimeUID(pod) != string(pod.UID)}
				return c.patchStatus(ctx, target, object{"conditions": []corev1.PodCondition{condition(corev1.PodReady, corev1.ConditionFalse, drainReason)}})
			})
		}
	}
	if err := work.Wait(); err != nil {
		return err
	}
	now := metav1.Now()
	return c.patch(ctx, func(r *rest.Request) *rest.Request { return c.thisNode(r).SubResource("status") },
		object{"status": object{"conditions": []corev1.NodeCondition{{
			// These are kubelet's own words, which some controllers look for.
			Type: corev1.NodeReady, Status: corev1.ConditionFalse, Reason: "KubeletNotReady", Message: "node is shutting down",
			LastHeartbeatTime: now, LastTransitionTime: now,
		}}}}).Error()
}

// RemoveMarks takes all that gracebridge has put on the Node and its pods off them.
func (c *Client) RemoveMarks(ctx context.Context) error {
	if err := c.Uncordon(ctx); err != nil {
		return err
	}
	marks := object{"labels": object{GraceLabel: nil}, "annotations": object{ResultAnnotation: nil, PendingAnnotation: nil}}
	if err := c.patch(ctx, c.thisNode, object{"metadata": marks}).Error(); err != nil {
		return err
	}
	return c.removeWarnings(ctx)
}
