//go:build e2e

package integration

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/integration/node"
	"gracebridge/internal/node/bridge/survey"
	"gracebridge/internal/report"
)

var (
	drainNode    = &shared{setup: setup{drain: true, nri: true, counted: true, pods: scoreboardPods()}}
	idleNode     = &shared{setup: setup{drain: true, nri: true, pods: idlePods(), files: awkwardServices()}}
	cgroupfsNode = &shared{setup: setup{drain: true, nri: true, cgroupfs: true, pods: idlePods()}}
)

func idlePods() []*corev1.Pod { return []*corev1.Pod{pod("idle", 600)} }

func TestDrainScores(t *testing.T) {
	t.Parallel()
	for name, way := range map[string]struct {
		long bool
		end  func(*testing.T, *node.Node)
	}{
		"logind bypassed": {end: func(_ *testing.T, n *node.Node) { n.Shutdown(bypassLogind) }},
		"logind masked, at a halt": {long: true, end: func(t *testing.T, n *node.Node) {
			n.Run("systemctl mask --now systemd-logind")
			n.Shutdown("systemctl halt")
			if lastReport(t, n).Shutdown != "halt" {
				t.Error("not reported as a halt")
			}
		}},
		"the daemon dead and only the backstop unit, by the power button": {end: func(_ *testing.T, n *node.Node) {
			n.Run("systemctl kill -s KILL gracebridge; systemctl stop gracebridge " + firstUnit)
			n.PressPowerButton()
			n.WaitOff()
		}},
		"a broken config file, and nowhere to write": {long: true, end: func(t *testing.T, n *node.Node) {
			n.WriteFile(configFile, "shutdownGracePeriod: soon\n")
			n.Run(`mkdir -p /var/lib/gracebridge; mount -o bind,ro /var/lib/gracebridge /var/lib/gracebridge
				mkdir -p /run/gracebridge; mount -t tmpfs -o size=4k full /run/gracebridge; head -c 4096 /dev/zero >/run/gracebridge/filler`)
			n.Shutdown(powerOff)
			for _, text := range []string{"Bad configuration", "Cannot write the report", "no space left"} {
				if !strings.Contains(n.Journal(), text) {
					t.Error("not logged:", text)
				}
			}
		}},
		"an inhibitor that logind caps at 5 s": {long: true, end: func(t *testing.T, n *node.Node) {
			inhibit(n)
			addPods(t, n, withHook(pod("spanning", 60), 15*time.Second))
			n.Shutdown(powerOff)
			if r := lastReport(t, n); r.Trigger != report.ByInhibitor || r.Takeovers > 0 || !strings.Contains(n.Journal(), "Waiting for the drain that is under way") {
				t.Errorf("the drain unit did not wait for the inhibitor's drain: %+v", r)
			}
			if r := n.Record("spanning"); !r.InOrder("hook", "hook-done", "signal", "done") {
				t.Error(r)
			}
		}},
		"the drain killed half-way, and the clock stepped": {end: func(t *testing.T, n *node.Node) {
			addPods(t, n, withHook(pod("cut-off", 60), 50*time.Second), pod("deadline", 25, "-stubborn"))
			n.Begin(powerOff)
			n.Eventually("the drain is half-way", func() bool {
				r := n.Record("deadline")
				return r.Has("signal") && r.End()-r.At("signal") > 8*time.Second && n.Record("hooked").Has("signal")
			})
			n.Run("date -s '+1 day'; systemctl kill --kill-who=control -s KILL " + firstUnit)
			n.WaitOff()
			if r := lastReport(t, n); r.Takeovers != 1 || r.Err() != nil || reported(t, r, "cut-off").Hook.Outcome != report.Succeeded {
				t.Errorf("the report: %+v", r)
			}
			if r := n.Record("cut-off"); len(r.All("hook")) != 2 || !r.InOrder("signal", "done") {
				t.Error("want the hook that was cut off to run again, and one signal; got", r)
			}
			if r := n.Record("deadline"); len(r.All("signal")) != 1 || (r.End()-r.At("signal")-24*time.Second).Abs() > 6*time.Second {
				t.Errorf("signalled %d times, and lived %s of its 25 s", len(r.All("signal")), r.End()-r.At("signal"))
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if way.long {
				long(t)
			}
			n := drainNode.boot(t)
			way.end(t, n)
			requireScore(t, n, len(outcomes))
		})
	}
	t.Run("kubelet's own graceful shutdown", func(t *testing.T) {
		t.Parallel()
		long(t)
		n := drainNode.boot(t)
		inhibit(n)
		kubeletShutsDownGracefully(n)
		n.Shutdown(powerOff)
		drain, began := lastReport(t, n), n.Logged("Stopping "+firstUnit).End()
		if r := n.Record("slow"); !r.InOrder("signal", "done") || drain.Trigger != report.AtShutdown || began < r.At("done") {
			t.Errorf("kubelet did not go first: the drain's trigger was %q, its unit began at %s, and the pod recorded %v", drain.Trigger, began, r)
		}
		if drain.Count(report.Finished) > 0 {
			t.Error("kubelet left containers for the drain to stop:", drain.Summary())
		}
		requireScore(t, n, kubeletOutcomes)
	})
	for name, runtime := range map[string]runtimeKind{"containerd 1.6 and crun": containerd16Crun, "CRI-O": crio} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			long(t)
			n := setup{runtime: runtime, drain: true, repair: true, counted: true, pods: scoreboardPods()}.boot(t)
			n.Shutdown(powerOff)
			requireScore(t, n, len(outcomes))
		})
	}
	t.Run("cgroupfs", func(t *testing.T) {
		t.Parallel()
		long(t)
		n := cgroupfsNode.onCountedClock().boot(t)
		addPods(t, n, scoreboardPods()...)
		saidNoScope := func() int {
			journal := n.Journal()
			return strings.Count(journal[strings.LastIndex(journal, "Starting gracebridge.service"):], "has no systemd scope")
		}
		// Without scopes, nothing but the slow interval would prompt a pass.
		n.Run("systemctl restart gracebridge")
		n.Eventually("the daemon says that there is no scope", func() bool { return saidNoScope() > 0 })
		if row := status(t, n)["slow"]; row.State != survey.NoScope || !row.Protected {
			t.Errorf("status: %+v", row)
		}
		n.Shutdown(powerOff)
		requireScore(t, n, len(outcomes))
		if count := saidNoScope(); count != 1 {
			t.Errorf("said %d times that there is no scope", count)
		}
	})
}

