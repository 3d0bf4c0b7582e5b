package host

import (
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"gracebridge/internal/config"
)

// Process is a program that is running on the node.
type Process struct {
	PID, Parent int
	Args        []string
	Started     time.Time
}

func processAt(paths config.Paths, pid int) Process {
	found := Process{PID: pid}
	if proc, err := procfs.NewFS(paths.Host("/proc")); err == nil {
		if process, err := proc.Proc(pid); err == nil {
			found.Args, _ = process.CmdLine()
			if stat, err := process.Stat(); err == nil {
				started, _ := stat.StartTime()
				found.Started, found.Parent = time.Unix(int64(started), 0), stat.PPID
			}
		}
	}
	return found
}

// serviceProcess returns a process of that name that belongs to a system service.
// It passes over containers and login sessions, where a process can have any name.
func serviceProcess(paths config.Paths, name string) (Process, bool) {
	proc, err := procfs.NewFS(paths.Host("/proc"))
	if err != nil {
		return Process{}, false
	}
	all, _ := proc.AllProcs()
	sort.Sort(all)
	for _, process := range all {
		if comm, _ := process.Comm(); comm != name {
			continue
		}
		if cgroups, _ := process.Cgroups(); slices.ContainsFunc(cgroups, untrusted) {
			continue
		}
		if found := processAt(paths, process.PID); !found.exiting() {
			return found, true
		}
	}
	return Process{}, false
}

func untrusted(cgroup procfs.Cgroup) bool {
	path := cgroup.Path
	return strings.Contains(path, "kubepods") || strings.Contains(path, ".scope") || strings.Contains(path, "user.slice")
}

// exiting reports whether the process has lost its command line, as it does when it exits.
// It still has its name then, and would seem to run with no flags.
func (p Process) exiting() bool { return len(p.Args) == 0 }

// supervisor returns the process that started this one, or this one if systemd did.
func (p Process) supervisor() int {
	if p.Parent > 1 {
		return p.Parent
	}
	return p.PID
}

// Flag returns the last value of a flag such as --config, or "".
func (p Process) Flag(name string) (value string) {
	for i, arg := range p.Args {
		if inline, ok := strings.CutPrefix(arg, name+"="); ok {
			value = inline
		} else if arg == name && i+1 < len(p.Args) {
			value = p.Args[i+1]
		}
	}
	return value
}
