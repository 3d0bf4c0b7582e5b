package host

import (
	"fmt"
	"regexp"
	"slices"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/safefile"
)

// Distribution says where one way of installing Kubernetes, one runtime or one operating system puts its parts.
type Distribution struct {
	Name string
	// Units are set if kubelet is not a service of its own. Each runs kubelet,
	// perhaps under another process name, and usually the runtime too.
	Units []grace.Unit
	// Socket is the runtime's CRI socket, and Kubeconfig holds kubelet's credentials.
	Socket, Kubeconfig string
	// KubeletRootDir and StaticPodPath are for a kubelet that has no command line of its own to read.
	KubeletRootDir, StaticPodPath config.Path
	// KubeletDropIns is the folder of that kubelet's configuration files.
	KubeletDropIns string
	// RuntimeConfig and Bundles are globs. They match the runtime's configuration
	// files, and the files that describe its containers to runc.
	RuntimeConfig []string
	Bundles       string

	// OS is the ID in os-release. The fields below it apply to a node that has it.
	OS string
	// BinDir is for programs, where the usual folders cannot hold them.
	BinDir string
	// LosesEtc is set if every boot begins with a new /etc.
	LosesEtc bool
	// Unsupported says why gracebridge cannot run there.
	Unsupported string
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
		Name:       "kops, EKS, AKS, GKE and OpenShift",
		Kubeconfig: "/var/lib/kubelet/kubeconfig",
	},
	{
		Name:           "k3s",
		Units:          []grace.Unit{"k3s.service", "k3s-agent.service"},
		Socket:         "/run/k3s/containerd/containerd.sock",
		Kubeconfig:     "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
		KubeletDropIns: "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d",
		StaticPodPath:  "/var/lib/rancher/k3s/agent/pod-manifests",
		RuntimeConfig:  []string{"/var/lib/rancher/k3s/agent/etc/containerd/config*.toml*"},
		Bundles:        "/run/k3s/containerd/io.containerd.runtime.v2.task/*/*/*.json",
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
	{
		Name:           "MicroK8s",
		Units:          []grace.Unit{"snap.microk8s.daemon-kubelite.service"},
		Socket:         "/var/snap/microk8s/common/run/containerd.sock",
		Kubeconfig:     "/var/snap/microk8s/current/credentials/kubelet.config",
		KubeletRootDir: "/var/snap/microk8s/common/var/lib/kubelet",
		RuntimeConfig:  []string{"/var/snap/microk8s/current/args/containerd.toml"},
		Bundles:        "/var/snap/microk8s/common/run/containerd/io.containerd.runtime.v2.task/*/*/*.json",
	},
	{Name: "Container-Optimized OS", OS: "cos", BinDir: "/home/kubernetes/bin", LosesEtc: true},
	{Name: "Talos", OS: "talos", Unsupported: "it has no systemd"},
	{Name: "Bottlerocket", OS: "bottlerocket", Unsupported: "no program or unit can be added to it"},
}

// find returns the first distribution that matches, or else the zero value.
func find(matches func(Distribution) bool) Distribution {
	if i := slices.IndexFunc(distributions, matches); i >= 0 {
		return distributions[i]
	}
	return Distribution{}
}

// OperatingSystem returns the zero value for a system that needs nothing special.
func OperatingSystem(paths config.Paths) Distribution {
	release, _ := safefile.Read(paths.Host("/etc/os-release"), maxConfigSize)
	id := regexp.MustCompile(`(?m)^ID=["']?([a-z0-9._-]+)`).FindSubmatch(release)
	return find(func(d Distribution) bool { return id != nil && d.OS == string(id[1]) })
}

// Check says why gracebridge cannot run on this operating system, if it cannot.
func (d Distribution) Check() error {
	if d.Unsupported != "" {
		return fmt.Errorf("gracebridge cannot run on %s, because %s", d.Name, d.Unsupported)
	}
	return nil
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

// BinDirs returns the folders that may hold our programs, the best first.
func BinDirs() []string {
	return append([]string{"/usr/local/bin", "/opt/bin"}, known(func(d Distribution) []string { return []string{d.BinDir} })...)
}
