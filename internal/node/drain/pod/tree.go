package pod

import "slices"

// tree is a container's processes, beginning with its first. Its methods choose whom to signal.
type tree struct {
	processes []Process
	// handles reports whether a process would act on the signal, and not simply die of it or ignore it.
	handles func(pid int) bool
	// job is set if the container's exit status says whether its work is done.
	job bool
}

func (t tree) children(of Process) []Process {
	return slices.DeleteFunc(slices.Clone(t.processes[1:]), func(p Process) bool { return p.Parent != of.PID })
}

// heirs returns the processes that get a stop signal which the first process ignores: in each branch the
// topmost that handles it, or else the leaf. So a launcher hears it, and its workers hear only their launcher.
func (t tree) heirs() (heirs []Process) {
	for next := t.children(t.processes[0]); len(next) > 0; next = next[1:] {
		if below := t.children(next[0]); len(below) == 0 || t.handles(next[0].PID) {
			heirs = append(heirs, next[0])
		} else {
			next = append(next, below...)
		}
	}
	return slices.DeleteFunc(heirs, t.betterLeftAlone)
}

// others returns the processes that get the last call.
func (t tree) others() []Process {
	return slices.DeleteFunc(slices.Clone(t.processes[1:]), t.betterLeftAlone)
}

// betterLeftAlone reports whether the signal could only kill the process, and mislead its parent.
//
// A Job's script would go on to its next line, and could exit 0, unless it has a trap that waits for
// this child to end. And when exec has started a shell that dies, its children pass to the first
// process. PostgreSQL takes any child that dies of a signal for a crashed backend, and gives up
// its clean shutdown.
func (t tree) betterLeftAlone(p Process) bool {
	if t.handles(p.PID) {
		return false
	}
	return t.visits(p) || t.job && !t.handles(p.Parent)
}

// visits reports whether the process is in a session that the first process and its descendants did not begin.
func (t tree) visits(p Process) bool {
	if p.Session == t.processes[0].Session {
		return false
	}
	// This goes up from the session's leader. The bound is for a list that was read while PIDs were being reused.
	for pid, steps := p.Session, 0; steps < len(t.processes); steps++ {
		i := slices.IndexFunc(t.processes, func(other Process) bool { return other.PID == pid })
		if i <= 0 {
			return i < 0
		}
		pid = t.processes[i].Parent
	}
	return true
}
