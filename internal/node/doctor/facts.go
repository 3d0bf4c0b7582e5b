package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/bridge/survey"
	"gracebridge/internal/node/drain/forecast"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/volume"
	"gracebridge/internal/node/host"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/node/notice"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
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
	// System is the operating system, if it needs anything special.
	System host.Distribution
	// MayReload says whether gracebridge may reload systemd while pods run.
	MayReload bool
	// Cloud is the one that the firmware names. Notices is what the daemon has had from the configured one.
	Cloud    config.Cloud
	Notices  notice.Status
	Platform plan.Platform
	// Node has an error if the runtime is down, and then holds what could be found without it.
	Node Fact[host.Layout]
	// ProxyErr is set if kubelet uses our proxy, and cannot reach the runtime through it.
	ProxyErr      error
	RuntimeConfig Fact[host.RuntimeConfig]
	Units         Fact[Units]
	First         Fact[First]
	Cycle         Fact[[]grace.Unit]
	Containers    Fact[[]survey.Container]
	Pods          Fact[forecast.Forecast]
	// VolumeUsers are by pod UID.
	VolumeUsers Fact[map[string]bool]
	// LastReport is that of the last drain that touched a pod, or nil.
	LastReport Fact[*report.Report]
	// CordonLeft has an error if kubelet's credentials do not reach the API server.
	CordonLeft   Fact[bool]
	PeersHidden  Fact[bool]
	KubectlUnits Fact[[]grace.Unit]
	// Installed and Drained are for the caller to fill in.
	Installed host.Installed
	Drained   bool
}

// Units is what systemd says of ours.
type Units struct {
	DaemonActive, DrainActive, KubeletMissing bool
	// DrainLacks are the orderings that the drain unit should have, and has not.
	DrainLacks []string
	// DrainOutdated is set if the drain unit's files have changed since systemd read them.
	DrainOutdated bool
}

// First is the state of the unit that runs the drain before any service stops.
type First struct {
	// Ordered is set if systemd has loaded the drop-in that orders services before it.
	Active, Ordered bool
	// Rivals are services that a shutdown would start during the drain.
	Rivals []string
}

// Systemd is the part of the service manager that doctor asks.
type Systemd interface {
	bridge.Systemd
	host.Systemd
	host.StopCommands
	NeedsReload(ctx context.Context, unit grace.Unit) (bool, error)
	OrderLacking(ctx context.Context, unit grace.Unit, want grace.Settings) ([]string, error)
	StartedAtShutdown(ctx context.Context) ([]grace.Unit, error)
}

// GatherEssentials returns the facts of the checks that can fail, but for Pods and Containers, which the daemon has already.
func GatherEssentials(ctx context.Context, c config.Config, paths config.Paths, connection Fact[Systemd]) Facts {
	manager, systemdErr := connection.Value, connection.Err
	if systemdErr != nil {
		manager = nil
	}
	f := Facts{System: host.OperatingSystem(paths), MayReload: bridge.MayReloadLive(c, paths)}
	f.Node = fact(host.Detect(ctx, c, paths, manager))
	machine := f.Node.Value
	f.Config = withDetected(c, f.Node)
	// The checks go by the units that are running, whatever the configuration says.
	f.Config.Chosen.RuntimeUnit, f.Config.Chosen.KubeletUnit = cmp.Or(machine.RuntimeUnit, machine.Runtime.Unit()), machine.KubeletUnit
	if k := machine.Kubelet; k != nil && host.IsProxy(k.Endpoint(), c, paths) {
		f.ProxyErr = host.PingAt(ctx, k.Endpoint())
	}
	f.RuntimeConfig = fact(host.ReadRuntimeConfig(paths, machine.RuntimeConfigFile))
	f.Units.Err, f.Cycle.Err = systemdErr, systemdErr
	if systemdErr == nil {
		f.Units, f.Cycle = fact(readUnits(ctx, manager, f.Config)), fact(host.OrderingCycle(ctx, manager, f.Config))
	}
	return f
}

// withDetected has the checks go by what install would find, if it has not run.
func withDetected(c config.Config, machine Fact[host.Layout]) config.Config {
	if machine.Err == nil && c.Detected == (config.Detected{}) {
		c.Detected = machine.Value.Detected(c.Detected)
	}
	return c
}

