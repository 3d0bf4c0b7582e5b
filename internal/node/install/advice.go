package install

import (
	"context"
	"fmt"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/host"
	"gracebridge/internal/node/notice"
)

// advise says what is left for the administrator to do, or to know.
func (in *Installer) advise(ctx context.Context, system host.Distribution, machine host.Layout, t transition) {
	if system.LosesEtc && !in.Repeated {
		in.say("\n%s loses /etc at each boot, so this install ends at the next one, and no drain cordons the Node or\n"+
			"hands pods over. The Helm chart installs again at each boot. If a script of yours does, have it\n"+
			"run 'systemctl enable %s' too.", system.Name, host.DaemonUnit)
	}
	kubeletShutdown := machine.Kubelet != nil && len(machine.Kubelet.ShutdownLevels()) > 0
	switch nodeadm, _ := in.systemd.Status(ctx, "nodeadm-config.service"); {
	case nodeadm.Exists && (kubeletShutdown || t.record.ReplaceKubeletShutdown):
		in.say("\n%s", nodeConfigAdvice)
	case kubeletShutdown && !t.record.ReplaceKubeletShutdown:
		in.say("\nKubelet's own graceful shutdown is on. It goes before the drain, and may give pods less time.\n" +
			"To turn it off, run 'gracebridge install --replace-kubelet-shutdown', which restarts kubelet.")
	}
	for _, unit := range t.record.KubectlUnits {
		in.say("\n%s runs kubectl as it stops. A shutdown's drain stops it first, while kubelet is up.", unit)
	}
	if cloud := notice.Detect(in.Paths); cloud != config.NoCloud && t.config.Notices.Cloud == config.NoCloud {
		in.say("\nThis machine is on %s, which warns before it cuts the power. To drain the node at\n"+
			"such a warning, set 'notices: auto' in the configuration, and install again.", cloud.Name())
	}
	runtimeConfig, _ := host.ReadRuntimeConfig(in.Paths, machine.RuntimeConfigFile)
	advice := runtimeAdvice(t.record.Mode, machine.Runtime, runtimeConfig.Version, t.record.BinDir)
	if advice != "" && len(runtimeConfig.NamesUs) == 0 {
		in.say("\n%s", advice)
	}
	if t.record.Mode == Hook && machine.Runtime == grace.CRIO && in.hookDir() == otherHookDir {
		in.say("\n/usr is read-only, so the hook is in %s. Unless CRI-O reads that folder\n"+
			"already, set this in /etc/crio/crio.conf.d/, then restart CRI-O:\n\n[crio.runtime]\nhooks_dir = [%[2]q, %[1]q]",
			otherHookDir, usualHookDir)
	}
}

const nodeConfigAdvice = `EKS writes kubelet's configuration anew at every boot, which turns kubelet's own graceful
shutdown on again. That goes before the drain, and may give pods less time. To keep it off,
add this to the NodeConfig in the user data of the node group:

apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  kubelet:
    config:
      shutdownGracePeriod: 0s
      shutdownGracePeriodCriticalPods: 0s`

// runtimeAdvice is what a mode needs in the runtime's configuration, or "".
// containerd's file is the administrator's: its keys differ between versions,
// imports replace whole sections, and some distributions generate it.
func runtimeAdvice(mode Mode, runtime grace.Runtime, version int64, binDir string) string {
	wrapper := binDir + "/" + runcWrapper
	switch {
	case mode != Runc && mode != Hook, mode == Hook && runtime == grace.CRIO:
		return ""
	case runtime == grace.CRIO:
		return fmt.Sprintf("Set this in /etc/crio/crio.conf.d/, then restart CRI-O:\n\n[crio.runtime.runtimes.runc]\nruntime_path = %q\n\n"+
			"For crun, use its table and %s.\n", wrapper, crunWrapper)
	}

	plugin := "cri"
	switch {
	case version >= 3:
		plugin = `"io.containerd.cri.v1.runtime"`
	case version == 2:
		plugin = `"io.containerd.grpc.v1.cri"`
	}
	table := "plugins." + plugin + ".containerd.runtimes.runc"
	text := fmt.Sprintf("Set these keys in containerd's configuration (version %d), in the tables that it has\n"+
		"and beside their other keys, then restart containerd:\n\n[%s]\ncontainer_annotations = [%q, %q]\n",
		max(version, 1), table, grace.TerminationKey, grace.DeletionKey)
	if mode == Runc {
		return text + fmt.Sprintf("[%s.options]\nBinaryName = %q\n\nFor crun, name %s.\n", table, wrapper, crunWrapper)
	}
	hook := fmt.Sprintf(`[{"path": %q, "args": [%q, "hook"]}]`, wrapper, runcWrapper)
	return text + fmt.Sprintf("base_runtime_spec = \"/etc/containerd/base-spec.json\"\n\n"+
		"That file is the output of 'ctr oci spec', without process.rlimits, which would limit\n"+
		"every container to 1024 open files, and with this added:\n\n"+
		"\"hooks\": {\n  \"createRuntime\": %[1]s,\n  \"poststop\": %[1]s\n}\n", hook)
}
