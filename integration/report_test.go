//go:build e2e

package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/integration/node"
	"gracebridge/internal/report"
)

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

func TestReportAfterAReboot(t *testing.T) {
	t.Parallel()
	long(t)
	n := idleNode.boot(t)
	pods := []*corev1.Pod{pod("finisher", 60, "-need=2s", "-status=3"), pod("stubborn", 3, "-stubborn"), pod("last", 600, "-stubborn")}
	addPods(t, n, pods[:2]...)
	n.Shutdown("systemctl reboot")
	n.PowerOn()
	waitForRestart(n, "finisher", "stubborn")

	r := decode[*report.Report](t, n.Run("gracebridge report -o json"))
	if c := reported(t, r, "finisher"); c.Outcome != report.Finished || *c.ExitCode != 3 || time.Duration(c.Took) < 2*time.Second {
		t.Errorf("%+v", c)
	}
	if c := reported(t, r, "stubborn"); c.Outcome != report.Killed || c.Reason != "its grace period of 3s ran out" || r.Shutdown != "reboot" {
		t.Errorf("%+v at %q", c, r.Shutdown)
	}
	requireContains(t, n.Run("gracebridge report; gracebridge report --list"), "Finished (3)", "Killed (137)", r.ID)
	requireContains(t, n.Run("gracebridge plan --budget 30s"), "of the 30s budget")
	requireContains(t, n.Run("gracebridge status"), "IN FORCE", "finisher-node", "container-annotation")
	// The manual sends people to these.
	requireContains(t, n.Run("journalctl -u gracebridge"), "Ready")
	requireContains(t, n.Run("systemctl status "+firstUnit), "active (exited)")
	requireContains(t, n.Run("systemctl cat "+string(status(t, n)["finisher"].Scope)), "10-gracebridge.conf")

	t.Run("and after a power cut mid-drain", func(t *testing.T) {
		n := n.For(t)
		addPods(t, n, pods[2])
		n.Begin(powerOff)
		n.Eventually("the unit shows progress", func() bool {
			return strings.Contains(property(n, firstUnit, "StatusText"), "3 of 4 pods stopped")
		})
		n.CutPower()
		if r := lastReport(t, n); r.Outcome != report.Running || reported(t, r, "last").Outcome != report.Running || reported(t, r, "finisher").Outcome != report.Finished {
			t.Error(r.Summary())
		}
	})
}

// reportedPod finds a pod by the name of one of its containers.
func reportedPod(t testing.TB, r *report.Report, container string) *report.Pod {
	t.Helper()
	c := reported(t, r, container)
	return r.Pods[slices.IndexFunc(r.Pods, func(p *report.Pod) bool { return slices.Contains(p.Containers, c) })]
}
