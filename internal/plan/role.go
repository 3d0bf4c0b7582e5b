package plan

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"gracebridge/internal/config"
)

// storageLabels mark pods that serve volumes without mounting them: those of
// Mountpoint for Amazon S3, Longhorn and Rook.
var storageLabels = []string{mountpointLabel, longhornLabel, "rook_cluster"}

const (
	mountpointLabel = "s3.csi.aws.com/mountpoint-version"
	longhornLabel   = "longhorn.io/component"
	nfsPort         = 2049
)

// roleOf returns "" for an ordinary pod.
func roleOf(pod *corev1.Pod) config.Role {
	var names []string
	for _, key := range []string{"component", "app", "k8s-app", "app.kubernetes.io/name"} {
		names = append(names, pod.Labels[key])
	}
	for _, c := range pod.Spec.Containers {
		names = append(names, c.Name)
	}
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool { return !isSidecar(c) })
	switch {
	case slices.ContainsFunc(names, namesEtcd):
		return config.Etcd
	case slices.Contains(names, "kube-apiserver"):
		return config.APIServer
	// A network's agent installs its CNI plugin or its configuration, and cannot use the network that it provides.
	case pod.Spec.HostNetwork && slices.ContainsFunc(pod.Spec.Volumes, inCNIFolder):
		return config.Network
	// It serves NFS from a volume that Longhorn's other pods provide.
	case pod.Labels[longhornLabel] == "share-manager":
		return config.NFS
	case slices.ContainsFunc(append(sidecars, pod.Spec.Containers...), sharesMounts),
		slices.ContainsFunc(storageLabels, labels.Set(pod.Labels).Has):
		return config.Storage
	case slices.ContainsFunc(pod.Spec.Containers, listensForNFS) || slices.ContainsFunc(names, namesNFSServer):
		return config.NFS
	default:
		return ""
	}
}

// namesEtcd also knows the names that kops and the scripts for Google Compute Engine use.
func namesEtcd(name string) bool {
	return name == "etcd" || name == "etcd-container" || strings.HasPrefix(name, "etcd-manager")
}

// namesNFSServer passes over a provisioner that is only a client, such as nfs-subdir-external-provisioner.
func namesNFSServer(name string) bool {
	return strings.HasPrefix(name, "nfs-server") || strings.HasPrefix(name, "nfs-ganesha") || name == "nfs-provisioner"
}

func listensForNFS(c corev1.Container) bool {
	return slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.ContainerPort == nfsPort })
}

func inCNIFolder(v corev1.Volume) bool {
	return v.HostPath != nil && slices.Contains(strings.Split(v.HostPath.Path, "/"), "cni")
}

// sharesMounts reports whether the container's mounts reach the host, as a CSI driver's do.
func sharesMounts(c corev1.Container) bool {
	return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool {
		return m.MountPropagation != nil && *m.MountPropagation == corev1.MountPropagationBidirectional
	})
}
