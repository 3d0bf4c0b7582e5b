package node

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
	"gracebridge/internal/node/systemd"
)

// Node is how a node is put together.
type Node struct {
	Endpoint                 cri.Endpoint
	Runtime                  grace.Runtime
	RuntimeVersion           string
	RuntimeUnit, KubeletUnit grace.Unit
	// RuntimeConfigFile is empty unless the runtime was started with one.
	RuntimeConfigFile string
	// CgroupDriver is empty if neither the runtime nor kubelet says.
	CgroupDriver  string
	CgroupV1, NRI bool
	// Kubelet is nil if it is not running, or not as a process of its own.
	Kubelet *Kubelet
	// KubeletErr says why its endpoint is not known for sure.
	KubeletErr error
	// ProxySocket is set if systemd holds the proxy's socket.
	ProxySocket bool
}

// Combined reports whether one unit is both kubelet and the runtime.
func (n Node) Combined() bool { return n.RuntimeUnit == n.KubeletUnit }

// Detect needs the runtime to be up. With an error, it returns what it found so far.
func Detect(ctx context.Context, c config.Config, paths config.Paths, manager *systemd.Manager) (Node, error) {
	n := Node{RuntimeUnit: c.RuntimeUnit, KubeletUnit: c.KubeletUnit}
	_, err := os.Stat(paths.Host("/sys/fs/cgroup/cgroup.controllers"))
	n.CgroupV1 = err != nil
	_, err = os.Stat(c.NRISocket(paths))
	n.NRI = err == nil
	if manager != nil {
		socket, _ := manager.Status(ctx, SocketUnit)
		n.ProxySocket = socket.Active()
	}
	// Without kubelet's settings there is still much to be done.
	if n.Kubelet, n.KubeletErr = FindKubelet(paths); n.Kubelet != nil {
		n.CgroupDriver = n.Kubelet.CgroupDriver
		if n.Kubelet.Flag(EndpointFlag) != "" {
			n.KubeletErr = nil
		}
		// What an earlier run found out may no longer hold.
		earlier, _ := os.ReadFile(paths.Detected())
		detected, _ := config.Parse(earlier)
		endpoint := c.ContainerRuntimeEndpoint
		chosen := endpoint != "" && (endpoint != detected.ContainerRuntimeEndpoint || endpoint == config.File{Paths: paths}.Endpoint())
		if theirs := n.Kubelet.Endpoint(); !chosen && !IsProxy(theirs, c, paths) && !theirs.Dead() {
			if _, err := os.Stat(string(theirs)); err == nil {
				c.ContainerRuntimeEndpoint = config.Socket(theirs)
			}
		}
	}
	if n.Endpoint, err = RuntimeEndpoint(c, paths); err != nil {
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
	process := processAt(paths.Root, pid)
	n.RuntimeConfigFile = cmp.Or(process.Flag("--config"), process.Flag("-c"))
	n.RuntimeUnit = serviceOf(ctx, manager, pid, cmp.Or(c.RuntimeUnit, n.Runtime.Unit()))
	switch {
	case n.Kubelet != nil:
		n.KubeletUnit = serviceOf(ctx, manager, n.Kubelet.PID, n.KubeletUnit)
	case slices.Contains(config.DistributionUnits, n.RuntimeUnit):
		n.KubeletUnit = n.RuntimeUnit
	default:
		n.KubeletUnit = distributionUnless(ctx, manager, n.KubeletUnit)
	}
	return n, nil
}

// distributionUnless finds the distribution that runs kubelet beside a runtime
// of the node's own, unless kubelet's own unit is running.
func distributionUnless(ctx context.Context, manager *systemd.Manager, kubelet grace.Unit) grace.Unit {
	if status, err := manager.Status(ctx, kubelet); err != nil || status.Live() {
		return kubelet
	}
	for _, unit := range config.DistributionUnits {
		if status, _ := manager.Status(ctx, unit); status.Live() {
			return unit
		}
	}
	return kubelet
}

// serviceOf falls back for a process in no service: one started by hand, or
// systemd itself behind an activated socket.
func serviceOf(ctx context.Context, manager *systemd.Manager, pid int, fallback grace.Unit) grace.Unit {
	name, _ := manager.UnitOf(ctx, pid)
	if unit, err := grace.ParseUnit(string(name)); err == nil && strings.HasSuffix(string(unit), ".service") {
		return unit
	}
	return fallback
}

func (n *Node) askRuntime(ctx context.Context) error {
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
