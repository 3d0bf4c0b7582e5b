//go:build e2e

package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/integration/node"
	"gracebridge/internal/drain"
	"gracebridge/internal/report"
	"gracebridge/internal/survey"
)

var (
	drainNode    = &shared{setup: setup{drain: true, nri: true, pods: scoreboardPods()}}
	idleNode     = &shared{setup: setup{drain: true, nri: true, pods: idlePods()}}
	cgroupfsNode = &shared{setup: setup{drain: true, nri: true, cgroupfs: true, pods: idlePods()}}
)

func idlePods() []*corev1.Pod { return []*corev1.Pod{pod("idle", 600)} }

// lastReport reads the disk of a node that is off.
func lastReport(t testing.TB, n *node.Node) *report.Report {
	t.Helper()
	const dir = "/var/lib/gracebridge/reports/"
	names := n.ReadDir(dir)
	if len(names) == 0 {
		t.Fatal("there is no report")
	}
	return must(report.Parse([]byte(n.ReadFile(dir + names[len(names)-1]))))(t)
}

func reported(t testing.TB, r *report.Report, name string) *report.Container {
	t.Helper()
	for _, p := range r.Pods {
		for _, c := range p.Containers {
			if c.Name == name {
				return c
			}
		}
	}
	t.Fatalf("the report has no %s: %s", name, r.Summary())
	return nil
}

func waitForInhibitor(n *node.Node, who string) {
	n.Eventually(who+" holds an inhibitor", func() bool {
		return strings.Contains(n.Try("busctl call org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager ListInhibitors").Stdout, `"`+who+`"`)
	})
}

func inhibit(n *node.Node) {
	n.WriteFile(configFile, "inhibit: true\n")
	n.Run("systemctl restart gracebridge")
	waitForInhibitor(n, "gracebridge")
}

func kubeletShutsDownGracefully(n *node.Node) {
	n.Run("echo 'shutdownGracePeriod: 120s\nshutdownGracePeriodCriticalPods: 60s' >>" + kubeletConfig + "; systemctl restart kubelet")
	waitForInhibitor(n, "kubelet")
	n.Eventually("kubelet has found its pods", func() bool {
		return strings.Count(n.Try("busybox wget -qO- http://127.0.0.1:10255/pods").Stdout, `"phase":"Running"`) == len(scoreboardPods())
	})
}

