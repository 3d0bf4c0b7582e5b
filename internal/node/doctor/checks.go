package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/host"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

var checks = []check{
	{"unsupported-system", Fail, unsupportedSystem,
		"Use kubelet's own graceful shutdown on this node."},
	{"runtime-unreachable", Fail, runtimeUnreachable,
		"Start the runtime, or set containerRuntimeEndpoint."},
	{"proxy-unreachable", Fail, proxyUnreachable,
		"Run 'gracebridge install --mode proxy', or point kubelet back at the runtime."},
	{"no-way-in", Fail, noWayIn,
		"Run 'gracebridge install'; if you have, see 'journalctl -u gracebridge'."},
	{"scopes-differ", Fail, scopesDiffer,
		"Run 'gracebridge install'. With liveReload off, reload systemd when that is safe, or restart these pods."},
	{"drain-inactive", Fail, drainInactive,
		"Run 'gracebridge install'."},
	{"drain-misordered", Fail, drainMisordered,
		"Run 'gracebridge install', which writes the order from the configuration."},
	{"ordering-cycle", Fail, orderingCycle,
		"Take the second unit out of keepRunning, or order it earlier; then run 'gracebridge install'."},
	{"kubelet-cuts-short", Fail, kubeletCutsShort,
		"Run 'gracebridge install --replace-kubelet-shutdown', or raise shutdownGracePeriod in kubelet's configuration."},
	{"kubelet-limits-unknown", Fail, kubeletLimitsUnknown,
		"Turn off shutdownGracePeriod in kubelet's configuration, and restart kubelet. The drain does that work."},
	{"kubelet-shutdown-back", Fail, kubeletShutdownBack,
		"Turn it off where kubelet's configuration comes from, which on EKS is the NodeConfig. Then run 'gracebridge install'."},
	{"drain-not-first", Warn, drainNotFirst,
		"Run 'gracebridge install'. With liveReload off, reload systemd when that is safe."},
	{"shutdown-rival", Warn, shutdownRival,
		"Disable any that stops containers. Order the others with Before=gracebridge-drain-first.service, as 'gracebridge install' does."},
	{"kubectl-at-shutdown", Warn, kubectlAtShutdown,
		"Remove it if it only drains the node. To keep it, run 'gracebridge install' again."},
	{"kubelet-unit-missing", Warn, kubeletUnitMissing,
		"Set kubeletUnit to the unit that runs kubelet; then run 'gracebridge install'."},
	{"cgroupfs-driver", Warn, cgroupfsDriver,
		"Use the systemd cgroup driver in both kubelet and the runtime."},
	{"cgroup-v1", Warn, cgroupV1,
		"Boot with systemd.unified_cgroup_hierarchy=1."},
	{"budget-too-long", Warn, budgetTooLong,
		"Lower shutdownGracePeriod, or raise JobTimeoutSec of poweroff.target and reboot.target."},
	{"pods-cut-short", Warn, podsCutShort,
		"Raise shutdownGracePeriod or the phase's reserve; see 'gracebridge plan'."},
	{"kubelet-no-inhibitor", Warn, kubeletNoInhibitor,
		"Take shutdownGracePeriod out of kubelet's configuration; the drain does that work."},
	{"stop-signal-ignored", Warn, stopSignalIgnored,
		"Start the program with exec, or behind an init such as tini, or give it a handler for the signal."},
	{"wildcard-annotations", Warn, wildcardAnnotations,
		"List exact keys, and only in container_annotations."},
	{"crio-socket-name", Warn, crioSocketName,
		"Use a socket whose path ends in run/crio/crio.sock, as 'gracebridge install --mode proxy' does."},
	{"storage-phase", Warn, storagePhase,
		"Give the storage pods a later phase in the configuration."},
	{"cluster-unreachable", Warn, clusterUnreachable,
		"Check the network, and that kubeconfig names kubelet's file. Until then a drain cannot hand pods over."},
	{"cannot-list-nodes", Warn, cannotListNodes,
		"Run '" + plan.GrantListing + "', once for the cluster."},
	{"notices-off", Warn, noticesOff,
		"Set 'notices: auto' in the configuration, and run 'gracebridge install'."},
	{"notices-failing", Warn, noticesFailing,
		"See 'journalctl -u gracebridge', and check that the host may reach the metadata service."},
	{"notice-received", Warn, noticeReceived,
		"None is needed. The daemon drains the node in time, and brings it back if the notice is withdrawn."},
	{"platform-time-unknown", Warn, platformTimeUnknown,
		"Set platformGracePeriod to the time that a stop takes on your machines."},
	{"node-drained", Warn, nodeDrained,
		"When the work on the node is done, run 'gracebridge resume', or reboot."},
	{"cordon-left", Warn, cordonLeft,
		"Run 'gracebridge resume'. After a boot the daemon lifts it: see 'journalctl -u gracebridge'."},
	{"killed-last-time", Warn, killedLastTime,
		"See 'gracebridge report' for why."},
}

