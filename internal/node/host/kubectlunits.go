package host

import (
	"context"
	"os"
	"regexp"
	"slices"
	"strings"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/safefile"
)

// StopCommands is the part of the service manager that KubectlUnits asks.
type StopCommands interface {
	// StopCommandsBefore returns the ExecStop= lines of each running service that a shutdown stops before the unit.
	StopCommandsBefore(ctx context.Context, unit grace.Unit) (map[grace.Unit]string, error)
}

// KubectlUnits returns the administrator's services that run kubectl as they stop, and are ordered
// to do so while kubelet is up. It leaves out any that also kills containers.
func KubectlUnits(ctx context.Context, manager StopCommands, paths config.Paths, kubelet grace.Unit) (units []grace.Unit, _ error) {
	var (
		kubectl = regexp.MustCompile(`(?i)\b(kubectl|oc adm)\b`)
		kills   = regexp.MustCompile(`\b(crictl|ctr|nerdctl|runc|killall|pkill|umount|(docker|podman|systemctl)\s+(stop|kill))\b`)
	)
	commands, err := manager.StopCommandsBefore(ctx, kubelet)
	for unit, command := range commands {
		if text := withScripts(paths, command, 2); kubectl.MatchString(text) && !kills.MatchString(text) {
			units = append(units, unit)
		}
	}
	slices.Sort(units)
	return units, err
}

// withScripts appends, without their comments, the scripts that a command names, and those that they name, to that depth.
func withScripts(paths config.Paths, command string, depth int) string {
	if depth == 0 {
		return command
	}
	text := command
	for _, path := range regexp.MustCompile(`(/[\w.+@-]+)+`).FindAllString(command, 64) {
		info, err := os.Stat(paths.Host(path))
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		if mayBeRun := info.Mode()&0o111 != 0 || strings.HasSuffix(path, ".sh"); !mayBeRun {
			continue
		}
		// A file that is too large, or that has a NUL, is a program.
		if script, err := safefile.Read(paths.Host(path), 128<<10); err == nil && !slices.Contains(script, 0) {
			text += "\n" + withScripts(paths, regexp.MustCompile(`(?m)(^|\s)#.*$`).ReplaceAllString(string(script), ""), depth-1)
		}
	}
	return text
}