// Gather changes nothing, and gets as far as it can with each fact.
func Gather(ctx context.Context, c config.Config, paths config.Paths, connection Fact[Systemd]) Facts {
	f := GatherEssentials(ctx, c, paths, connection)
	c, machine, manager := withDetected(c, f.Node), f.Node.Value, connection.Value
	f.Cloud, f.Notices, f.Platform = notice.Detect(paths), notice.LoadStatus(notice.Chosen(c, paths), paths), notice.Platform(c, paths)
	f.VolumeUsers = fact(volume.HostOf(paths, c).Users())
	f.LastReport = fact(journal.HistoryAt(paths).LastToStopPods())
	if errors.Is(f.LastReport.Err, report.ErrNone) {
		f.LastReport.Err = nil
	}
	f.CordonLeft, f.PeersHidden = askCluster(ctx, c, paths)
	f.First.Err, f.KubectlUnits.Err = connection.Err, connection.Err
	if connection.Err == nil {
		f.KubectlUnits = fact(host.KubectlUnits(ctx, manager, paths, f.Config.Machine().KubeletUnit))
		f.First = fact(readFirst(ctx, manager))
	}
	f.Pods.Err = f.Node.Err
	if f.Pods.Err == nil {
		f.Pods = fact(takeForecast(ctx, machine.Endpoint, c, paths))
	}
	f.Containers.Err = cmp.Or(f.Pods.Err, connection.Err)
	if f.Containers.Err == nil {
		running := survey.Of(f.Pods.Value.Listed, machine.Runtime, c.Policy())
		f.Containers = fact(running.Status(ctx, manager, bridge.DropIns{Dir: paths.RuntimeUnits()}, nil))
	}
	return f
}

func askCluster(ctx context.Context, c config.Config, paths config.Paths) (cordonLeft, peersHidden Fact[bool]) {
	cluster, err := kube.LogIn(ctx, c, paths)
	if errors.Is(err, kube.ErrNoKubeconfig) || journal.StoreAt(paths).Draining() {
		return cordonLeft, peersHidden
	} else if err != nil {
		return fact(false, err), fact(false, err)
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	cordonLeft = fact(cluster.Cordoned(ctx))
	may, err := cluster.MayListNodes(ctx)
	return cordonLeft, fact(err == nil && !may, err)
}

func takeForecast(ctx context.Context, endpoint cri.Endpoint, c config.Config, paths config.Paths) (forecast.Forecast, error) {
	client, err := host.Dial(endpoint)
	if err != nil {
		return forecast.Forecast{}, err
	}
	defer client.Close()
	return forecast.Take(ctx, client, c, paths, c.ShutdownGracePeriod)
}

// readFirst finds out whether the drain goes before every service, and which it does not hold back.
func readFirst(ctx context.Context, manager Systemd) (First, error) {
	status, statusErr := manager.Status(ctx, host.DrainFirstUnit)
	// The list of the units that it holds back is as of the last reload.
	heldBack, afterErr := manager.After(ctx, host.DrainFirstUnit)
	started, startedErr := manager.StartedAtShutdown(ctx)
	first := First{Active: status.Active(), Ordered: slices.Contains(heldBack, grace.DrainUnit)}
	for _, unit := range started {
		if !strings.HasSuffix(string(unit), ".service") || first.Active && slices.Contains(heldBack, unit) {
			continue
		}
		// One that waits for shutdown.target runs after the drain unit, as the rest of the shutdown does.
		after, _ := manager.After(ctx, unit)
		runsAfterDrain := slices.Contains(after, "shutdown.target") || slices.Contains(after, grace.DrainUnit)
		if own, _ := manager.Status(ctx, unit); own.Exists && !runsAfterDrain {
			first.Rivals = append(first.Rivals, string(unit))
		}
	}
	return first, errors.Join(statusErr, afterErr, startedErr)
}

func readUnits(ctx context.Context, manager Systemd, c config.Config) (Units, error) {
	daemon, daemonErr := manager.Status(ctx, host.DaemonUnit)
	drainUnit, drainErr := manager.Status(ctx, grace.DrainUnit)
	kubelet, kubeletErr := manager.Status(ctx, c.Machine().KubeletUnit)
	u := Units{DaemonActive: daemon.Active(), DrainActive: drainUnit.Active(), KubeletMissing: !kubelet.Exists}

	want := host.DrainOrder(c)
	want.After = append(want.After, grace.BusUnit)
	var orderErr error
	if drainUnit.Exists {
		u.DrainLacks, orderErr = manager.OrderLacking(ctx, grace.DrainUnit, want)
		u.DrainOutdated, _ = manager.NeedsReload(ctx, grace.DrainUnit)
	}
	return u, errors.Join(daemonErr, drainErr, kubeletErr, orderErr)
}
