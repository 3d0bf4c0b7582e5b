package install

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"gracebridge/internal/node/host"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/nodeapi"
)

// Uninstall restores the node, and the pods keep running. The reports and the configuration stay, unless purge is set.
func (in *Installer) Uninstall(ctx context.Context, purge bool) error {
	previous, unlock, err := in.begin(ctx, false)
	defer unlock()
	if err != nil {
		return err
	}
	if err := in.undo(ctx, previous); err != nil {
		return err
	}
	return in.removeLeftovers(ctx, purge)
}

func (in *Installer) undo(ctx context.Context, previous record) (err error) {
	// It would install again as soon as kubelet had started.
	if !in.DryRun {
		if err := in.stop(ctx, host.FirstBootUnit); err != nil {
			return err
		}
	}
	// The runtime may be down, and that is no reason to stay.
	machine, _ := host.Detect(ctx, in.Config, in.Paths, in.systemd)
	if err := in.checkUnused(machine, previous); err != nil {
		return err
	}

	wanted := map[string]*file{}
	for _, path := range previous.Files {
		wanted[path] = nil
	}
	if previous.InRuntimePath || in.bundlesNameUs() {
		standIn := &file{content: embedded("stand-in.sh", ""), executable: true}
		for path := range wanted {
			if filepath.Base(path) == runcWrapper {
				wanted[path] = standIn
				in.say("Keeping a script at %s, since running containers may call it. Delete it after the next reboot.", path)
			} else if filepath.Base(path) == crunWrapper {
				delete(wanted, path)
			}
		}
		// For a package's removal script, once the package's own file is gone.
		wanted[in.standInFile()] = standIn
	}

	t := transition{record: previous, config: in.Config}
	t.record.Mode, t.record.Files, t.record.ReplaceKubeletShutdown = notInstalled, nil, false
	if t.own, err = changesTo(wanted); err != nil {
		return err
	}
	if err := in.planKubelet(ctx, &t, machine); err != nil {
		return err
	}
	if previous.Mode == notInstalled && !previous.Unfinished {
		// Units that someone else set up are theirs to stop.
		in.say("gracebridge is not installed on this node.")
		if in.DryRun {
			return nil
		}
		return t.own.apply()
	}
	if err := in.run(ctx, t, previous); err != nil || in.DryRun {
		return err
	}

	cluster, err := kube.LogIn(ctx, in.Config, in.Paths)
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, max(in.Config.APIServerTimeout, 10*time.Second))
		defer cancel()
		err = cluster.RemoveMarks(ctx)
	}
	if cluster != nil && err != nil {
		in.say("The Node keeps its %s label, and a drain's cordon if it has one: %v", nodeapi.GraceLabel, err)
	}
	return nil
}

// checkUnused refuses to take away what the runtime would still reach for.
func (in *Installer) checkUnused(machine host.Layout, r record) error {
	runtimeConfig, _ := host.ReadRuntimeConfig(in.Paths, machine.RuntimeConfigFile)
	theirs := slices.DeleteFunc(runtimeConfig.NamesUs, func(path string) bool { return slices.Contains(r.Files, in.Paths.Host(path)) })
	if len(theirs) > 0 {
		return fmt.Errorf("%v still names our wrapper or hook. Remove that setting, restart the runtime, and run uninstall again", theirs)
	}
	return nil
}

// bundlesNameUs reports whether a container was created through our wrapper or hook.
func (in *Installer) bundlesNameUs() bool {
	for _, pattern := range host.Bundles() {
		files, _ := filepath.Glob(in.Paths.Host(pattern))
		for _, path := range files {
			content, _ := os.ReadFile(path)
			if bytes.Contains(content, []byte("/"+runcWrapper)) || bytes.Contains(content, []byte("/"+crunWrapper)) {
				return true
			}
		}
	}
	return false
}
