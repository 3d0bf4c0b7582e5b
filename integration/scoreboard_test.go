//go:build e2e

package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/integration/node"
)

// The ways to end a node.
const (
	powerOff     = "systemctl poweroff"
	bypassLogind = "systemctl start poweroff.target --job-mode=replace-irreversibly --no-block"
)

// bridgeOutcomes is how many of the outcomes need only the scopes' settings.
const bridgeOutcomes = 5

// kubeletOutcomes is how many hold under kubectl delete. The last needs a signal to every process.
const kubeletOutcomes = 8

// logOutcomes are the places of the outcomes that hold for as long as the runtime reads the pod's log.
var logOutcomes = []int{3, 4}

// chattyDelay is how long after its signal the chatty pod writes to its log.
const chattyDelay = 8 * time.Second

// runtimeReadTheLog reports whether the runtime was still there when the chatty pod wrote.
// On a stock node that is a race: containerd handles the exit of every pod before it stops.
func runtimeReadTheLog(n *node.Node) bool {
	return n.Logged("Stopped containerd.service").End() > n.Record("chatty").At("signal")+chattyDelay
}

// bridgePods show the first outcomes. They are sized to the node's default stop timeout of 10 s.
func bridgePods() []*corev1.Pod {
	shared := pod("shared", 60, "-need=6s")
	shared.Spec.ShareProcessNamespace = new(true)
	return []*corev1.Pod{
		pod("slow", 60, "-need=14s"),
		pod("stubborn", 3, "-stubborn"),
		shared,
		pod("chatty", 60, "-need="+chattyDelay.String(), "-chatty"),
	}
}

func scoreboardPods() []*corev1.Pod {
	signal := pod("signal", 60)
	signal.Spec.Containers[0].Image = node.SignalImage
	// The second command keeps the shell from replacing itself with the first.
	wrapped := databasePod("wrapped", 10, "/bin/sh", "-c", "/workload -name wrapped; exit")
	return append(bridgePods(), pod("launcher", 60, "-need=2s", "-launcher"), signal, withHook(pod("hooked", 60), time.Second), wrapped)
}

// outcomes are judged on the disk of a node that is off.
var outcomes = []struct {
	name  string
	holds func(*node.Node) bool
}{
	{"a pod needing longer than systemd's default timeout finishes", func(n *node.Node) bool {
		return n.Record("slow").Has("done")
	}},
	{"a pod that ignores the signal dies at its own short grace period", func(n *node.Node) bool {
		r := n.Record("stubborn")
		lived := r.End() - r.At("signal")
		return r.Has("signal") && lived > time.Second && lived < 8*time.Second
	}},
	{"a shareProcessNamespace pod is not killed by its pause process exiting", func(n *node.Node) bool {
		return n.Record("shared").Has("done")
	}},
	{"a pod that logs while stopping does not block on a full pipe", func(n *node.Node) bool {
		return n.Record("chatty").Has("done")
	}},
	{"its last log lines are kept", func(n *node.Node) bool {
		said := n.Record("chatty").All("last words")
		return len(said) > 0 && strings.Contains(containerLog(n, "chatty"), said[0].What)
	}},
	{"only the container's first process is signalled", func(n *node.Node) bool {
		launcher, worker := n.Record("launcher"), n.Record("launcher-worker")
		return launcher.InOrder("signal", "forward", "done") && worker.InOrder("signal", "done") &&
			worker.At("signal") > launcher.At("forward")
	}},
	{"the image's STOPSIGNAL is used", func(n *node.Node) bool {
		r := n.Record("signal")
		return r.Has("signal user defined signal 1") && r.InOrder("signal", "done")
	}},
	{"preStop runs", func(n *node.Node) bool {
		return n.Record("hooked").InOrder("hook", "hook-done", "signal", "done")
	}},
	{"a process behind a shell ends cleanly", func(n *node.Node) bool {
		return n.Record("wrapped").Has("done")
	}},
}

// requireScore checks that the first count outcomes hold.
func requireScore(t testing.TB, n *node.Node, count int) {
	t.Helper()
	for _, outcome := range outcomes[:count] {
		if !outcome.holds(n) {
			t.Error("does not hold:", outcome.name)
		}
	}
	logRecordsOnFailure(t, n)
}

func logRecordsOnFailure(t testing.TB, n *node.Node) {
	t.Helper()
	if t.Failed() {
		for _, name := range n.ReadDir(node.RecordDir) {
			t.Log(name, n.Record(name))
		}
	}
}

// TestScoreboard prints the table that make demo-node shows.
func TestScoreboard(t *testing.T) {
	t.Parallel()
	graceful := func(t testing.TB) *node.Node {
		long(t)
		n := bareNode.boot(t)
		kubeletShutsDownGracefully(n)
		return n
	}
	columns := []struct {
		name string
		boot func(testing.TB) *node.Node
		end  string
		// score counts the first outcomes that hold, and shell says whether the last does.
		score int
		shell bool
		held  []bool
	}{
		{name: "stock", boot: bareNode.boot, end: powerOff, shell: true},
		{name: "kubelet", boot: graceful, end: powerOff, score: kubeletOutcomes},
		{name: "bypassed", boot: graceful, end: bypassLogind, shell: true},
		{name: "bridge", boot: proxyNode.boot, end: powerOff, score: bridgeOutcomes, shell: true},
		{name: "drain", boot: drainNode.boot, end: powerOff, score: kubeletOutcomes, shell: true},
	}
	for i := range columns {
		column := &columns[i]
		t.Run(column.name, func(t *testing.T) {
			t.Parallel()
			n := column.boot(t)
			n.Shutdown(column.end)
			for row, outcome := range outcomes {
				held := outcome.holds(n)
				column.held = append(column.held, held)
				want := row < column.score || row == kubeletOutcomes && column.shell
				if held && !want && slices.Contains(logOutcomes, row) && runtimeReadTheLog(n) {
					t.Logf("%s, but only because the runtime was slow to stop", outcome.name)
				} else if held != want {
					t.Errorf("%s: got %t, want %t", outcome.name, held, want)
				}
			}
			logRecordsOnFailure(t, n)
		})
	}
	t.Cleanup(func() {
		var board scoreboard
		for _, outcome := range outcomes {
			board.rows = append(board.rows, outcome.name)
		}
		for _, column := range columns {
			board.add(column.name, column.held)
		}
		board.print()
	})
}

// scoreboard is a table of outcomes. The first of its lines is the heading.
type scoreboard struct{ rows, lines []string }

// add leaves out a column that was not run.
func (s *scoreboard) add(column string, held []bool) {
	if s.lines == nil {
		s.lines = make([]string, len(s.rows)+1)
	}
	for row, yes := range held {
		s.lines[row+1] += fmt.Sprintf("%-10s", map[bool]string{true: "yes", false: "no"}[yes])
	}
	if held != nil {
		s.lines[0] += fmt.Sprintf("%-10s", column)
	}
}

func (s *scoreboard) print() {
	for row := 1; row < len(s.lines); row++ {
		s.lines[row] += s.rows[row-1]
	}
	fmt.Printf("\n%s\n\n", strings.Join(s.lines, "\n"))
}
