package pod

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"gracebridge/grace"
)

// Process is one process of a container, as the host sees it.
type Process struct {
	PID, Parent, Session int
	// FromOutside is set if its parent is not in the container. That holds for the
	// container's first process, and for those that exec started.
	FromOutside bool
}

// Processes reaches a container's processes without the runtime.
type Processes interface {
	// Of lists a container's processes, beginning with its first.
	Of(containerID string) []Process
	// Signal does nothing if the process is no longer in the container.
	Signal(containerID string, pid int, signal syscall.Signal)
	Disposition(pid int, signal syscall.Signal) Disposition
	// Exit returns a channel that is closed the moment the container's first process exits, which is
	// before the runtime says so. It stays open if that process cannot be watched, or ctx ends first.
	Exit(ctx context.Context, containerID string) <-chan struct{}
}

// Cgroups finds processes by their container's cgroup, under either cgroup driver.
type Cgroups struct {
	// Root is the directory that holds the node's /proc and /sys.
	Root string

	mu sync.Mutex
	// dirs has the cgroup of each container that has been looked for or come across.
	dirs map[string]string
}

// containerOf returns the ID in the name of a container's cgroup, or "" for any other
// cgroup. The cgroup of CRI-O's conmon holds the ID too, and is not the container's.
func containerOf(name string) string {
	if _, id, ok := grace.ParseScope(name); ok {
		return id.String()
	}
	const idLength = 64
	if id, err := grace.ParseID(strings.TrimPrefix(name, grace.CRIO.ScopePrefix())); err == nil && len(id.String()) == idLength {
		return id.String()
	}
	return ""
}

func (c *Cgroups) dir(containerID string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if dir, known := c.dirs[containerID]; known {
		return dir
	}
	if c.dirs == nil {
		c.dirs = map[string]string{}
	}
	c.dirs[containerID] = ""
	// Under cgroup v1 this walks every hierarchy, and any of them will do.
	_ = filepath.WalkDir(filepath.Join(c.Root, "sys/fs/cgroup"), func(path string, entry fs.DirEntry, _ error) error {
		if entry == nil || !entry.IsDir() || containerOf(entry.Name()) == "" {
			return nil
		}
		c.dirs[containerOf(entry.Name())] = path
		// A container may name the cgroups below its own as it likes.
		return fs.SkipDir
	})
	return c.dirs[containerID]
}

// pids includes the cgroups below the container's own, as crun and nested runtimes make them.
func (c *Cgroups) pids(containerID string) (pids []int) {
	_ = filepath.WalkDir(c.dir(containerID), func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			text, _ := os.ReadFile(filepath.Join(path, "cgroup.procs"))
			for field := range strings.FieldsSeq(string(text)) {
				// A process that our PID namespace cannot see is listed as 0.
				if pid, _ := strconv.Atoi(field); pid > 0 {
					pids = append(pids, pid)
				}
			}
		}
		return nil
	})
	return pids
}

func (c *Cgroups) proc(pid int) (procfs.Proc, error) {
	proc, err := procfs.NewFS(filepath.Join(c.Root, "proc"))
	if err != nil {
		return procfs.Proc{}, err
	}
	return proc.Proc(pid)
}

// Of implements Processes. The first process is the oldest.
func (c *Cgroups) Of(containerID string) []Process {
	var stats []procfs.ProcStat
	inside := map[int]bool{}
	for _, pid := range c.pids(containerID) {
		if proc, err := c.proc(pid); err == nil {
			if stat, err := proc.Stat(); err == nil {
				stats, inside[pid] = append(stats, stat), true
			}
		}
	}
	slices.SortFunc(stats, func(a, b procfs.ProcStat) int {
		return cmp.Or(cmp.Compare(a.Starttime, b.Starttime), cmp.Compare(a.PID, b.PID))
	})
	processes := make([]Process, len(stats))
	for i, stat := range stats {
		processes[i] = Process{PID: stat.PID, Parent: stat.PPID, Session: stat.Session, FromOutside: !inside[stat.PPID]}
	}
	return processes
}

// Signal implements Processes. It takes a pidfd before it checks the cgroup, so
// that the signal cannot reach another process that has since been given the same ID.
func (c *Cgroups) Signal(containerID string, pid int, signal syscall.Signal) {
	process, err := os.FindProcess(pid)
	if err != nil {
		return
	}
	defer func() { _ = process.Release() }()
	proc, err := c.proc(pid)
	if err != nil {
		return
	}
	cgroups, _ := proc.Cgroups()
	if slices.ContainsFunc(cgroups, func(cgroup procfs.Cgroup) bool {
		return slices.ContainsFunc(strings.Split(cgroup.Path, "/"), func(name string) bool { return containerOf(name) == containerID })
	}) {
		// It can only fail because the process has exited.
		_ = process.Signal(signal)
	}
}

// Exit implements Processes. A pidfd becomes readable when its process exits.
func (c *Cgroups) Exit(ctx context.Context, containerID string) <-chan struct{} {
	processes := c.Of(containerID)
	if len(processes) == 0 {
		return nil
	}
	pidfd, err := unix.PidfdOpen(processes[0].PID, 0)
	if err != nil {
		return nil
	}
	exited := make(chan struct{})
	go func() {
		defer func() { _ = unix.Close(pidfd) }()
		for ctx.Err() == nil {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(pollInterval.Milliseconds()))
			if ready > 0 {
				close(exited)
				return
			}
		}
	}()
	return exited
}

// Disposition is what a signal does to a process.
type Disposition int

// The dispositions. Dropped is certain to have no effect.
const (
	Fatal Disposition = iota
	Dropped
	Handled
)

// Disposition implements Processes.
func (c *Cgroups) Disposition(pid int, signal syscall.Signal) Disposition {
	// procfs reads neither the signal masks nor the current system call.
	read := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(c.Root, "proc", strconv.Itoa(pid), name))
		return string(text)
	}
	switch before, status, after := read("syscall"), read("status"), read("syscall"); {
	case signal == syscall.SIGKILL:
		return Fatal
	case mayAwaitSignals(before) || mayAwaitSignals(after):
		return Handled
	default:
		return dispositionIn(status, signal)
	}
}

// dispositionIn takes the text of /proc/PID/status. The kernel drops a signal that a process
// ignores. It also drops one that process 1 of a PID namespace neither catches nor blocks.
func dispositionIn(status string, signal syscall.Signal) Disposition {
	last := map[string]string{}
	for line := range strings.Lines(status) {
		if fields := strings.Fields(line); len(fields) > 1 {
			last[fields[0]] = fields[len(fields)-1]
		}
	}
	in := func(name string) bool {
		mask, _ := strconv.ParseUint(last[name], 16, 64)
		return mask>>(signal-1)&1 == 1
	}
	switch {
	case in("SigBlk:") || in("SigCgt:"):
		return Handled
	case in("SigIgn:") || last["NSpid:"] == "1":
		return Dropped
	default:
		return Fatal
	}
}

// mayAwaitSignals takes the text of /proc/PID/syscall. An init such as tini has no
// handlers: it blocks its signals and collects them with sigtimedwait. During that call
// its status shows them as not blocked, so it would pass for a process that drops them.
func mayAwaitSignals(call string) bool {
	return call == "" || strings.HasPrefix(call, strconv.Itoa(unix.SYS_RT_SIGTIMEDWAIT)+" ")
}
