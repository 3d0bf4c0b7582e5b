package install

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/node/daemon/lifecycle"
	"gracebridge/internal/node/host"
	"gracebridge/internal/node/kube"
)

// removeLeftovers removes the caches and the run-time files, and with purge what the administrator may want to keep. It says what stays.
func (in *Installer) removeLeftovers(ctx context.Context, purge bool) error {
	// A daemon that someone else has set up is still using them.
	if daemon, err := in.systemd.Status(ctx, host.DaemonUnit); err != nil || daemon.Live() && !in.DryRun {
		in.say("%s is running, so its files stay.", host.DaemonUnit)
		return err
	}
	runTime, _ := filepath.Glob(filepath.Join(in.Paths.RunDir(), "*"))
	// A package's removal script has yet to use the stand-in.
	doomed := slices.DeleteFunc(runTime, func(path string) bool { return path == in.standInFile() || isServed(path) })
	doomed = slices.Concat(doomed, config.File{Paths: in.Paths}.Copies(), []string{kube.CacheFile(in.Paths), lifecycle.File(in.Paths)})
	kept := []string{in.Paths.Config, in.Paths.Reports()}
	if purge {
		doomed, kept = append(doomed, kept...), nil
	}
	var errs []error
	for _, path := range slices.DeleteFunc(doomed, isAbsent) {
		if in.DryRun {
			in.say("%s would be removed.", path)
		} else {
			errs = append(errs, os.RemoveAll(path))
		}
	}
	for _, path := range slices.DeleteFunc(kept, isAbsent) {
		in.say("Keeping %s, which 'gracebridge uninstall --purge' removes.", path)
	}
	if !in.DryRun {
		// Each goes only if it is empty.
		for _, dir := range []string{in.Paths.RunDir(), in.Paths.StateDir, filepath.Dir(in.Paths.Detected())} {
			_ = os.Remove(dir)
		}
	}
	return errors.Join(errs...)
}

func (in *Installer) standInFile() string { return filepath.Join(in.Paths.RunDir(), "stand-in") }

// isServed reports whether the path is a socket on which someone listens.
func isServed(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().Type() == fs.ModeSocket && !cri.Endpoint(path).Dead()
}

func isAbsent(path string) bool {
	_, err := os.Lstat(path)
	return err != nil
}
