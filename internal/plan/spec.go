package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"gracebridge/grace"
	"gracebridge/internal/config"
)

// FromAPI describes a pod as the API server has it. One container stands for all of its own.
func FromAPI(pod *corev1.Pod) Pod {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	asked := defaultGracePeriod
	if seconds := pod.Spec.TerminationGracePeriodSeconds; seconds != nil {
		asked = grace.Seconds(*seconds)
	}
	described := Ref{Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID), Static: mirror}.With(FactsOf(pod))
	described.Containers = []Container{{Asked: asked}}
	return described
}

// FactsOf returns what a pod's own object says. It leaves out the facts that depend on other objects.
func FactsOf(pod *corev1.Pod) Facts {
	facts := Facts{Labels: pod.Labels, HostIP: pod.Status.HostIP, Role: traitsOf(pod).Role()}
	if owner := metav1.GetControllerOf(pod); owner != nil {
		facts.DaemonSet, facts.ControllerUID = owner.Kind == "DaemonSet", string(owner.UID)
		facts.Controller = config.Kind(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String())
	}
	if pod.DeletionTimestamp != nil && pod.DeletionGracePeriodSeconds != nil {
		facts.Deletion = &Deletion{Grace: grace.Seconds(*pod.DeletionGracePeriodSeconds)}
	}
	// Only the API server turns a class into a number, so a manifest may lack one.
	switch {
	case pod.Spec.Priority != nil:
		facts.Priority = *pod.Spec.Priority
	case pod.Spec.PriorityClassName == "system-cluster-critical":
		facts.Priority = config.SystemCritical
	case pod.Spec.PriorityClassName == "system-node-critical":
		facts.Priority = config.SystemCritical + 1000
	}
	for _, c := range pod.Spec.InitContainers {
		if isSidecar(c) {
			facts.Sidecars = append(facts.Sidecars, c.Name)
		}
	}
	for _, c := range pod.Spec.EphemeralContainers {
		facts.Debuggers = append(facts.Debuggers, c.Name)
	}
	facts.addLocalVolumes(pod)
	facts.RestartsOnFailure = pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure
	facts.NeverRestarts = pod.Spec.RestartPolicy == corev1.RestartPolicyNever
	facts.Ready, facts.Finished, facts.DoNotDisrupt = IsPodReady(pod), IsFinished(pod), asksNotToBeDisrupted(pod)
	return facts
}

// asksNotToBeDisrupted knows the marks of Karpenter, cluster-autoscaler and Cluster API.
func asksNotToBeDisrupted(pod *corev1.Pod) bool {
	karpenter, set := pod.Annotations["karpenter.sh/do-not-disrupt"]
	return set && karpenter != "false" || pod.Annotations[DisposableAnnotation] == "false" || pod.Labels["cluster.x-k8s.io/drain"] == "wait-completed"
}

func traitsOf(pod *corev1.Pod) Traits {
	traits := Traits{Labels: pod.Labels, HostNetwork: pod.Spec.HostNetwork}
	for _, c := range pod.Spec.Containers {
		traits.Containers = append(traits.Containers, c.Name)
		traits.ListensForNFS = traits.ListensForNFS || slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.ContainerPort == nfsPort })
	}
	traits.SharesMounts = slices.ContainsFunc(pod.Spec.Containers, sharesMounts) ||
		slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return isSidecar(c) && sharesMounts(c) })
	for _, volume := range pod.Spec.Volumes {
		if volume.HostPath != nil {
			traits.HostPaths = append(traits.HostPaths, volume.HostPath.Path)
		}
	}
	return traits
}

func isSidecar(c corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

// sharesMounts reports whether the container's mounts reach the host, as a CSI driver's do.
func sharesMounts(c corev1.Container) bool {
	return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool {
		return m.MountPropagation != nil && *m.MountPropagation == corev1.MountPropagationBidirectional
	})
}