func findingIf(condition bool, format string, args ...any) string {
	if condition {
		return fmt.Sprintf(format, args...)
	}
	return ""
}

// some returns the text followed by the first few names, or "" if there are no names.
func some(text string, names []string) string {
	const most = 5
	list := strings.Join(names[:min(len(names), most)], "; ")
	return findingIf(len(names) > 0, "%s: %s%s", text, list, findingIf(len(names) > most, "; and %d more", len(names)-most))
}

func unsupportedSystem(f Facts) (string, error) {
	return findingIf(f.System.Check() != nil, "%v", f.System.Check()), nil
}

func clusterUnreachable(f Facts) (string, error) {
	if errors.Is(f.CordonLeft.Err, fs.ErrPermission) {
		return "", f.CordonLeft.Err
	}
	return findingIf(f.CordonLeft.Err != nil, "the Node cannot be read with kubelet's credentials: %v", f.CordonLeft.Err), nil
}

func cannotListNodes(f Facts) (string, error) {
	// With any other setting, no pod stays for this reason.
	hidden := f.PeersHidden.Value && f.Config.HandOver == config.AtPowerOff
	const text = "the node may not list Nodes, so it cannot tell whether another could take its pods, and they all stay at a power-off"
	return findingIf(hidden, text), f.PeersHidden.Err
}

func runtimeUnreachable(f Facts) (string, error) {
	return findingIf(f.Node.Err != nil, "%v", f.Node.Err), nil
}

func proxyUnreachable(f Facts) (string, error) {
	return findingIf(f.Node.Err == nil && f.ProxyErr != nil, "kubelet uses gracebridge's proxy, which fails at %v", f.ProxyErr), f.Node.Err
}

func noWayIn(f Facts) (string, error) {
	none := f.Units.Err == nil && !f.Units.Value.DaemonActive && len(f.RuntimeConfig.Value.NamesUs) == 0
	return findingIf(none, "the daemon is not running, and the runtime uses neither our wrapper nor our hook"), f.Units.Err
}

func scopesDiffer(f Facts) (string, error) {
	var names []string
	for _, c := range f.Containers.Value {
		// One without a scope or a grace period has no settings to be wrong.
		if !c.Protected && c.Scope != "" && c.Asked != nil {
			names = append(names, fmt.Sprintf("%s/%s %s (%s)", c.Namespace, c.Pod, c.Container, c.Reason))
		}
	}
	return some("the scopes of these containers have the wrong stop timeout or order", names), f.Containers.Err
}

func drainInactive(f Facts) (string, error) {
	const text = "%s is not active, so a shutdown would not drain the node"
	return findingIf(f.Units.Err == nil && !f.Units.Value.DrainActive, text, grace.DrainUnit), f.Units.Err
}

func drainMisordered(f Facts) (string, error) {
	return some(string(grace.DrainUnit)+" is", f.Units.Value.DrainLacks), f.Units.Err
}

func orderingCycle(f Facts) (string, error) {
	const text = "these units form an ordering cycle, so systemd would skip one of them: %v"
	return findingIf(f.Cycle.Value != nil, text, f.Cycle.Value), f.Cycle.Err
}

