package doctor

import (
	"cmp"
	"context"
	"errors"
	"time"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/bridge"
	"gracebridge/internal/bridge/survey"
	"gracebridge/internal/config"
	"gracebridge/internal/drain/forecast"
	"gracebridge/internal/drain/journal"
	"gracebridge/internal/drain/report"
	"gracebridge/internal/drain/volume"
	"gracebridge/internal/node"
	"gracebridge/internal/node/systemd"
)

// Fact is a value, or why it is not known.
type Fact[T any] struct {
	Value T
	Err   error
}

func fact[T any](value T, err error) Fact[T] { return Fact[T]{value, err} }

// Facts are all that the checks look at.
type Facts struct {
	// Config has the units that were detected.
	Config config.Config
	// Node has an error if the runtime is down, and then holds what could be found without it.
	Node Fact[node.Layout]
	// ProxyErr is set if kubelet uses our proxy, and cannot reach the runtime through it.
	ProxyErr      error
	RuntimeConfig Fact[node.RuntimeConfig]
	Units         Fact[Units]
	Cycle         Fact[[]grace.Unit]
	Containers    Fact[[]survey.Container]
	Pods          Fact[forecast.Forecast]
	// VolumeUsers are by pod UID.
	VolumeUsers     Fact[map[string]bool]
	KubeletInhibits Fact[bool]
	// LastReport is that of the last drain that touched a pod, or nil.
	LastReport Fact[*report.Report]
}

// Units is what systemd says of ours.
type Units struct {
	DaemonActive, DrainActive, KubeletMissing bool
	// DrainLacks are the orderings that the drain unit should have, and has not.
	DrainLacks []string
	// ForcedAfter is how long systemd lets a power-off take.
	ForcedAfter time.Duration
}

// Gather changes nothing, and gets as far as it can with each fact.
func Gather(ctx context.Context, c config.Config, paths config.Paths) Facts {
	manager, systemdErr := systemd.Connect(ctx, paths.Root)
	var units node.Systemd
	if systemdErr == nil {
		defer manager.Close()
		units = manager
	}
	f := Facts{Config: c, Node: fact(node.Detect(ctx, c, paths, units))}
	machine := f.Node.Value
	// The checks go by the units that are running, whatever the configuration says.
	f.Config.Chosen.RuntimeUnit, f.Config.Chosen.KubeletUnit = cmp.Or(machine.RuntimeUnit, machine.Runtime.Unit()), machine.KubeletUnit
	if k := machine.Kubelet; k != nil && node.IsProxy(k.Endpoint(), c, paths) {
		f.ProxyErr = node.PingAt(ctx, k.Endpoint())
	}
	f.RuntimeConfig = fact(node.ReadRuntimeConfig(paths, machine.RuntimeConfigFile))
	f.VolumeUsers = fact(volume.Host{KubeletRoot: paths.Host(string(c.Machine().KubeletRootDir))}.Users())
	f.KubeletInhibits = fact(kubeletInhibits(ctx, machine, paths))
	if f.LastReport = fact(journal.HistoryAt(paths).LastToStopPods()); errors.Is(f.LastReport.Err, report.ErrNone) {
		f.LastReport.Err = nil
	}

	f.Units.Err, f.Cycle.Err = systemdErr, systemdErr
	if systemdErr == nil {
		f.Units, f.Cycle = fact(readUnits(ctx, manager, f.Config)), fact(node.OrderingCycle(ctx, manager, f.Config))
	}

	listed, err := []cri.Pod(nil), f.Node.Err
	if err == nil {
		listed, err = listPods(ctx, machine.Endpoint)
	}
	f.Pods.Err, f.Containers.Err = err, cmp.Or(err, systemdErr)
	if err == nil {
		f.Pods = fact(forecast.New(listed, c, paths, c.ShutdownGracePeriod))
	}
	if f.Containers.Err == nil {
		f.Containers = fact(survey.Of(listed, machine.Runtime, c.Policy()).Status(ctx, bridge.Manager{Manager: manager}, bridge.DropIns{Dir: paths.RuntimeUnits()}, nil))
	}
	return f
}

func listPods(ctx context.Context, endpoint cri.Endpoint) ([]cri.Pod, error) {
	client, err := node.Dial(endpoint)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return cri.ListPods(ctx, client)
}

func kubeletInhibits(ctx context.Context, machine node.Layout, paths config.Paths) (bool, error) {
	if !shutsDownGracefully(machine) {
		return false, nil
	}
	// Without a bus or logind, kubelet holds none.
	logind, err := systemd.ConnectLogind(ctx, paths.Root)
	if err != nil {
		return false, ctx.Err()
	}
	defer logind.Close()
	held, _ := logind.Delays(ctx, "kubelet")
	return held, ctx.Err()
}

func shutsDownGracefully(machine node.Layout) bool {
	if machine.Kubelet == nil {
		return false
	}
	_, on := machine.Kubelet.ShutdownAllowance(0)
	return on
}

func readUnits(ctx context.Context, manager *systemd.Manager, c config.Config) (Units, error) {
	daemon, daemonErr := manager.Status(ctx, node.DaemonUnit)
	drainUnit, drainErr := manager.Status(ctx, grace.DrainUnit)
	kubelet, kubeletErr := manager.Status(ctx, c.Machine().KubeletUnit)
	microseconds, timeoutErr := systemd.Property[uint64](ctx, manager, "poweroff.target", "Unit", "JobTimeoutUSec")
	u := Units{DaemonActive: daemon.Active(), DrainActive: drainUnit.Active(), KubeletMissing: !kubelet.Exists, ForcedAfter: grace.Seconds(int64(microseconds / 1e6))}

	want := node.DrainOrder(c)
	want.After = append(want.After, grace.BusUnit)
	var orderErr error
	if drainUnit.Exists {
		u.DrainLacks, orderErr = bridge.Manager{Manager: manager}.OrderLacking(ctx, grace.DrainUnit, want)
	}
	return u, errors.Join(daemonErr, drainErr, kubeletErr, timeoutErr, orderErr)
}
