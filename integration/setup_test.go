//go:build e2e

package integration

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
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
	runtime  runtimeKind
	cgroupfs bool
	// counted makes the node's clock count instructions, so that its timers do not depend on the host's speed.
	counted bool
	// The ways in. The first three run the daemon, which always repairs.
	proxy, nri, repair, wrapper, hook bool
	// bare has the programs in a folder of root's, and no units.
	bare bool
	// drain enables the drain unit.
	drain bool
	// passAnnotations is the runtime handler's container_annotations, in TOML.
	passAnnotations string
	// kubelet and containerd are added to their configurations, and config is gracebridge's.
	kubelet, containerd, config string
	pods                        []*corev1.Pod
	files                       node.Files
	// script runs once the pods do.
	script string
}

// boot returns once every pod's workloads are running.
func (s setup) boot(t testing.TB) *node.Node {
	t.Helper()
	machine := artifacts
	if s.runtime == containerd17 {
		machine = must(artifacts.Debian13())(t)
	}
	if s.counted {
		machine = machine.CountingInstructions()
	}
	n := machine.Boot(t, s.render(t))
	waitForPods(n, s.pods...)
	if s.script != "" {
		t.Log(n.Run(s.script))
	}
	return n
}

// onCountedClock returns the same setup with a clock that counts instructions.
func (s setup) onCountedClock() setup {
	s.counted = true
	return s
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
		"/usr/bin/gracebridge":      node.CopyOf(filepath.Join(artifacts.Bin, "gracebridge")),
		"/usr/bin/gracebridge-runc": node.CopyOf(filepath.Join(artifacts.Bin, "gracebridge-runc")),
		"/usr/bin/gracebridge-crun": node.Link("gracebridge-runc"),
	}
	if s.bare {
		files = node.Files{unpacked: files["/usr/bin/gracebridge"], unpacked + "-runc": files["/usr/bin/gracebridge-runc"]}
	}
	s.addRuntime(t, files)
	files.Enable("kubelet.service")
	units := filepath.Join(artifacts.Source, "deploy/systemd")
	for _, path := range slices.Concat(must(filepath.Glob(units+"/*.s*[et]"))(t), must(filepath.Glob(units+"/*.d/*"))(t)) {
		// The bridge must do without what ships with the drain.
		if name := strings.TrimPrefix(path, units); s.drain || !s.bare && strings.HasPrefix(name, "/gracebridge.") {
			files["/usr/lib/systemd/system"+name] = node.CopyOf(path)
		}
	}
	if s.drain {
		files.Enable("gracebridge-drain.service")
	}
	endpoint := s.runtime.socket()
	if s.proxy || s.nri || s.repair {
		files.Enable("gracebridge.service")
	}
	if s.proxy {
		endpoint = s.runtime.proxySocket()
		files.Enable("gracebridge.socket")
		files[unitDir+"/gracebridge.socket.d/path.conf"] = node.Text("[Socket]\nListenStream=\nListenStream=" + endpoint + "\n")
		s.config += fmt.Sprintf("\nnri: {enabled: %t}\n", s.nri)
	}
	if s.config != "" {
		files[configFile] = node.Text(s.config)
	}
	driver := "systemd"
	if s.cgroupfs {
		driver = "cgroupfs"
	}
	files[kubeletConfig] = node.Text(fmt.Sprintf(`apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://%s
cgroupDriver: %s
staticPodPath: %s
enableServer: false
address: 127.0.0.1
readOnlyPort: 10255
makeIPTablesUtilChains: false
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
%s
`, endpoint, driver, manifestDir, s.kubelet))
	files[manifestDir+"/.keep"] = node.Text("")
	for _, pod := range s.pods {
		files[manifestPath(pod)] = node.Text(manifest(t, pod))
	}
	maps.Copy(files, s.files)
	return files
}