func kubeletUnitMissing(f Facts) (string, error) {
	const text = "there is no %s, so kubelet may start pods again while they are drained"
	return findingIf(f.Units.Err == nil && f.Units.Value.KubeletMissing, text, f.Config.Machine().KubeletUnit), f.Units.Err
}

func cgroupfsDriver(f Facts) (string, error) {
	machine := f.Node.Value
	text := "containers have no scopes, so nothing protects them if the drain fails"
	if machine.Combined() {
		text += ". Kubelet also runs through the drain and can start them again, so their volumes are flushed and left mounted"
	}
	return findingIf(machine.CgroupDriver == "cgroupfs", "%s", text), f.Node.Err
}

func cgroupV1(f Facts) (string, error) {
	return findingIf(f.Node.Value.CgroupV1, "the node uses cgroup v1, which gracebridge is not tested on"), nil
}

func budgetTooLong(f Facts) (string, error) {
	limits, budget := f.Pods.Value.Limits, f.Config.ShutdownGracePeriod
	const text = "shutdownGracePeriod is %s, but systemd forces the power off after %s, so a shutdown's drain gets %s"
	return findingIf(limits.Budget(budget) < budget, text,
		term.Seconds(budget), term.Seconds(limits.ForcedAfter), term.Seconds(limits.Budget(budget))), f.Pods.Err
}

// eachPod calls visit with each pod, the index of its phase, and its place in the plan.
func (f Facts) eachPod(visit func(pod plan.Pod, phase int, planned plan.PlannedPod)) {
	byUID := map[string]plan.Pod{}
	for _, pod := range f.Pods.Value.Live {
		byUID[pod.UID] = pod
	}
	for i, phase := range f.Pods.Value.Plan.Phases {
		for _, planned := range phase.Pods {
			visit(byUID[planned.UID], i, planned)
		}
	}
}

// cutShort names the pods that get less than they ask for, either because of kubelet or not.
func (f Facts) cutShort(byKubelet bool) (names []string) {
	f.eachPod(func(_ plan.Pod, _ int, p plan.PlannedPod) {
		if p.CutShort && (p.LimitedBy == plan.ByKubelet) == byKubelet {
			names = append(names, fmt.Sprintf("%s/%s (%s of %s)", p.Namespace, p.Name, p.Allowance, p.Asked))
		}
	})
	return names
}

func podsCutShort(f Facts) (string, error) {
	return some("these pods may get less time than they ask for", f.cutShort(false)), f.Pods.Err
}

func kubeletCutsShort(f Facts) (string, error) {
	const text = "kubelet's own graceful shutdown goes first, and gives these pods less time than they ask for"
	return some(text, f.cutShort(true)), f.Pods.Err
}

func kubeletLimitsUnknown(f Facts) (string, error) {
	unread := f.Pods.Value.Limits.KubeletUnread
	return findingIf(unread != nil, "%v", unread), f.Pods.Err
}

func kubeletShutdownBack(f Facts) (string, error) {
	back := f.Installed.ReplacedKubeletShutdown && len(f.Pods.Value.Limits.Kubelet) > 0
	return findingIf(back, "install turned kubelet's own graceful shutdown off, and it is on again"), f.Pods.Err
}

func kubectlAtShutdown(f Facts) (string, error) {
	var names []string
	for _, unit := range f.KubectlUnits.Value {
		if !slices.Contains(f.Installed.KubectlUnits, unit) {
			names = append(names, string(unit))
		}
	}
	const text = "these services, which install has not seen, run kubectl as they stop, and a shutdown's drain waits up to a minute for them"
	return some(text, names), f.KubectlUnits.Err
}

func kubeletNoInhibitor(f Facts) (string, error) {
	kubelet := f.Node.Value.Kubelet
	configured := kubelet != nil && len(kubelet.ShutdownLevels()) > 0
	idle := configured && f.Pods.Err == nil && len(f.Pods.Value.Limits.Kubelet) == 0
	return findingIf(idle, "kubelet's graceful shutdown is configured, but does nothing: kubelet holds no inhibitor"), f.Pods.Err
}

