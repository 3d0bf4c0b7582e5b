package kube

import (
	"context"
	"encoding/json"

	"gracebridge/internal/plan"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// RenewLease is kubelet's heartbeat. Without one the control plane takes the node for crashed.
func (c *Client) RenewLease(ctx context.Context) error {
	body, _ := json.Marshal(object{"spec": object{"renewTime": metav1.NowMicro()}})
	return c.rest.Patch(types.MergePatchType).AbsPath("/apis/coordination.k8s.io/v1").
		Namespace(corev1.NamespaceNodeLease).Resource("leases").Name(c.node).Body(body).Do(ctx).Error()
}

// SignOff makes the node's pods unready, and then the Node. That order matters: the control plane makes
// a silent node's pods unready only if the Node was ready until then. It lasts until kubelet runs again.
func (c *Client) SignOff(ctx context.Context) error {
	var work errgroup.Group
	work.SetLimit(MaxWrites)
	pods, listErr := c.listPods(ctx)
	work.Go(func() error { return listErr })
	for _, pod := range pods {
		// A terminating pod is not a ready endpoint, and may be serving until its replacement is one.
		if plan.IsPodReady(pod) && pod.DeletionTimestamp == nil {
			work.Go(func() error {
				target := plan.Ref{Namespace: pod.Namespace, Name: pod.Name, UID: runtimeUID(pod), Static: isMirror(pod)}
				unready := condition(corev1.PodReady, corev1.ConditionFalse, drainReason)
				return c.patchStatus(ctx, target, object{"conditions": []corev1.PodCondition{unready}})
			})
		}
	}
	if err := work.Wait(); err != nil {
		return err
	}
	now := metav1.Now()
	return c.patch(ctx, c.thisNodesStatus,
		object{"status": object{"conditions": []corev1.NodeCondition{{
			// These are kubelet's own words, which some controllers look for.
			Type: corev1.NodeReady, Status: corev1.ConditionFalse, Reason: "KubeletNotReady", Message: "node is shutting down",
			LastHeartbeatTime: now, LastTransitionTime: now,
		}}}}).Error()
}
