package oci

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// CommandLine is what a wrapper needs to know of a call to runc or crun.
type CommandLine struct {
	Verb string
	// Spec is the file from which the call creates a container, if it does.
	Spec string
	// Log and LogFormat are the global flags of those names.
	Log, LogFormat string
}

// The flags, of either program, whose value may be the next argument.
var (
	globalValueFlags = []string{"log", "log-format", "log-level", "root", "criu", "rootless", "cgroup-manager"}
	verbValueFlags   = []string{
		"bundle", "b", "config", "f", "console-socket", "pidfd-socket", "pid-file", "preserve-fds",
		"image-path", "work-path", "manage-cgroups-mode", "empty-ns", "lsm-profile", "lsm-mount-context", "network-lock",
	}
)

// ParseCommandLine reads the arguments after the program's name. It cannot
// fail: what is wrong with them is for the real runtime to say.
func ParseCommandLine(args []string) CommandLine {
	var line CommandLine
	args = readFlags(args, globalValueFlags, func(name, value string) {
		switch name {
		case "log":
			line.Log = value
		case "log-format":
			line.LogFormat = value
		}
	})
	if len(args) == 0 {
		return line
	}
	line.Verb = args[0]
	if line.Verb != "create" && line.Verb != "run" && line.Verb != "restore" {
		return line
	}

	var bundle, config string
	// Flags may follow the container's ID too.
	for len(args) > 0 {
		args = readFlags(args[1:], verbValueFlags, func(name, value string) {
			switch name {
			case "bundle", "b":
				bundle = value
			case "config", "f":
				config = value
			}
		})
	}
	// crun takes --config from where it was started, not from the bundle.
	line.Spec = cmp.Or(config, filepath.Join(bundle, "config.json"))
	return line
}

// readFlags returns the arguments from the first that is not a flag.
func readFlags(args, valueFlags []string, found func(name, value string)) []string {
	for len(args) > 0 && len(args[0]) > 1 && args[0][0] == '-' {
		flag := args[0]
		args = args[1:]
		if flag == "--" {
			break
		}
		name, value, inline := strings.Cut(strings.TrimLeft(flag, "-"), "=")
		switch {
		case slices.Contains(valueFlags, name):
			if !inline && len(args) > 0 {
				value, args = args[0], args[1:]
			}
			found(name, value)
		case strings.HasPrefix(flag, "-b"):
			found("b", flag[len("-b"):])
		}
	}
	return args
}
