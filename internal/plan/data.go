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

// addLocalVolumes fills in HostPaths, Scratch and Temporary.
func (f *Facts) addLocalVolumes(pod *corev1.Pod) {
	if pod.Annotations[DisposableAnnotation] == "true" || labelledToMove(pod.Labels) {
		return
	}
	disposable := strings.FieldsFunc(pod.Annotations[DisposableVolumesAnnotation], func(r rune) bool { return r == ',' || r == ' ' })
	// A pod that can write to a claim keeps its data there.
	hasClaim := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && !v.PersistentVolumeClaim.ReadOnly && writesTo(pod, v.Name)
	})
	for _, v := range pod.Spec.Volumes {
		onDisk := v.EmptyDir != nil && v.EmptyDir.Medium == corev1.StorageMediumDefault
		switch {
		case slices.Contains(disposable, v.Name):
		case v.HostPath != nil && keepsData(*v.HostPath) && writesTo(pod, v.Name):
			f.HostPaths = append(f.HostPaths, v.Name)
		case hasClaim:
		case onDisk && !slices.ContainsFunc(mountsOf(pod, v.Name), mayGetData):
			f.Temporary = append(f.Temporary, v.Name)
		case onDisk || v.Ephemeral != nil:
			f.Scratch = append(f.Scratch, v.Name)
		}
	}
}

// mayGetData reports whether a program might save there as it stops.
func mayGetData(mount corev1.VolumeMount) bool {
	return !isUnder(mount.MountPath, "/tmp", "/var/tmp", "/run", "/var/run", "/var/cache")
}

func isUnder(file string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(path.Join("/", file)+"/", dir+"/") })
}

// keepsData reports false for a socket, a device, and all that a reboot empties anyway.
func keepsData(volume corev1.HostPathVolumeSource) bool {
	special := []corev1.HostPathType{corev1.HostPathSocket, corev1.HostPathCharDev, corev1.HostPathBlockDev}
	if volume.Type != nil && slices.Contains(special, *volume.Type) {
		return false
	}
	return !isUnder(volume.Path, "/dev", "/proc", "/run", "/sys", "/var/run")
}

// mountsOf counts a raw block device as a mount that can be written to.
func mountsOf(pod *corev1.Pod, volume string) (mounts []corev1.VolumeMount) {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		mounts = append(mounts, c.VolumeMounts...)
		for _, device := range c.VolumeDevices {
			mounts = append(mounts, corev1.VolumeMount{Name: device.Name})
		}
	}
	return slices.DeleteFunc(mounts, func(m corev1.VolumeMount) bool { return m.Name != volume })
}

func writesTo(pod *corev1.Pod, volume string) bool {
	return slices.ContainsFunc(mountsOf(pod, volume), func(m corev1.VolumeMount) bool { return !m.ReadOnly })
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
