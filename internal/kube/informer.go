package kube

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	informer "k8s.io/client-go/tools/cache"

	"gracebridge/internal/wait"
)

// watchPods returns, once it has them all, a function that lists the node's pods.
func (c *Client) watchPods(ctx context.Context, changed wait.Bell, fail context.CancelCauseFunc) (func() []*corev1.Pod, error) {
	source := informer.NewListWatchFromClient(c.rest, "pods", metav1.NamespaceAll, fields.OneTermEqualSelector("spec.nodeName", c.node))
	pods := informer.NewSharedInformer(source, &corev1.Pod{}, 0)
	_, err := pods.AddEventHandler(informer.ResourceEventHandlerFuncs{
		AddFunc: func(any) { changed.Ring() }, UpdateFunc: func(_, _ any) { changed.Ring() }, DeleteFunc: func(any) { changed.Ring() },
	})
	err = errors.Join(err, pods.SetTransform(slim), pods.SetWatchErrorHandler(func(_ *informer.Reflector, err error) {
		if !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
			fail(err)
		}
	}))
	if err != nil {
		return nil, err
	}
	go pods.RunWithContext(ctx)
	if !informer.WaitForCacheSync(ctx.Done(), pods.HasSynced) {
		return nil, context.Cause(ctx)
	}
	return func() (list []*corev1.Pod) {
		for _, item := range pods.GetStore().List() {
			if pod, ok := item.(*corev1.Pod); ok {
				list = append(list, pod)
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
		},
		Spec: corev1.PodSpec{
			Priority: pod.Spec.Priority, RestartPolicy: pod.Spec.RestartPolicy, TerminationGracePeriodSeconds: pod.Spec.TerminationGracePeriodSeconds,
		},
		Status: corev1.PodStatus{Phase: pod.Status.Phase},
	}
	if uid, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror {
		kept.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: uid}
	}
	for _, c := range pod.Spec.InitContainers {
		kept.Spec.InitContainers = append(kept.Spec.InitContainers, corev1.Container{Name: c.Name, RestartPolicy: c.RestartPolicy})
	}
	return kept, nil
}
