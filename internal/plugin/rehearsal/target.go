// Package rehearsal evicts one real pod and reports how it ended. It needs only the rights of the pod's owner, and nothing on the node.
package rehearsal

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"gracebridge/internal/plan"
	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/plugin/workload"
)

// PodOf returns the newest of a workload's pods that is ready.
func PodOf(ctx context.Context, c cluster.Client, owner *unstructured.Unstructured) (*corev1.Pod, error) {
	pods, err := c.LivePods(ctx, owner.GetNamespace(), metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	id := workload.NewID(owner.GetKind(), owner.GetNamespace(), owner.GetName())
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		belongs := metav1.IsControlledBy(pod, owner) || workload.Of(pod) == id
		state := workload.PodOf(pod)
		return !belongs || !state.Ready || state.Deleted || state.Released
	})
	if len(pods) == 0 {
		return nil, fmt.Errorf("the %s has no pod that is ready", id)
	}
	return slices.MaxFunc(pods, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }), nil
}

// Refusal says why the pod must not be evicted for a rehearsal, if it must not. Only its node
// knows whether an emptyDir holds data, so any on disk counts.
func Refusal(pod *corev1.Pod, deleteEmptyDirData bool) error {
	// A drain trusts a pod with a claim to keep its data there. Nothing forces a rehearsal to.
	pod = pod.DeepCopy()
	pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil })
	described := plan.FromAPI(pod).WithData(func(string, string) bool { return false })
	const mark = "name the volume in the pod's annotation " + plan.DisposableVolumesAnnotation
	switch {
	case described.Controller == "" || described.Static:
		return fmt.Errorf("%s has no controller, so nothing would replace it", pod.Name)
	case pod.DeletionTimestamp != nil:
		return fmt.Errorf("%s is terminating already", pod.Name)
	case pod.Status.Phase != corev1.PodRunning:
		return fmt.Errorf("%s is not running", pod.Name)
	// A DaemonSet's replacement runs on the same node.
	case len(described.HostPaths) > 0 && !described.DaemonSet:
		return fmt.Errorf("%s would leave the data in its hostPath volume %s behind. If that data may be lost, %s",
			pod.Name, described.HostPaths[0], mark)
	case len(described.Scratch) > 0 && !deleteEmptyDirData:
		return fmt.Errorf("%s would lose the data in its volume %s. If that data may be lost, add --delete-emptydir-data, or %s",
			pod.Name, described.Scratch[0], mark)
	default:
		return nil
	}
}