func TestIdlePodsHoldNothingUp(t *testing.T) {
	t.Parallel()
	long(t)
	for name, base := range map[string]*shared{"systemd": idleNode, "cgroupfs": cgroupfsNode} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := base.boot(t)
			took := n.Shutdown("systemctl reboot")
			r := lastReport(t, n)
			t.Logf("down in %s; %s", took, r.Summary())
			if r.Err() != nil || r.Count(report.Finished) != 1 || strings.Contains(n.Journal(), "timed out. ") {
				t.Error("something was waited for")
			}
		})
	}
}

func TestRuntimeGoneAtShutdown(t *testing.T) {
	t.Parallel()
	long(t)
	for name, script := range map[string]string{
		"killed": "systemctl kill --kill-who=main -s KILL containerd; systemctl stop containerd",
		"hung":   "systemctl kill --kill-who=main -s STOP containerd",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := idleNode.boot(t)
			// Its timeout is still waiting for the drain's reload.
			n.Run("systemctl stop gracebridge")
			addPods(t, n, pod("slow", 60, "-need=14s"))
			n.Run("systemctl start gracebridge")
			n.Eventually("the scope has a drop-in", func() bool { return status(t, n)["slow"].State == survey.PendingReload })
			n.Run(script)
			// A hypervisor cuts the power 100 s after it has pressed the button.
			cut := time.Now().Add(100 * time.Second)
			n.Begin(powerOff)
			n.Eventually("the node is down, or its time is up", func() bool { return n.Down() || time.Now().After(cut) })
			n.CutPower()
			if r := lastReport(t, n); r.Outcome != report.SteppedAside || !n.Record("slow").Has("done") || reloads(n) != 1 {
				t.Errorf("%s; %v; %d reloads", r.Summary(), n.Record("slow"), reloads(n))
			}
		})
	}
}
