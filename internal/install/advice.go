package install

import (
	"fmt"

	"gracebridge/grace"
)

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
		"That file is the output of 'ctr oci spec', without process.rlimits, which would limit\nevery container to 1024 open files, and with this added:\n\n\"hooks\": {\n  \"createRuntime\": %[1]s,\n  \"poststop\": %[1]s\n}\n", hook)
}
