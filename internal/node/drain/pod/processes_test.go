package pod

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gracebridge/internal/wait"
)

var (
	ours   = strings.Repeat("a", 64)
	theirs = strings.Repeat("b", 64)
)

// hostFiles is a node's /proc and /sys.
type hostFiles struct {
	t    *testing.T
	root string
}

func (tr hostFiles) append(path, text string) {
	path = filepath.Join(tr.root, path)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		tr.t.Fatal(err)
	}
	earlier, _ := os.ReadFile(path)
	if err := os.WriteFile(path, append(earlier, text...), 0o644); err != nil {
		tr.t.Fatal(err)
	}
}

func (tr hostFiles) add(cgroup string, pid, parent, started int) {
	tr.append("sys/fs/cgroup"+cgroup+"/cgroup.procs", fmt.Sprintln(pid))
	tr.append(fmt.Sprint("proc/", pid, "/cgroup"), "0::"+cgroup+"\n")
	tr.append(fmt.Sprint("proc/", pid, "/stat"), fmt.Sprint(pid, " (a b) S ", parent, strings.Repeat(" 0", 17), " ", started, strings.Repeat(" 0", 30)))
}

func TestAContainersProcessesUnderEachLayout(t *testing.T) {
	for _, cgroup := range []string{
		"/kubepods.slice/pod.slice/cri-containerd-" + ours + ".scope",
		"/kubepods.slice/pod.slice/crio-" + ours + ".scope/container",
		"/kubepods/besteffort/pod1/" + ours,
		"/kubepods/besteffort/pod1/crio-" + ours,
	} {
		tr := hostFiles{t, t.TempDir()}
		tr.add(cgroup, 20, 30, 101)
		tr.add(cgroup, 30, 5, 100)
		tr.add(cgroup+"/inner", 10, 5, 102)
		tr.add("/kubepods.slice/pod.slice/crio-conmon-"+ours+".scope", 5, 1, 99)
		tr.add("/zz/"+theirs+"/"+ours, 40, 1, 1)
		if got, want := (&Cgroups{Root: tr.root}).Of(ours), []Process{{30, 5, 0, true}, {20, 30, 0, false}, {10, 5, 0, true}}; !slices.Equal(got, want) {
			t.Errorf("%s: got %v", cgroup, got)
		}
	}
}

func TestNoProcessOutsideTheContainerIsSignalled(t *testing.T) {
	child := exec.CommandContext(t.Context(), "sleep", "60")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	tr := hostFiles{t, t.TempDir()}
	tr.add("/kubepods/"+ours, child.Process.Pid, 1, 1)
	cgroups := &Cgroups{Root: tr.root}
	cgroups.Signal(theirs, child.Process.Pid, syscall.SIGKILL)
	cgroups.Signal(ours, child.Process.Pid, syscall.SIGTERM)
	if err := child.Wait(); err == nil || err.Error() != "signal: terminated" {
		t.Error(err)
	}
}

func TestAnExitIsSeenBeforeTheProcessIsReaped(t *testing.T) {
	child := exec.CommandContext(t.Context(), "sleep", "60")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = child.Wait() }()
	tr := hostFiles{t, t.TempDir()}
	tr.add("/kubepods/"+ours, child.Process.Pid, 1, 1)
	cgroups := &Cgroups{Root: tr.root}
	exited, unseen := cgroups.Exit(t.Context(), ours), cgroups.Exit(t.Context(), theirs)
	if wait.AllWithin(t.Context(), 100*time.Millisecond, exited) {
		t.Error("got an exit, and the process is running")
	}
	cgroups.Signal(ours, child.Process.Pid, syscall.SIGTERM)
	if !wait.AllWithin(t.Context(), time.Minute, exited) || wait.Closed(unseen) {
		t.Error("want an exit, and none of a container whose processes cannot be seen")
	}
}

func TestWhichProcessesIgnoreTheirStopSignal(t *testing.T) {
	const none, sigterm = "0000000000000000", "0000000000004000"
	waiting, collecting := fmt.Sprint(unix.SYS_WAIT4, " 0xffffffff"), fmt.Sprint(unix.SYS_RT_SIGTIMEDWAIT, " 0x7ffe")
	for name, c := range map[string]struct {
		pids, blocked, ignored, caught, call string
		want                                 bool
	}{
		"a shell as process 1":                {"77\t1", none, none, "0000000000010002", waiting, true},
		"a shell in a shared PID namespace":   {"77\t8", none, none, none, waiting, false},
		"a server with a handler":             {"77\t1", none, none, sigterm, waiting, false},
		"an init that reads a signalfd":       {"77\t1", sigterm, none, none, waiting, false},
		"an init in sigtimedwait":             {"77\t1", none, none, none, collecting, false},
		"a process that we may not look into": {"77\t1", none, none, none, "", false},
		"a process that set it to be ignored": {"77\t8", none, sigterm, none, "running", true},
	} {
		tr := hostFiles{t, t.TempDir()}
		tr.append("proc/77/status", fmt.Sprintf("Name:\tx\nNSpid:\t%s\nSigBlk:\t%s\nSigIgn:\t%s\nSigCgt:\t%s\n", c.pids, c.blocked, c.ignored, c.caught))
		tr.append("proc/77/syscall", c.call)
		if got := (&Cgroups{Root: tr.root}).Disposition(77, syscall.SIGTERM) == Dropped; got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
