package plan

import (
	"slices"
	"strings"

	"gracebridge/internal/config"
)

// Traits are the parts of a pod's spec that show its role.
type Traits struct {
	Labels map[string]string
	// Containers has the names of its regular containers.
	Containers []string
	// SharesMounts is set if a mount that it makes reaches the host, through Bidirectional propagation.
	SharesMounts  bool
	HostNetwork   bool
	ListensForNFS bool
	// HostPaths are those of its hostPath volumes.
	HostPaths []string
}

// storageLabels mark pods that serve volumes without mounting them: those of
// Mountpoint for Amazon S3, Longhorn and Rook.
var storageLabels = []string{mountpointLabel, longhornLabel, "rook_cluster"}

const (
	mountpointLabel = "s3.csi.aws.com/mountpoint-version"
	longhornLabel   = "longhorn.io/component"
	nfsPort         = 2049
)

// Role returns "" for an ordinary pod.
func (t Traits) Role() config.Role {
	names := append([]string{t.Labels["component"], t.Labels["app"], t.Labels["k8s-app"], t.Labels["app.kubernetes.io/name"]}, t.Containers...)
	hasLabel := func(key string) bool {
		_, found := t.Labels[key]
		return found
	}
	switch {
	case slices.ContainsFunc(names, namesEtcd):
		return config.Etcd
	case slices.Contains(names, "kube-apiserver"):
		return config.APIServer
	// A network's agent installs its CNI plugin or its configuration, and cannot use the network that it provides.
	case t.HostNetwork && slices.ContainsFunc(t.HostPaths, inCNIFolder):
		return config.Network
	// It serves NFS from a volume that Longhorn's other pods provide.
	case t.Labels[longhornLabel] == "share-manager":
		return config.NFS
	case t.SharesMounts || slices.ContainsFunc(storageLabels, hasLabel):
		return config.Storage
	case t.ListensForNFS || slices.ContainsFunc(names, namesNFSServer):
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

func inCNIFolder(path string) bool { return slices.Contains(strings.Split(path, "/"), "cni") }