func TestDrainScores(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*testing.T, *node.Node){
		"logind bypassed": func(_ *testing.T, n *node.Node) { n.Shutdown(bypassLogind) },
		"logind masked, at a halt": func(t *testing.T, n *node.Node) {
			n.Run("systemctl mask --now systemd-logind")
			if n.Shutdown("systemctl halt"); lastReport(t, n).Shutdown != "halt" {
				t.Error("not reported as a halt")
			}
		},
		"the daemon dead, by the power button": func(_ *testing.T, n *node.Node) {
			n.Run("systemctl kill -s KILL gracebridge; systemctl stop gracebridge")
			n.PressPowerButton()
			n.WaitOff()
		},
		"a broken config file, and nowhere to write": func(t *testing.T, n *node.Node) {
			n.WriteFile(configFile, "shutdownGracePeriod: soon\n")
			n.Run(`mkdir -p /var/lib/gracebridge; mount -o bind,ro /var/lib/gracebridge /var/lib/gracebridge
				mkdir -p /run/gracebridge; mount -t tmpfs -o size=4k full /run/gracebridge; head -c 4096 /dev/zero >/run/gracebridge/filler`)
			n.Shutdown(powerOff)
			for _, text := range []string{"Bad configuration", "Cannot write the report", "no space left"} {
				if !strings.Contains(n.Journal(), text) {
					t.Error("not logged:", text)
				}
			}
		},
		"an inhibitor that logind caps at 5 s": func(t *testing.T, n *node.Node) {
			inhibit(n)
			addPods(t, n, withHook(pod("spanning", 60), 15*time.Second))
			n.Shutdown(powerOff)
			if r := lastReport(t, n); r.Trigger != report.ByInhibitor || r.Takeovers > 0 || !strings.Contains(n.Journal(), "Waiting for the drain that is under way") {
				t.Errorf("the drain unit did not wait for the inhibitor's drain: %+v", r)
			}
			if r := n.Record("spanning"); !r.InOrder("hook", "hook-done", "signal", "done") {
				t.Error(r)
			}
		},
		"the drain killed half-way, and the clock stepped": func(t *testing.T, n *node.Node) {
			addPods(t, n, withHook(pod("cut-off", 60), 50*time.Second), pod("deadline", 25, "-stubborn"))
			n.Begin(powerOff)
			n.Eventually("the drain is half-way", func() bool {
				r := n.Record("deadline")
				return r.Has("signal") && r.End()-r.At("signal") > 8*time.Second && n.Record("hooked").Has("signal")
			})
			n.Run("date -s '+1 day'; systemctl kill --kill-who=control -s KILL gracebridge-drain")
			n.WaitOff()
			if r := lastReport(t, n); r.Takeovers != 1 || r.Err() != nil || reported(t, r, "cut-off").Hook.Outcome != report.Interrupted {
				t.Errorf("the report: %+v", r)
			}
			if r := n.Record("cut-off"); !r.InOrder("hook", "signal", "done") {
				t.Error(r)
			}
			if r := n.Record("deadline"); len(r.All("signal")) != 1 || (r.End()-r.At("signal")-24*time.Second).Abs() > 6*time.Second {
				t.Errorf("signalled %d times, and lived %s of its 25 s", len(r.All("signal")), r.End()-r.At("signal"))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := drainNode.boot(t)
			end(t, n)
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
		if r := n.Record("slow"); !r.InOrder("signal", "done") || lastReport(t, n).Count(report.Finished) > 0 {
			t.Errorf("kubelet did not go first: %v", r)
		}
		requireScore(t, n, len(outcomes))
	})
	t.Run("cgroupfs", func(t *testing.T) {
		t.Parallel()
		long(t)
		n := cgroupfsNode.boot(t)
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

func TestReportAfterAReboot(t *testing.T) {
	t.Parallel()
	long(t)
	n := idleNode.boot(t)
	pods := []*corev1.Pod{pod("finisher", 60, "-need=2s", "-status=3"), pod("stubborn", 3, "-stubborn"), pod("last", 600, "-stubborn")}
	addPods(t, n, pods[:2]...)
	n.Shutdown("systemctl reboot")
	n.PowerOn()
	n.Eventually("the pods run again", func() bool { return !n.Record("finisher").Has("signal") && !n.Record("stubborn").Has("signal") })

	r := decode[*report.Report](t, n.Run("gracebridge report -o json"))
	if c := reported(t, r, "finisher"); c.Outcome != report.Finished || *c.ExitCode != 3 || time.Duration(c.Took) < 2*time.Second {
		t.Errorf("%+v", c)
	}
	if c := reported(t, r, "stubborn"); c.Outcome != report.Killed || c.Reason != "its grace period of 3s ran out" || r.Shutdown != "reboot" {
		t.Errorf("%+v at %q", c, r.Shutdown)
	}
	t.Log("\n" + n.Run("gracebridge report; gracebridge report --list; gracebridge plan --budget 30s; gracebridge status"))

	t.Run("and after a power cut mid-drain", func(t *testing.T) {
		n := n.For(t)
		addPods(t, n, pods[2])
		n.Begin(powerOff)
		n.Eventually("the unit shows progress", func() bool {
			return strings.Contains(property(n, "gracebridge-drain", "StatusText"), "3 of 4 pods stopped")
		})
		n.CutPower()
		if r := lastReport(t, n); r.Outcome != report.Running || reported(t, r, "last").Outcome != report.Running || reported(t, r, "finisher").Outcome != report.Finished {
			t.Error(r.Summary())
		}
	})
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
			n.Shutdown(powerOff)
			if r := lastReport(t, n); r.Outcome != report.SteppedAside || !n.Record("slow").Has("done") || reloads(n) != 1 {
				t.Errorf("%s; %v; %d reloads", r.Summary(), n.Record("slow"), reloads(n))
			}
		})
	}
}

