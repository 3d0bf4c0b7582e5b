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
	SharesMounts bool
	HostNetwork  bool
	// HostPaths are those of its hostPath volumes.
	HostPaths []string
}

// storageLabels mark pods that serve volumes without mounting them: those of
// Mountpoint for Amazon S3, Longhorn and Rook.
var storageLabels = []string{"s3.csi.aws.com/mountpoint-version", "longhorn.io/component", "rook_cluster"}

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
	// A network's agent installs its CNI plugin or its configuration, and cannot use the network that it provides.
	case t.HostNetwork && slices.ContainsFunc(t.HostPaths, inCNIFolder):
		return config.Network
	case t.SharesMounts || slices.ContainsFunc(storageLabels, hasLabel):
		return config.Storage
	default:
		return ""
	}
}

// namesEtcd also knows the names that kops and the scripts for Google Compute Engine use.
func namesEtcd(name string) bool {
	return name == "etcd" || name == "etcd-container" || strings.HasPrefix(name, "etcd-manager")
}

func inCNIFolder(path string) bool { return slices.Contains(strings.Split(path, "/"), "cni") }