func stopSignalIgnored(f Facts) (string, error) {
	var names []string
	f.eachPod(func(_ plan.Pod, _ int, p plan.PlannedPod) {
		for _, container := range p.IgnoresStopSignal {
			names = append(names, fmt.Sprintf("%s/%s %s", p.Namespace, p.Name, container))
		}
	})
	const text = "the first process of these containers ignores its stop signal, so kubectl delete kills them when their grace period ends"
	return some(text, names), f.Pods.Err
}

func drainNotFirst(f Facts) (string, error) {
	switch first := f.First.Value; {
	// Without the drain unit there is no drain to go first, and drain-inactive says so.
	case f.First.Err != nil || !f.Units.Value.DrainActive:
		return "", f.First.Err
	case !first.Active:
		return fmt.Sprintf("%s is not active, so the host's services would stop during the drain", host.DrainFirstUnit), nil
	default:
		return findingIf(!first.Ordered, "systemd has not loaded the drop-in that keeps the host's services running during the drain"), nil
	}
}

func shutdownRival(f Facts) (string, error) {
	return some("a shutdown would start these services while pods are still stopping", f.First.Value.Rivals), f.First.Err
}

func wildcardAnnotations(f Facts) (string, error) {
	const text = "these settings of the runtime let a pod set properties of a systemd unit"
	return some(text, f.RuntimeConfig.Value.Wildcards), f.RuntimeConfig.Err
}

func crioSocketName(f Facts) (string, error) {
	machine := f.Node.Value
	if machine.Runtime != grace.CRIO || machine.Kubelet == nil {
		return "", f.Node.Err
	}
	endpoint := machine.Kubelet.Endpoint()
	const text = "kubelet does not take %s for CRI-O, and gets its stats another way"
	return findingIf(!strings.HasSuffix(string(endpoint), "run/crio/crio.sock"), text, endpoint), nil
}

// servesStorage also goes by the names of containers, which are too weak a sign to decide a pod's phase.
func servesStorage(pod plan.Pod) bool {
	return pod.Role == config.Storage || pod.Role == config.NFS ||
		slices.ContainsFunc(pod.Containers, func(c plan.Container) bool { return strings.HasSuffix(c.Name, "registrar") })
}

func storagePhase(f Facts) (string, error) {
	lastUser, userPhase := "", -1
	f.eachPod(func(pod plan.Pod, phase int, p plan.PlannedPod) {
		if f.VolumeUsers.Value[p.UID] && !servesStorage(pod) {
			lastUser, userPhase = p.Namespace+"/"+p.Name, phase
		}
	})
	var names []string
	f.eachPod(func(pod plan.Pod, phase int, p plan.PlannedPod) {
		if phase <= userPhase && servesStorage(pod) {
			names = append(names, p.Namespace+"/"+p.Name)
		}
	})
	text := "these pods serve storage, and would stop no later than " + lastUser + ", which has a volume"
	return some(text, names), cmp.Or(f.Pods.Err, f.VolumeUsers.Err)
}

func nodeDrained(f Facts) (string, error) {
	return findingIf(f.Drained, "the node has been drained, or is being drained, and takes no new pods"), nil
}

func cordonLeft(f Facts) (string, error) {
	const text = "no drain is running, but the Node still has the last drain's cordon and load balancer label"
	return findingIf(f.CordonLeft.Value, text), f.CordonLeft.Err
}

func killedLastTime(f Facts) (string, error) {
	var names []string
	if last := f.LastReport.Value; last != nil && last.Outcome != report.Running {
		for _, pod := range last.Pods {
			for _, c := range pod.Containers {
				if c.Outcome != report.Finished && c.Outcome != report.Spared && c.Outcome != report.Unknown {
					names = append(names, fmt.Sprintf("%s %s", pod, c.Name))
				}
			}
		}
	}
	return some("these containers did not finish at the last drain", names), f.LastReport.Err
}
