package kube

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gracebridge/internal/plan"
)

// MaxWrites limits the writes that are under way at once. An API server takes 100 requests
// on a connection, and the client would open another connection for each one beyond that.
const MaxWrites = 90

// refusal is a disruption budget's or a webhook's answer to an eviction.
type refusal string

func (r refusal) Error() string { return string(r) }

// Refused reports whether the API server has decided against a request. Any other failure, such as
// a timeout, a conflict or throttling, says nothing of the request, and is a reason to send it again.
func Refused(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		return errors.As(err, new(refusal))
	}
	switch code := status.Status().Code; code {
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return false
	default:
		return code < http.StatusInternalServerError
	}
}

// asRefusal goes by more than the code. A spent budget gives 429, as throttling does, two budgets
// for one pod give 500, and a webhook chooses its own code.
func asRefusal(err error) error {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		return err
	}
	message := status.Status().Message
	// Only the cause names the budget.
	if cause, found := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); found {
		return refusal(message + " " + cause.Message)
	}
	namesBudget := strings.Contains(message, "disruption budget") || strings.Contains(message, "PodDisruptionBudget")
	if namesBudget || strings.Contains(message, "webhook") {
		return refusal(message)
	}
	return err
}

func deleteOptions(pod plan.Ref, grace time.Duration) *metav1.DeleteOptions {
	return &metav1.DeleteOptions{GracePeriodSeconds: new(int64(grace / time.Second)), Preconditions: metav1.NewUIDPreconditions(pod.UID)}
}

// Evict asks once for a pod's eviction. It returns nil only if the API server then shows the pod as deleted.
func (c *Client) Evict(ctx context.Context, pod plan.Ref, grace time.Duration) error {
	if err := c.postEviction(ctx, pod, deleteOptions(pod, grace)); err != nil {
		return err
	}
	// Some webhooks turn an eviction into a dry run, which succeeds and leaves the pod running.
	found, err := c.findPod(ctx, pod)
	if err == nil && found != nil && found.DeletionTimestamp == nil {
		return refusal("a webhook accepted the eviction, and kept the pod")
	}
	return err
}

// MayEvict asks whether Evict would be allowed, and changes nothing.
func (c *Client) MayEvict(ctx context.Context, pod plan.Ref) error {
	options := &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}, Preconditions: metav1.NewUIDPreconditions(pod.UID)}
	return c.postEviction(ctx, pod, options)
}

func (c *Client) postEviction(ctx context.Context, pod plan.Ref, options *metav1.DeleteOptions) error {
	body, _ := json.Marshal(object{
		"apiVersion": "policy/v1", "kind": "Eviction",
		"metadata": object{"namespace": pod.Namespace, "name": pod.Name}, "deleteOptions": options,
	})
	// client-go would obey the server's hints to try again, for up to 100 s.
	request := podNamed(pod)(c.rest.Post()).SubResource("eviction").MaxRetries(0).
		SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body)
	// A webhook learns of a dry run only from the query.
	for _, stage := range options.DryRun {
		request.Param("dryRun", stage)
	}
	return asRefusal(c.unlessGone(ctx, pod, request.Do(ctx).Error()))
}

// Delete ignores disruption budgets. With no grace, it removes the object without waiting for kubelet.
func (c *Client) Delete(ctx context.Context, pod plan.Ref, grace time.Duration) error {
	return c.unlessGone(ctx, pod, podNamed(pod)(c.rest.Delete()).Body(deleteOptions(pod, grace)).Do(ctx).Error())
}

// unlessGone drops an error that only means that the pod has gone. If another pod has
// taken its name, as a StatefulSet's does, the refusal is like any other, so this looks.
func (c *Client) unlessGone(ctx context.Context, pod plan.Ref, err error) error {
	if !apierrors.IsForbidden(err) && !apierrors.IsConflict(err) && !apierrors.IsInvalid(err) {
		return ignoreGone(err)
	}
	if found, findErr := c.findPod(ctx, pod); findErr != nil || found == nil {
		return findErr
	}
	return err
}

// findPod returns nil if the pod has gone. It lists, because a node may not get a pod that is no longer its own.
func (c *Client) findPod(ctx context.Context, pod plan.Ref) (*corev1.Pod, error) {
	var list corev1.PodList
	selector := "spec.nodeName=" + c.node + ",metadata.name=" + pod.Name
	err := c.rest.Get().Namespace(pod.Namespace).Resource("pods").Param("fieldSelector", selector).Do(ctx).Into(&list)
	if err != nil || len(list.Items) == 0 || runtimeUID(&list.Items[0]) != pod.UID {
		return nil, err
	}
	return &list.Items[0], nil
}

// EvictAsItAsks is Evict with the pod's own grace period.
func (c *Client) EvictAsItAsks(ctx context.Context, pod *corev1.Pod) error {
	described := plan.FromAPI(pod)
	return c.Evict(ctx, plan.Ref{Namespace: pod.Namespace, Name: pod.Name, UID: described.UID}, described.Asked())
}
