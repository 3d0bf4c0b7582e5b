package kube

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	informer "k8s.io/client-go/tools/cache"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// watchObjects returns, once it has them all, a function that lists the objects whose field has the node's name.
func watchObjects[T runtime.Object](
	ctx context.Context, c *Client, example T, resource, field string, changed wait.Bell, fail context.CancelCauseFunc,
) (func() []T, error) {
	source := informer.NewListWatchFromClient(c.rest, resource, metav1.NamespaceAll, fields.OneTermEqualSelector(field, c.node))
	objects := informer.NewSharedInformer(source, example, 0)
	_, err := objects.AddEventHandler(informer.ResourceEventHandlerFuncs{
		AddFunc: func(any) { changed.Ring() }, UpdateFunc: func(_, _ any) { changed.Ring() }, DeleteFunc: func(any) { changed.Ring() },
	})
	err = errors.Join(err, objects.SetTransform(slim), objects.SetWatchErrorHandler(func(_ *informer.Reflector, err error) {
		if !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
			fail(err)
		}
	}))
	if err != nil {
		return nil, err
	}
	go objects.RunWithContext(ctx)
	if !informer.WaitForCacheSync(ctx.Done(), objects.HasSynced) {
		return nil, context.Cause(ctx)
	}
	return func() (list []T) {
		for _, item := range objects.GetStore().List() {
			if object, ok := item.(T); ok {
				list = append(list, object)
			}
		}
		return list
	}, nil
}

// slim drops all that we do not use, environment values with it, as a pod arrives.
func slim(item any) (any, error) {
	pod, ok := item.(*corev1.Pod)
	if !ok {
		return item, nil
	}
	kept := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
			Labels: pod.Labels, OwnerReferences: pod.OwnerReferences,
			DeletionTimestamp: pod.DeletionTimestamp, DeletionGracePeriodSeconds: pod.DeletionGracePeriodSeconds,
		},
		Spec: corev1.PodSpec{
			Priority: pod.Spec.Priority, RestartPolicy: pod.Spec.RestartPolicy,
			TerminationGracePeriodSeconds: pod.Spec.TerminationGracePeriodSeconds,
			NodeSelector:                  pod.Spec.NodeSelector, HostNetwork: pod.Spec.HostNetwork,
			Containers: slimContainers(pod.Spec.Containers), InitContainers: slimContainers(pod.Spec.InitContainers),
		},
		Status: corev1.PodStatus{Phase: pod.Status.Phase, HostIP: pod.Status.HostIP},
	}
	if plan.IsPodReady(pod) {
		kept.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	for _, c := range pod.Status.ContainerStatuses {
		kept.Status.ContainerStatuses = append(kept.Status.ContainerStatuses, corev1.ContainerStatus{
			ContainerID: c.ContainerID, State: slimState(c.State), LastTerminationState: slimState(c.LastTerminationState),
		})
	}
	if i := slices.IndexFunc(pod.ManagedFields, setsNodeName); i >= 0 {
		kept.ManagedFields = []metav1.ManagedFieldsEntry{pod.ManagedFields[i]}
	}
	if i := slices.IndexFunc(pod.Spec.Tolerations, toleratesCordon); i >= 0 {
		kept.Spec.Tolerations = []corev1.Toleration{pod.Spec.Tolerations[i]}
	}
	if pod.Spec.Affinity != nil {
		kept.Spec.Affinity = &corev1.Affinity{NodeAffinity: pod.Spec.Affinity.NodeAffinity}
	}
	for _, volume := range pod.Spec.Volumes {
		mayHoldData := volume.PersistentVolumeClaim != nil || volume.HostPath != nil || volume.EmptyDir != nil || volume.Ephemeral != nil
		if mayHoldData || len(warningFilesIn(volume)) > 0 {
			kept.Spec.Volumes = append(kept.Spec.Volumes, volume)
		}
	}
	for _, c := range pod.Spec.EphemeralContainers {
		var named corev1.EphemeralContainer
		named.Name = c.Name
		kept.Spec.EphemeralContainers = append(kept.Spec.EphemeralContainers, named)
	}
	for _, key := range append(warningAnnotations, corev1.MirrorPodAnnotationKey, nodeapi.FaultsAnnotation, nodeapi.ReleasedAnnotation,
		plan.DisposableAnnotation, plan.DisposableVolumesAnnotation) {
		if value, set := pod.Annotations[key]; set {
			metav1.SetMetaDataAnnotation(&kept.ObjectMeta, key, value)
		}
	}
	return kept, nil
}

func slimState(state corev1.ContainerState) corev1.ContainerState {
	kept := corev1.ContainerState{Running: state.Running}
	if exit := state.Terminated; exit != nil {
		kept.Terminated = &corev1.ContainerStateTerminated{ExitCode: exit.ExitCode, StartedAt: exit.StartedAt, FinishedAt: exit.FinishedAt}
	}
	return kept
}

func slimContainers(containers []corev1.Container) []corev1.Container {
	kept := make([]corev1.Container, len(containers))
	for i, c := range containers {
		kept[i] = corev1.Container{
			Name: c.Name, RestartPolicy: c.RestartPolicy, Ports: c.Ports,
			VolumeMounts: c.VolumeMounts, VolumeDevices: c.VolumeDevices,
		}
	}
	return kept
}

// FirstContainerID is new each time that a pod has been started again.
func FirstContainerID(pod *corev1.Pod) string {
	if len(pod.Status.ContainerStatuses) == 0 {
		return ""
	}
	return pod.Status.ContainerStatuses[0].ContainerID
}
