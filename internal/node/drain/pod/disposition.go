package pod

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// disposition is what a signal does to a process.
type disposition int

const (
	fatal disposition = iota
	dropped
	handled
)

// Ignores implements Processes.
func (c *Cgroups) Ignores(pid int, signal syscall.Signal) bool {
	return c.disposition(pid, signal) == dropped
}

// Handles implements Processes.
func (c *Cgroups) Handles(pid int, signal syscall.Signal) bool {
	return c.disposition(pid, signal) == handled
}

func (c *Cgroups) disposition(pid int, signal syscall.Signal) disposition {
	// procfs reads neither the signal masks nor the current system call.
	read := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(c.Root, "proc", strconv.Itoa(pid), name))
		return string(text)
	}
	switch before, status, after := read("syscall"), read("status"), read("syscall"); {
	case signal == syscall.SIGKILL:
		return fatal
	case mayAwaitSignals(before) || mayAwaitSignals(after):
		return handled
	default:
		return dispositionIn(status, signal)
	}
}

// dispositionIn takes the text of /proc/PID/status. The kernel drops a signal that a process
// ignores. It also drops one that process 1 of a PID namespace neither catches nor blocks.
func dispositionIn(status string, signal syscall.Signal) disposition {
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
		return handled
	case in("SigIgn:") || last["NSpid:"] == "1":
		return dropped
	default:
		return fatal
	}
}

// mayAwaitSignals takes the text of /proc/PID/syscall. An init such as tini has no
// handlers: it blocks its signals and collects them with sigtimedwait. During that call
// its status shows them as not blocked, so it would pass for a process that drops them.
func mayAwaitSignals(call string) bool {
	return call == "" || strings.HasPrefix(call, strconv.Itoa(unix.SYS_RT_SIGTIMEDWAIT)+" ")
}