func TestLiveNode(t *testing.T) {
	t.Parallel()
	n := idleNode.boot(t)
	idle := running(t, n, containerdSocket, "idle")
	requireUntouched := func(t *testing.T) {
		t.Helper()
		if n := n.For(t); n.Record("idle").Has("signal") || running(t, n, containerdSocket, "idle").GetId() != idle.GetId() {
			t.Fatal("a pod was stopped")
		}
	}

	t.Run("stopping our units stops no pod", func(t *testing.T) {
		n.For(t).Run(`for verb in restart stop start; do systemctl $verb gracebridge-drain gracebridge; done; gracebridge drain-at-shutdown`)
		requireUntouched(t)
	})
	t.Run("new pods cause no reload", func(t *testing.T) {
		n := n.For(t)
		// NRI is off now, as the daemon restarted on a busy node.
		addPods(t, n, withHook(pod("hooked", 600), 15*time.Second), pod("stubborn", 600, "-stubborn"))
		n.Eventually("repair has seen them", func() bool {
			rows := status(t, n)
			return rows["hooked"].State == survey.PendingReload && rows["stubborn"].State == survey.PendingReload && rows["hooked"].Protected
		})
		if time.Sleep(4 * time.Second); reloads(n) > 0 {
			t.Error("systemd reloaded")
		}
	})
	t.Run("plan", func(t *testing.T) {
		plan := decode[drain.Plan](t, n.For(t).Run("gracebridge plan --budget 90s -o json"))
		if pods := plan.Phases[2].Pods; len(pods) != 3 || !pods[0].CutShort || time.Duration(plan.Longest) != 90*time.Second {
			t.Errorf("%+v", plan)
		}
	})
	t.Run("drain asks first", func(t *testing.T) {
		if result := n.For(t).Try("echo n | gracebridge drain"); result.Status != 1 || !strings.Contains(result.Stderr, "[y/N]") {
			t.Errorf("%+v", result)
		}
		requireUntouched(t)
	})
	t.Run("a drain outlives its caller, and its own process", func(t *testing.T) {
		n := n.For(t)
		n.Run("gracebridge drain --yes --budget 45s --wait=false")
		n.Eventually("the hook runs", func() bool { return n.Record("hooked").Has("hook") })
		if !status(t, n)["stubborn"].Terminating || n.Try("gracebridge resume").Status != 1 {
			t.Error("mid-drain, the pod is not Terminating or resume did not refuse")
		}
		n.Run("systemctl kill -s KILL gracebridge-drain-now")
		out := n.Run("gracebridge drain")
		if !strings.Contains(out, "stubborn: Killed") || !strings.Contains(out, "the budget allowed") || !n.Record("hooked").InOrder("hook", "signal", "done") {
			t.Errorf("%s\n%v", out, n.Record("hooked"))
		}
		if rows := status(t, n); len(rows) > 0 || property(n, "kubelet", "ActiveState") != "inactive" {
			t.Errorf("kubelet or containers are left: %v", rows)
		}
	})
	t.Run("resume", func(t *testing.T) {
		n := n.For(t)
		n.Run("rm " + manifestDir + "/stubborn.json " + manifestDir + "/hooked.json; gracebridge resume")
		n.Eventually("the pod runs again", func() bool { return !n.Record("idle").Has("signal") })
		running(t, n, containerdSocket, "idle")
		if out := n.Run("echo y | gracebridge drain"); !strings.Contains(out, "of 25m: 1 of 1 pods stopped") {
			t.Errorf("a second drain:\n%s", out)
		}
	})
}

func TestInhibitor(t *testing.T) {
	t.Parallel()
	long(t)
	n := idleNode.boot(t)
	n.WriteFile("/etc/systemd/logind.conf.d/patient.conf", "[Login]\nInhibitDelayMaxSec=600\n")
	inhibit(n)
	taken := func() int { return strings.Count(n.Journal(), "Holding the shutdown inhibitor") }
	for _, script := range []string{
		"systemctl stop systemd-logind; rm -r /run/systemd/inhibit; systemctl start systemd-logind",
		"systemctl stop systemd-logind; rm -r /run/systemd/inhibit; systemctl restart dbus.socket dbus; systemctl restart systemd-logind",
	} {
		before := taken()
		n.Run(script)
		n.Eventually("the inhibitor is taken again", func() bool { return taken() > before })
		waitForInhibitor(n, "gracebridge")
	}

	n.Run("busctl emit /org/freedesktop/login1 org.freedesktop.login1.Manager PrepareForShutdown b true; sleep 3")
	if n.Record("idle").Has("signal") {
		t.Fatal("a signal that was not logind's drained the node")
	}

	// logind forgets a delayed shutdown when it restarts.
	n.Run("systemd-run systemd-inhibit --what=shutdown --mode=delay --who=other sleep 600")
	waitForInhibitor(n, "other")
	n.Run(powerOff)
	n.Eventually("the pod has stopped", func() bool { return n.Record("idle").Has("done") })
	n.Run("systemctl restart systemd-logind")
	n.WaitForJournal("The shutdown was called off; kubelet runs again")
	n.Eventually("the pod runs again", func() bool {
		return !slices.ContainsFunc(n.Record("idle"), func(e node.Event) bool { return e.What == "done" })
	})
	waitForInhibitor(n, "gracebridge")
}
