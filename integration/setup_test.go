//go:build e2e

package integration

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/integration/node"
)

const (
	containerdSocket = "/run/containerd/containerd.sock"
	proxySocket      = "/run/gracebridge/cri.sock"
	configFile       = "/etc/gracebridge/config.yaml"
	kubeletConfig    = "/var/lib/kubelet/config.yaml"
	manifestDir      = "/etc/kubernetes/manifests"
	unitDir          = "/etc/systemd/system"
)

// setup describes a node. The zero value is a stock one: containerd 2, runc,
// the systemd cgroup driver, and no gracebridge.
type setup struct {
	// daemon runs gracebridge serve, and proxy also points kubelet at it.
	daemon, proxy bool
	// passAnnotations is the runtime handler's container_annotations, in TOML.
	passAnnotations string
	// kubelet is added to kubelet's configuration, and config is gracebridge's.
	kubelet, config string
	pods            []*corev1.Pod
	files           node.Files
}

// boot returns once every pod's workloads are running.
func (s setup) boot(t testing.TB) *node.Node {
	t.Helper()
	n := artifacts.Boot(t, s.render(t))
	waitForPods(n, s.pods...)
	return n
}

// shared is a setup that boots once, and that each scenario gets a copy of.
type shared struct {
	setup
	mu       sync.Mutex
	snapshot *node.Snapshot
}

func (s *shared) boot(t testing.TB) *node.Node {
	t.Helper()
	return s.freeze(t).Thaw(t)
}

func (s *shared) freeze(t testing.TB) *node.Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.snapshot == nil {
		s.snapshot = s.setup.boot(t).Freeze()
	}
	return s.snapshot
}

func (s setup) render(t testing.TB) node.Files {
	files := node.Files{
		"/usr/bin/gracebridge":        node.CopyOf(filepath.Join(artifacts.Bin, "gracebridge")),
		"/etc/containerd/config.toml": node.Text(s.containerdConfig()),
	}
	files.Enable("containerd.service", "kubelet.service")
	for _, unit := range []string{"gracebridge.service", "gracebridge.socket"} {
		files[unitDir+"/"+unit] = node.CopyOf(filepath.Join(artifacts.Source, "deploy/systemd", unit))
	}
	endpoint := containerdSocket
	if s.daemon || s.proxy {
		files.Enable("gracebridge.service")
	}
	if s.proxy {
		files.Enable("gracebridge.socket")
		endpoint = proxySocket
	}
	if s.config != "" {
		files[configFile] = node.Text(s.config)
	}
	files[kubeletConfig] = node.Text(fmt.Sprintf(`apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://%s
cgroupDriver: systemd
staticPodPath: %s
enableServer: false
address: 127.0.0.1
readOnlyPort: 10255
makeIPTablesUtilChains: false
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
%s
`, endpoint, manifestDir, s.kubelet))
	files[manifestDir+"/.keep"] = node.Text("")
	for _, pod := range s.pods {
		files[manifestPath(pod)] = node.Text(manifest(t, pod))
	}
	maps.Copy(files, s.files)
	return files
}

// containerdConfig is what any Kubernetes node must set, and nothing for gracebridge.
func (s setup) containerdConfig() string {
	return fmt.Sprintf(`version = 3
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = %q
[plugins."io.containerd.cri.v1.runtime".cni]
bin_dirs = ["/usr/lib/cni"]
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
container_annotations = %s
options.SystemdCgroup = true
`, node.PauseImage, cmp.Or(s.passAnnotations, "[]"))
}
