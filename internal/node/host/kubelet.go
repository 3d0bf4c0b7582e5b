package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/plan"
	"gracebridge/internal/safefile"
)

const maxConfigSize = 1 << 20

// EndpointFlag is kubelet's flag for the runtime's socket.
const EndpointFlag = "--container-runtime-endpoint"

// Kubelet is a running kubelet, and its settings as its files have them now.
type Kubelet struct {
	Process
	KubeletSettings
	// EndpointFile is the configuration file that decides the endpoint, unless the
	// flag does. If none has the key, it is the main one.
	EndpointFile string
	// ShutdownFiles are the configuration files that set a time for its graceful shutdown.
	ShutdownFiles []string
}

// KubeletSettings are the part of a KubeletConfiguration that matters to us.
type KubeletSettings struct {
	ContainerRuntimeEndpoint         string          `json:"containerRuntimeEndpoint"`
	CgroupDriver                     string          `json:"cgroupDriver"`
	StaticPodPath                    string          `json:"staticPodPath"`
	HealthzPort                      int             `json:"healthzPort"`
	HealthzBindAddress               string          `json:"healthzBindAddress"`
	ShutdownGracePeriod              metav1.Duration `json:"shutdownGracePeriod"`
	ShutdownGracePeriodCriticalPods  metav1.Duration `json:"shutdownGracePeriodCriticalPods"`
	ShutdownGracePeriodByPodPriority []struct {
		Priority int32 `json:"priority"`
		Seconds  int32 `json:"shutdownGracePeriodSeconds"`
	} `json:"shutdownGracePeriodByPodPriority"`
}

// FindKubelet returns nil if no kubelet runs as a process of its own.
func FindKubelet(paths config.Paths) (*Kubelet, error) {
	process, running := serviceProcess(paths, "kubelet")
	if !running {
		return nil, nil
	}
	return readKubelet(paths, process, process.Flag("--config-dir"))
}

// KubeletShutdownIn returns the times of the graceful shutdown of the kubelet that runs in a process.
// That process may have any name, and may be in a container.
func KubeletShutdownIn(paths config.Paths, pid int) ([]plan.KubeletLevel, error) {
	process := processAt(paths, pid)
	// Where its own view of the files cannot be entered, the host's is the best guess.
	if root := paths.Host(fmt.Sprintf("/proc/%d/root", pid)); exists(root + "/.") {
		paths.Root = root
	}
	dropIns := process.Flag("--config-dir")
	if dropIns == "" && process.Flag("--config") == "" {
		dropIns = find(func(d Distribution) bool { return d.KubeletDropIns != "" && exists(paths.Host(d.KubeletDropIns)) }).KubeletDropIns
	}
	k, err := readKubelet(paths, process, dropIns)
	if err == nil && len(k.ShutdownLevels()) == 0 {
		err = errors.New("no configuration file that it is known to read has those times")
	}
	return k.ShutdownLevels(), err
}

func readKubelet(paths config.Paths, process Process, dir string) (*Kubelet, error) {
	k := &Kubelet{Process: process}
	k.ContainerRuntimeEndpoint, k.HealthzPort, k.HealthzBindAddress = "unix:///run/containerd/containerd.sock", 10248, "127.0.0.1"

	var errs []error
	k.EndpointFile = k.Flag("--config")
	if k.EndpointFile != "" {
		errs = append(errs, k.read(paths, k.EndpointFile))
	}
	if dir != "" {
		errs = append(errs, filepath.WalkDir(paths.Host(dir), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || filepath.Ext(path) != ".conf" {
				return err
			}
			return k.read(paths, filepath.Join(dir, strings.TrimPrefix(path, paths.Host(dir))))
		}))
	}
	k.ContainerRuntimeEndpoint = cmp.Or(k.Flag(EndpointFlag), k.ContainerRuntimeEndpoint)
	k.CgroupDriver = cmp.Or(k.Flag("--cgroup-driver"), k.CgroupDriver)
	k.StaticPodPath = cmp.Or(k.Flag("--pod-manifest-path"), k.StaticPodPath)
	k.HealthzBindAddress = cmp.Or(k.Flag("--healthz-bind-address"), k.HealthzBindAddress)
	if port, err := strconv.Atoi(k.Flag("--healthz-port")); err == nil {
		k.HealthzPort = port
	}
	return k, errors.Join(errs...)
}

// podResourcesSocket returns the socket that every kubelet serves once it has started.
func podResourcesSocket(paths config.Paths, rootDir config.Path) cri.Endpoint {
	return cri.Endpoint(paths.Host(filepath.Join(string(rootDir), "pod-resources/kubelet.sock")))
}

// KubeletHasStarted is for a node on which install has detected nothing yet. A kubelet
// that keeps exiting for want of its configuration does not count.
func KubeletHasStarted(c config.Config, paths config.Paths) bool {
	roots := append(known(func(d Distribution) []config.Path { return []config.Path{d.KubeletRootDir} }), c.Machine().KubeletRootDir)
	if process, running := serviceProcess(paths, "kubelet"); running {
		roots = append(roots, config.Path(process.Flag("--root-dir")))
	}
	return slices.ContainsFunc(roots, func(root config.Path) bool {
		socket := podResourcesSocket(paths, root)
		return exists(string(socket)) && !socket.Dead()
	})
}

// read lays a file over the settings so far.
func (k *Kubelet) read(paths config.Paths, file string) error {
	content, err := safefile.ReadYAML(paths.Host(file))
	if err != nil {
		return err
	}
	var own KubeletSettings
	if err := errors.Join(yaml.Unmarshal(content, &own), yaml.Unmarshal(content, &k.KubeletSettings)); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	if own.ContainerRuntimeEndpoint != "" {
		k.EndpointFile = file
	}
	if own.SetsShutdown() {
		k.ShutdownFiles = append(k.ShutdownFiles, file)
	}
	return nil
}

// Endpoint returns the socket on which kubelet expects the runtime.
func (k *Kubelet) Endpoint() cri.Endpoint {
	var socket config.Socket
	_ = socket.Set(k.ContainerRuntimeEndpoint)
	return cri.Endpoint(socket)
}

// SetsShutdown reports whether any of the times of kubelet's graceful shutdown is set.
func (s KubeletSettings) SetsShutdown() bool {
	return len(s.ShutdownLevels()) > 0 || s.ShutdownGracePeriodCriticalPods.Duration > 0
}

// ShutdownLevels returns the times that kubelet's own graceful shutdown gives pods.
// It returns none if that feature is off.
func (s KubeletSettings) ShutdownLevels() (levels []plan.KubeletLevel) {
	for _, level := range s.ShutdownGracePeriodByPodPriority {
		levels = append(levels, plan.KubeletLevel{Priority: level.Priority, Time: time.Duration(level.Seconds) * time.Second})
	}
	if total, critical := s.ShutdownGracePeriod.Duration, s.ShutdownGracePeriodCriticalPods.Duration; total > 0 && levels == nil {
		return []plan.KubeletLevel{{Time: total - critical}, {Priority: config.SystemCritical, Time: critical}}
	}
	return levels
}
