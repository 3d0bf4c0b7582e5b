package node

import (
	"slices"

	"gracebridge/grace"
)

// Distribution says where one way of installing Kubernetes, or one runtime, puts its parts.
type Distribution struct {
	Name string
	// Units are set if kubelet is not a service of its own. Each runs kubelet,
	// perhaps under another process name, and usually the runtime too.
	Units []grace.Unit
	// Socket is the runtime's CRI socket, and Kubeconfig holds kubelet's credentials.
	Socket, Kubeconfig string
	// RuntimeConfig and Bundles are globs. They match the runtime's configuration
	// files, and the files that describe its containers to runc.
	RuntimeConfig []string
	Bundles       string
}

// distributions is searched in order, so the upstream layouts come first.
var distributions = []Distribution{
	{
		Name:          "kubeadm with containerd",
		Socket:        "/run/containerd/containerd.sock",
		Kubeconfig:    "/etc/kubernetes/kubelet.conf",
		RuntimeConfig: []string{"/etc/containerd/config.toml", "/etc/containerd/conf.d/*.toml"},
		Bundles:       "/run/containerd/io.containerd.runtime.v2.task/*/*/*.json",
	},
	{
		Name:   "CRI-O",
		Socket: "/run/crio/crio.sock",
		RuntimeConfig: []string{
			"/etc/crio/crio.conf", "/etc/crio/crio.conf.d/*",
			"/etc/containers/oci/hooks.d/*.json", "/usr/share/containers/oci/hooks.d/*.json",
		},
		Bundles: "/run/containers/storage/overlay-containers/*/userdata/config.json",
	},
	{
		Name:       "kops, EKS, AKS and GKE",
		Kubeconfig: "/var/lib/kubelet/kubeconfig",
	},
	{
		Name:          "k3s",
		Units:         []grace.Unit{"k3s.service", "k3s-agent.service"},
		Socket:        "/run/k3s/containerd/containerd.sock",
		Kubeconfig:    "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
		RuntimeConfig: []string{"/var/lib/rancher/k3s/agent/etc/containerd/config*.toml*"},
		Bundles:       "/run/k3s/containerd/io.containerd.runtime.v2.task/*/*/*.json",
	},
	{
		Name:          "RKE2",
		Units:         []grace.Unit{"rke2-server.service", "rke2-agent.service"},
		Socket:        "/run/k3s/containerd/containerd.sock",
		Kubeconfig:    "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
		RuntimeConfig: []string{"/var/lib/rancher/rke2/agent/etc/containerd/config*.toml*"},
		Bundles:       "/run/k3s/containerd/io.containerd.runtime.v2.task/*/*/*.json",
	},
	{
		Name:          "k0s",
		Units:         []grace.Unit{"k0scontroller.service", "k0sworker.service"},
		Socket:        "/run/k0s/containerd.sock",
		Kubeconfig:    "/var/lib/k0s/kubelet.conf",
		RuntimeConfig: []string{"/etc/k0s/containerd.toml"},
		Bundles:       "/run/k0s/containerd/io.containerd.runtime.v2.task/*/*/*.json",
	},
}

// known collects one field from every distribution, without repeats or empty values.
func known[T ~string](field func(Distribution) []T) (all []T) {
	for _, d := range distributions {
		for _, value := range field(d) {
			if value != "" && !slices.Contains(all, value) {
				all = append(all, value)
			}
		}
	}
	return all
}

// DistributionUnits returns the units that run kubelet as part of a larger program.
func DistributionUnits() []grace.Unit {
	return known(func(d Distribution) []grace.Unit { return d.Units })
}

// Kubeconfigs returns the paths at which kubelet's kubeconfig may be.
func Kubeconfigs() []string {
	return known(func(d Distribution) []string { return []string{d.Kubeconfig} })
}

// Bundles returns globs for the files that describe running containers to runc.
func Bundles() []string {
	return known(func(d Distribution) []string { return []string{d.Bundles} })
}
