// Package rehearsal evicts one real pod and reports how it ended. It needs only the rights of the pod's owner, and nothing on the node.
package rehearsal

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/plan"
	"gracebridge/internal/plugin/cluster"
)

// Find takes a pod's name, pod/NAME or deployment/NAME. Of a Deployment's pods it takes the newest that is ready.
func Find(ctx context.Context, c cluster.Client, namespace, target string) (*corev1.Pod, error) {
	kind, name, qualified := strings.Cut(target, "/")
	switch {
	case !qualified:
		return c.Core.Pods(namespace).Get(ctx, target, metav1.GetOptions{})
	case slices.Contains([]string{"pod", "pods", "po"}, kind):
		return c.Core.Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	case !slices.Contains([]string{"deployment", "deployments", "deploy"}, strings.TrimSuffix(kind, ".apps")):
		return nil, fmt.Errorf("cannot rehearse a %s: give a pod's name, or deployment/NAME", kind)
	}
	deployment, err := c.Apps.Deployments(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	pods, err := c.LivePods(ctx, namespace, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(deployment.Spec.Selector)})
	if err != nil {
		return nil, err
	}
	// Another controller's pods may have the same labels.
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		owner := metav1.GetControllerOf(pod)
		return owner == nil || owner.Name != name+"-"+pod.Labels["pod-template-hash"] || pod.DeletionTimestamp != nil || !plan.IsPodReady(pod)
	})
	if len(pods) == 0 {
		return nil, fmt.Errorf("the deployment %s has no pod that is ready", name)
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
		return fmt.Errorf("%s would leave the data in its hostPath volume %s behind. If that data may be lost, %s", pod.Name, described.HostPaths[0], mark)
	case len(described.Scratch) > 0 && !deleteEmptyDirData:
		return fmt.Errorf("%s would lose the data in its volume %s. If that data may be lost, add --delete-emptydir-data, or %s", pod.Name, described.Scratch[0], mark)
	default:
		return nil
	}
}
