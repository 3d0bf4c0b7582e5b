package host

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/host/systemd"
)

// Layout is how a node is put together.
type Layout struct {
	Endpoint                 cri.Endpoint
	Runtime                  grace.Runtime
	RuntimeVersion           string
	RuntimeUnit, KubeletUnit grace.Unit
	// RuntimeConfigFile is empty unless the runtime was started with one.
	RuntimeConfigFile string
	// CgroupDriver is empty if neither the runtime, kubelet nor the pods' cgroups say.
	CgroupDriver  string
	CgroupV1, NRI bool
	// Kubelet is nil if it is not running, or not as a process of its own.
	Kubelet *Kubelet
	// KubeletErr says why kubelet's endpoint could not be read.
	KubeletErr error
	// ProxySocket is set if systemd holds the proxy's socket.
	ProxySocket bool

	// distribution is the one whose unit runs kubelet, if that has put its credentials in the usual place.
	distribution Distribution
}

// Systemd is the part of the service manager that this package asks about units.
type Systemd interface {
	Status(ctx context.Context, unit grace.Unit) (systemd.Status, error)
	UnitOf(ctx context.Context, pid int) (grace.Unit, error)
	After(ctx context.Context, unit grace.Unit) ([]grace.Unit, error)
}

// Combined reports whether one unit is both kubelet and the runtime.
func (n Layout) Combined() bool { return n.RuntimeUnit == n.KubeletUnit }

// Installed is what the last install left, as far as the node can since have come to differ from it.
type Installed struct {
	Mode                    string
	ReplacedKubeletShutdown bool
	KubectlUnits            []grace.Unit
}

// Detect looks at the running node. If the runtime is down it returns an error, and
// what it had found by then. With a nil manager it does not detect the units.
func Detect(ctx context.Context, c config.Config, paths config.Paths, manager Systemd) (Layout, error) {
	n := Layout{RuntimeUnit: c.Machine().RuntimeUnit, KubeletUnit: c.Machine().KubeletUnit}
	n.CgroupV1, n.NRI = !exists(paths.Host("/sys/fs/cgroup/cgroup.controllers")), exists(c.NRISocket(paths))
	if manager != nil {
		socket, _ := manager.Status(ctx, SocketUnit)
		n.ProxySocket = socket.Active()
	}
	n.CgroupDriver = driverOfPods(paths)
	n.Kubelet, n.KubeletErr = FindKubelet(paths)
	if n.Kubelet != nil {
		n.CgroupDriver = cmp.Or(n.Kubelet.CgroupDriver, n.CgroupDriver)
		if n.Kubelet.Flag(EndpointFlag) != "" {
			n.KubeletErr = nil
		}
	}
	var err error
	if n.Endpoint, err = RuntimeEndpoint(ctx, c, paths, n.Kubelet); err != nil {
		return n, err
	}
	if err := n.askRuntime(ctx); err != nil {
		return n, err
	}
	if manager == nil {
		return n, nil
	}

	pid, err := listenerPID(n.Endpoint)
	if err != nil {
		return n, err
	}
	process := processAt(paths, pid)
	n.RuntimeConfigFile = cmp.Or(process.Flag("--config"), process.Flag("-c"))
	n.RuntimeUnit = serviceOf(ctx, manager, pid, cmp.Or(n.RuntimeUnit, n.Runtime.Unit()))
	switch {
	case n.Kubelet != nil:
		// Kubelet may have moved itself to another unit's cgroup, as it does in k0s.
		n.KubeletUnit = serviceOf(ctx, manager, n.Kubelet.supervisor(), n.KubeletUnit)
	case slices.Contains(DistributionUnits(), n.RuntimeUnit):
		n.KubeletUnit = n.RuntimeUnit
	default:
		n.KubeletUnit = unitThatRunsKubelet(ctx, manager, n.KubeletUnit)
	}
	n.distribution = find(func(d Distribution) bool {
		return slices.Contains(d.Units, n.KubeletUnit) && exists(paths.Host(d.Kubeconfig))
	})
	return n, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// driverOfPods goes by the name of the cgroup that kubelet makes for all pods.
func driverOfPods(paths config.Paths) string {
	switch {
	case exists(paths.Host("/sys/fs/cgroup/kubepods.slice")):
		return "systemd"
	case exists(paths.Host("/sys/fs/cgroup/kubepods")):
		return "cgroupfs"
	default:
		return ""
	}
}

// unitThatRunsKubelet is for a node with no process named kubelet. It returns the
// given unit if that is running, and otherwise a distribution's unit that is.
func unitThatRunsKubelet(ctx context.Context, manager Systemd, kubelet grace.Unit) grace.Unit {
	if status, err := manager.Status(ctx, kubelet); err != nil || status.Live() {
		return kubelet
	}
	for _, unit := range DistributionUnits() {
		if status, _ := manager.Status(ctx, unit); status.Live() {
			return unit
		}
	}
	return kubelet
}

// serviceOf returns the service that a process runs in. It returns fallback for a
// process that was started by hand, and for systemd itself behind an activated socket.
func serviceOf(ctx context.Context, manager Systemd, pid int, fallback grace.Unit) grace.Unit {
	name, _ := manager.UnitOf(ctx, pid)
	if unit, err := grace.ParseUnit(string(name)); err == nil && strings.HasSuffix(string(unit), ".service") {
		return unit
	}
	return fallback
}

func (n *Layout) askRuntime(ctx context.Context) error {
	client, err := Dial(n.Endpoint)
	if err != nil {
		return err
	}
	defer client.Close()
	version, err := Ping(ctx, client)
	if err != nil {
		return fmt.Errorf("%s: %w", n.Endpoint, err)
	}
	n.Runtime, n.RuntimeVersion = grace.RuntimeNamed(version.GetRuntimeName()), version.GetRuntimeName()+" "+version.GetRuntimeVersion()
	// Kubelet takes the runtime's word for it, where the runtime is new enough to say.
	if reply, _ := client.RuntimeConfig(ctx, &runtimeapi.RuntimeConfigRequest{}); reply.GetLinux() != nil {
		n.CgroupDriver = strings.ToLower(reply.GetLinux().GetCgroupDriver().String())
	}
	return nil
}

// Detected returns the settings for install to store. Where no kubelet process is running,
// those that come from it keep the values in earlier, or else are the distribution's.
func (n Layout) Detected(earlier config.Detected) config.Detected {
	d := earlier
	d.RuntimeUnit, d.KubeletUnit, d.ContainerRuntimeEndpoint = n.RuntimeUnit, n.KubeletUnit, config.Socket(n.Endpoint)
	d.Kubeconfig = cmp.Or(d.Kubeconfig, config.Path(n.distribution.Kubeconfig))
	d.KubeletRootDir = cmp.Or(d.KubeletRootDir, n.distribution.KubeletRootDir)
	d.StaticPodPath = cmp.Or(d.StaticPodPath, n.distribution.StaticPodPath)
	if k := n.Kubelet; k != nil {
		d.Kubeconfig, d.KubeletRootDir = "", config.DefaultKubeletRootDir
		// Set refuses a path that is empty or relative, and then leaves the field as it is.
		_ = d.Kubeconfig.Set(k.Flag("--kubeconfig"))
		_ = d.KubeletRootDir.Set(k.Flag("--root-dir"))
		_ = d.StaticPodPath.Set(k.StaticPodPath)
	}
	return d
}
