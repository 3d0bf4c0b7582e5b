package node

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Process is a program that is running on the node.
type Process struct {
	PID  int
	Args []string
}

func processAt(root string, pid int) Process {
	line, _ := os.ReadFile(filepath.Join(root, "proc", strconv.Itoa(pid), "cmdline"))
	return Process{pid, strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")}
}

// processesNamed leaves out containers, as a pod can give a process any name.
func processesNamed(root, name string) (found []Process) {
	names, _ := filepath.Glob(filepath.Join(root, "proc/[0-9]*/comm"))
	for _, file := range names {
		if comm, _ := os.ReadFile(file); string(comm) != name+"\n" {
			continue
		}
		cgroup, _ := os.ReadFile(filepath.Join(filepath.Dir(file), "cgroup"))
		text := string(cgroup)
		if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(file))); err == nil &&
			!strings.Contains(text, "kubepods") && !strings.Contains(text, ".scope") && !strings.Contains(text, "user.slice") {
			found = append(found, processAt(root, pid))
		}
	}
	return found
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
