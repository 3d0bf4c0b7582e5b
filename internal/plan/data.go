package plan

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// With these annotations of cluster-autoscaler's, a pod says that its local data may be lost: all of it, or that in the volumes named.
const (
	DisposableAnnotation        = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	DisposableVolumesAnnotation = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
)

// localVolumes returns the values of Facts.HostPaths and Facts.Scratch.
func localVolumes(pod *corev1.Pod) (hostPaths, scratch []string) {
	if pod.Annotations[DisposableAnnotation] == "true" || labelledToMove(pod.Labels) {
		return nil, nil
	}
	disposable := strings.FieldsFunc(pod.Annotations[DisposableVolumesAnnotation], func(r rune) bool { return r == ',' || r == ' ' })
	// A pod that can write to a claim keeps its data there.
	hasClaim := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && !v.PersistentVolumeClaim.ReadOnly && writesTo(pod, v.Name)
	})
	for _, v := range pod.Spec.Volumes {
		switch {
		case slices.Contains(disposable, v.Name):
		case v.HostPath != nil && keepsData(*v.HostPath) && writesTo(pod, v.Name):
			hostPaths = append(hostPaths, v.Name)
		case !hasClaim && (v.Ephemeral != nil || v.EmptyDir != nil && v.EmptyDir.Medium == corev1.StorageMediumDefault):
			scratch = append(scratch, v.Name)
		}
	}
	return hostPaths, scratch
}

// keepsData reports false for a socket, a device, and all that a reboot empties anyway.
func keepsData(volume corev1.HostPathVolumeSource) bool {
	special := []corev1.HostPathType{corev1.HostPathSocket, corev1.HostPathCharDev, corev1.HostPathBlockDev}
	if volume.Type != nil && slices.Contains(special, *volume.Type) {
		return false
	}
	return !slices.ContainsFunc([]string{"/dev/", "/proc/", "/run/", "/sys/", "/var/run/"}, func(dir string) bool {
		return strings.HasPrefix(path.Clean(volume.Path)+"/", dir)
	})
}

func writesTo(pod *corev1.Pod, volume string) bool {
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume && !m.ReadOnly }) ||
			slices.ContainsFunc(c.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == volume })
	})
}

// IsEmpty reports whether it is certain that a pod's emptyDir volume holds no data.
type IsEmpty func(podUID, volume string) bool

// WithData returns the pod with each of its Temporary volumes that holds data among its Scratch.
func (p Pod) WithData(isEmpty IsEmpty) Pod {
	for _, volume := range p.Temporary {
		if !isEmpty(p.UID, volume) {
			p.Scratch = append(slices.Clip(p.Scratch), volume)
		}
	}
	return p
}

// BeforeStart returns the facts of a pod that has yet to start a container. It has done
// nothing that it could not do again, and only what is in its volumes already is data.
func (f Facts) BeforeStart() Facts {
	f.NeverRestarts, f.RestartsOnFailure = false, false
	f.Temporary, f.Scratch = slices.Concat(f.Temporary, f.Scratch), nil
	return f
}
