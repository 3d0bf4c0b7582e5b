package install

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"gracebridge/internal/node/host"
)

// InstallImage sets up a machine image whose kubelet has not started. It detects nothing,
// and needs no systemd. The units protect the machine with the default settings from its boot
// on, and one more runs Install with these options once kubelet has started.
func (in *Installer) InstallImage(options Options) error {
	if err := host.OperatingSystem(in.Paths).Check(); err != nil {
		return err
	}
	previous, err := in.loadRecord()
	if err != nil {
		return err
	}
	if previous.Mode != notInstalled && previous.Mode != Auto {
		return fmt.Errorf("this machine was installed in %s mode while it was running: run install on it again without --root",
			previous.Mode)
	}
	if options.NewConfig, err = in.editedConfig(options); err != nil {
		return err
	}
	t := transition{record: previous}
	if t.record.BinDir, err = in.binDir(options.BinDir, previous); err != nil {
		return err
	}
	if _, t.config, err = in.configuration(options, in.Config.Detected); err != nil {
		return err
	}
	wanted := in.ownFiles(Auto, t.record.BinDir, host.Layout{}, t.config)
	wanted[in.Paths.Host(filepath.Join(unitDir, string(host.FirstBootUnit)))] = &file{content: firstBootUnit(options, t.record.BinDir)}
	path, link := enabling(host.FirstBootUnit, host.BootTarget)
	wanted[in.Paths.Host(path)] = &link
	if t.own, t.record.Files, err = in.planFiles(wanted, options, previous); err != nil {
		return err
	}
	if err := in.checkUnmanaged(t); err != nil {
		return err
	}
	if in.DryRun {
		in.show(t)
		return nil
	}

	// The record comes first, and keeps the old paths, so that a run that is cut off can be undone.
	t.record.Mode, t.record.Files = Auto, slices.Compact(slices.Sorted(slices.Values(slices.Concat(previous.Files, t.record.Files))))
	if err := in.saveRecord(t.record); err != nil {
		return err
	}
	if err := in.write(t.own); err != nil {
		return err
	}
	in.say("%s will finish the install once kubelet has started.", host.FirstBootUnit)
	return nil
}

// firstBootUnit passes on the options that need a running node.
func firstBootUnit(options Options, binDir string) []byte {
	// The unit's last line is its command.
	command := embedded(string(host.FirstBootUnit), binDir)
	command = command[:len(command)-1]
	if options.Mode != notInstalled {
		command = fmt.Appendf(command, " --mode=%s", options.Mode)
	}
	if options.ReplaceKubeletShutdown != nil {
		command = fmt.Appendf(command, " --replace-kubelet-shutdown=%t", *options.ReplaceKubeletShutdown)
	}
	return append(command, '\n')
}

// StartFirstBoot is for an image that is booting now, as under cloud-init. It does nothing
// where systemd is not running, as in a container's build.
func (in *Installer) StartFirstBoot(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if manager, err := in.Connect(ctx); err == nil {
		defer manager.Close()
		return manager.StartNow(ctx, host.FirstBootUnit)
	}
	return nil
}
