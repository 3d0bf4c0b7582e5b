package kube

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gracebridge/internal/drain/journal"
)

// MaxWrites limits the writes that are under way at once. An API server takes 100 requests
// on a connection, and the client would open another connection for each one beyond that.
const MaxWrites = 90

// Refused reports whether an error is the API server's own answer, as opposed to a failure to reach it.
func Refused(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	// The codes after 500 come from a load balancer without a backend, or from a server without etcd.
	return answered && status.Status().Code <= http.StatusInternalServerError
}

// NotSent reports whether it is certain that a request never reached the API server.
func NotSent(err error) bool {
	failed, network := errors.AsType[*net.OpError](err)
	return network && failed.Op == "dial"
}

func deleteOptions(pod journal.Pod, grace time.Duration) *metav1.DeleteOptions {
	return &metav1.DeleteOptions{GracePeriodSeconds: new(int64(grace / time.Second)), Preconditions: metav1.NewUIDPreconditions(pod.UID)}
}

// Evict asks once for a pod's eviction, which disruption budgets and webhooks may refuse.
func (c *Client) Evict(ctx context.Context, pod journal.Pod, grace time.Duration) error {
	body, _ := json.Marshal(object{
		"apiVersion": "policy/v1", "kind": "Eviction",
		"metadata": object{"namespace": pod.Namespace, "name": pod.Name}, "deleteOptions": deleteOptions(pod, grace),
	})
	// client-go would obey the server's hints to try again, for up to 100 s.
	err := podNamed(pod)(c.rest.Post()).SubResource("eviction").MaxRetries(0).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).Do(ctx).Error()
	return c.unlessGone(ctx, pod, err)
}

// Delete ignores disruption budgets. With no grace, it removes the object without waiting for kubelet.
func (c *Client) Delete(ctx context.Context, pod journal.Pod, grace time.Duration) error {
	return c.unlessGone(ctx, pod, podNamed(pod)(c.rest.Delete()).Body(deleteOptions(pod, grace)).Do(ctx).Error())
}

// unlessGone drops an error that only means that the pod has gone. If another pod has
// taken its name, as a StatefulSet's does, the refusal is like any other, so this looks.
func (c *Client) unlessGone(ctx context.Context, pod journal.Pod, err error) error {
	if apierrors.IsForbidden(err) || apierrors.IsConflict(err) || apierrors.IsInvalid(err) {
		if named, listErr := c.listPods(ctx, ",metadata.namespace="+pod.Namespace+",metadata.name="+pod.Name); listErr == nil &&
			(len(named) == 0 || runtimeUID(named[0]) != pod.UID) {
			return nil
		}
	}
	return ignoreGone(err)
}
