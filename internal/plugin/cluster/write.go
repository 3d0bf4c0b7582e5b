package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/wait"
)

// Values are labels or annotations to set. A nil value removes its key.
type Values map[string]*string

// Change is one to an object's metadata. It fails if UID or ResourceVersion is set, and is no longer the object's.
type Change struct {
	UID             types.UID `json:"uid,omitempty"`
	ResourceVersion string    `json:"resourceVersion,omitempty"`
	Labels          Values    `json:"labels,omitempty"`
	Annotations     Values    `json:"annotations,omitempty"`
}

func (c Change) encode() []byte {
	// These types cannot fail to encode.
	patch, _ := json.Marshal(map[string]Change{"metadata": c})
	return patch
}

// ChangeNode changes nothing if it is given metav1.DryRunAll.
func (c Client) ChangeNode(ctx context.Context, name string, change Change, dryRun ...string) error {
	_, err := c.Core.Nodes().Patch(ctx, name, types.MergePatchType, change.encode(), metav1.PatchOptions{DryRun: dryRun})
	return err
}

// ReplaceRequest fails if the Node's request has changed since it was read. Any other change of the Node is no obstacle.
func (c Client) ReplaceRequest(ctx context.Context, node *corev1.Node, request nodeapi.Request) error {
	path := "/metadata/annotations/" + strings.ReplaceAll(nodeapi.RequestAnnotation, "/", "~1")
	patch, _ := json.Marshal([]map[string]string{
		{"op": "test", "path": path, "value": node.Annotations[nodeapi.RequestAnnotation]},
		{"op": "replace", "path": path, "value": request.Encode()},
	})
	_, err := c.Core.Nodes().Patch(ctx, node.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
	return err
}

func (c Client) changePod(ctx context.Context, pod *corev1.Pod, change Change) error {
	change.UID = pod.UID
	_, err := c.Core.Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, change.encode(), metav1.PatchOptions{})
	return err
}

// Release takes a Deployment's pod from its ReplicaSet, which then starts another. The pod goes on serving.
func (c Client) Release(ctx context.Context, pod *corev1.Pod, deployment string) error {
	released := nodeapi.Released{Deployment: deployment, Hash: pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]}
	return c.changePod(ctx, pod, Change{
		Labels:      Values{appsv1.DefaultDeploymentUniqueLabelKey: nil},
		Annotations: Values{nodeapi.ReleasedAnnotation: new(released.Encode())},
	})
}

// GiveBack undoes Release for every pod of the node. Each ReplicaSet then deletes the pod that it has too many.
// A pod that no ReplicaSet takes keeps its annotation, so that the node evicts it in the end.
func (c Client) GiveBack(ctx context.Context, node string) error {
	const looks, pause = 6, 500 * time.Millisecond
	for look := 1; ; look++ {
		pods, err := c.PodsOn(ctx, node)
		orphans := false
		for _, pod := range pods {
			if _, marked := pod.Annotations[nodeapi.ReleasedAnnotation]; !marked || pod.DeletionTimestamp != nil {
				continue
			}
			change := Change{Annotations: Values{nodeapi.ReleasedAnnotation: nil}}
			if released, isOrphan := nodeapi.ReleasedOf(pod); isOrphan {
				change, orphans = Change{Labels: Values{appsv1.DefaultDeploymentUniqueLabelKey: &released.Hash}}, true
			}
			if failure := c.changePod(ctx, pod, change); !IsGone(failure) {
				err = errors.Join(err, failure)
			}
		}
		if err != nil || !orphans || look == looks || !wait.For(ctx, pause) {
			return err
		}
	}
}

// Eviction says how to evict a pod.
type Eviction struct {
	// Grace is zero for the pod's own grace period.
	Grace  time.Duration
	DryRun bool
}

// BudgetError is a disruption budget's refusal of an eviction. Its text names the budget.
type BudgetError string

func (e BudgetError) Error() string { return string(e) }

// Evict asks once.
func (c Client) Evict(ctx context.Context, pod *corev1.Pod, how Eviction) error {
	options := &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
	if how.Grace > 0 {
		options.GracePeriodSeconds = new(int64(how.Grace / time.Second))
	}
	// client-go would obey the server's hints to try again, for up to 100 s.
	request := c.Policy.RESTClient().Post().MaxRetries(0).AbsPath("/api/v1").
		Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction")
	if how.DryRun {
		options.DryRun = []string{metav1.DryRunAll}
		// A webhook learns of a dry run only from the query.
		request.Param("dryRun", metav1.DryRunAll)
	}
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: options}
	err := request.Body(eviction).Do(ctx).Error()
	if cause, found := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); found {
		return BudgetError(cause.Message)
	}
	return err
}
