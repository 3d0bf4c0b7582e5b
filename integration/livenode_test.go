//go:build e2e

package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	"gracebridge/internal/node/bridge/survey"
	"gracebridge/internal/plan"
)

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
		time.Sleep(4 * time.Second)
		if reloads(n) > 0 {
			t.Error("systemd reloaded")
		}
	})
	t.Run("plan", func(t *testing.T) {
		got := decode[plan.Plan](t, n.For(t).Run("gracebridge plan --budget 90s -o json"))
		critical := slices.IndexFunc(got.Phases, func(p plan.PlannedPhase) bool { return p.Name == "critical" })
		if pods := got.Phases[critical].Pods; len(pods) != 3 || !pods[0].CutShort || time.Duration(got.Longest) != 90*time.Second {
			t.Errorf("%+v", got)
		}
	})
	t.Run("drain asks first", func(t *testing.T) {
		requireRefusal(t, n.For(t), "echo n | gracebridge drain", "[y/N]")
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
		if !strings.Contains(out, "stubborn: Killed") || !strings.Contains(out, "the budget allowed") || !n.Record("hooked").InOrder("signal", "done") {
			t.Errorf("%s\n%v", out, n.Record("hooked"))
		}
		requireContains(t, n.Run("journalctl -u gracebridge-drain-now"), "Taking over from a drain that died")
		if rows := status(t, n); len(rows) > 0 || property(n, "kubelet", "ActiveState") != "inactive" {
			t.Errorf("kubelet or containers are left: %v", rows)
		}
	})
	t.Run("resume", func(t *testing.T) {
		n := n.For(t)
		n.Run("rm " + manifestDir + "/stubborn.json " + manifestDir + "/hooked.json; gracebridge resume")
		waitForRestart(n, "idle")
		running(t, n, containerdSocket, "idle")
		if out := n.Run("echo y | gracebridge drain"); !strings.Contains(out, "of 25m: 1 of 1 pods stopped") {
			t.Errorf("a second drain:\n%s", out)
		}
	})
}
