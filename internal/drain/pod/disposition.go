package pod

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Ignores implements Processes. The kernel drops a signal that a process ignores. It
// also drops one that process 1 of a PID namespace neither catches nor blocks.
func (c *Cgroups) Ignores(pid int, signal syscall.Signal) bool {
	// procfs reads neither the signal masks nor the current system call.
	read := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(c.Root, "proc", strconv.Itoa(pid), name))
		return string(text)
	}
	before, status, after := read("syscall"), read("status"), read("syscall")
	return signal != syscall.SIGKILL && dropsSignal(status, signal) && !mayAwaitSignals(before) && !mayAwaitSignals(after)
}

// dropsSignal takes the text of /proc/PID/status.
func dropsSignal(status string, signal syscall.Signal) bool {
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
	return !in("SigBlk:") && (in("SigIgn:") || last["NSpid:"] == "1" && !in("SigCgt:"))
}

// mayAwaitSignals takes the text of /proc/PID/syscall. An init such as tini has no
// handlers: it blocks its signals and collects them with sigtimedwait. During that call
// its status shows them as not blocked, so it would pass for a process that drops them.
func mayAwaitSignals(call string) bool {
	return call == "" || strings.HasPrefix(call, strconv.Itoa(unix.SYS_RT_SIGTIMEDWAIT)+" ")
}
