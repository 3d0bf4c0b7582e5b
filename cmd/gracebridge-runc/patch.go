package main

import (
	"fmt"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/safefile"
	"gracebridge/oci"
)

// maxSpecSize limits config.json, and the state that a hook is given.
const maxSpecSize = 16 << 20

// patch only warns: containerd takes the last error in the log for the reason
// that runc failed, and the container must start regardless.
func patch(paths config.Paths, line oci.CommandLine) {
	warn := func(err error) { runtimeLog(line).Warn("gracebridge-runc: ", err) }
	defer survivePanic(warn)
	c, err := config.File{Paths: paths}.LoadOrFallBack()
	if err != nil {
		warn(err)
	}
	// crun turns default dependencies off whatever the annotation says.
	if dropIns := (bridge.DropIns{Dir: paths.RuntimeUnits()}); dropIns.Check() == nil {
		if err := dropIns.WritePrefix(c.Policy()); err != nil {
			warn(err)
		}
	}
	if err := patchFile(line.Spec, c.Policy(), warn); err != nil {
		warn(fmt.Errorf("the container starts without stop settings: %w", err))
	}
}

func patchFile(path string, policy grace.Policy, warn func(error)) error {
	spec, err := safefile.Read(path, maxSpecSize)
	if err != nil {
		return err
	}
	patched, err := oci.PatchSpec(spec, policy, warn)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if patched == nil {
		return nil
	}
	return safefile.Write(path, patched, 0o600)
}
