//go:build e2e

package integration

import (
	"slices"
	"strings"
	"testing"

	"gracebridge/integration/node"
	"gracebridge/internal/report"
)

const firstUnit = "gracebridge-drain-first"

// awkwardServices could each delay the unit that goes first, or make a cycle with it.
func awkwardServices() node.Files {
	files := node.Files{
		unitDir + "/never-starts.service": node.Text("[Unit]\nDefaultDependencies=no\nConflicts=shutdown.target\n[Service]\nType=oneshot\nExecStart=sleep infinity\n"),
		unitDir + "/after-boot.service":   node.Text("[Unit]\nAfter=multi-user.target\n[Service]\nExecStart=sleep infinity\n"),
	}
	files.Enable("never-starts.service", "after-boot.service")
	return files
}

func TestTheDrainGoesFirst(t *testing.T) {
	t.Parallel()
	n := idleNode.boot(t)
	addPods(t, n, pod("needy", 60, "-need=17s"))
	requireProperties(t, n, firstUnit, "ActiveState=active")
	requireProperties(t, n, "after-boot", "ActiveState=active")
	n.Run("systemctl restart after-boot; systemd-run -u mounter sleep infinity; systemctl restart gracebridge-drain")
	n.Eventually("only the service that never starts has a job", func() bool {
		jobs := n.Run("systemctl list-jobs --no-legend")
		return strings.Contains(jobs, "never-starts") && !strings.Contains(jobs, "\n")
	})

	leftover := func(name, command string) {
		n.WriteFile(unitDir+"/"+name+".service", "[Unit]\nDefaultDependencies=no\nBefore=shutdown.target\n[Service]\nType=oneshot\nExecStart=-"+command+"\n[Install]\nWantedBy=shutdown.target\n")
	}
	leftover("kill-all", "pkill -KILL workload")
	// A drop-in of the same name hides ours from this one.
	leftover("rival", "true")
	n.Run("mkdir " + unitDir + "/rival.service.d; touch " + unitDir + "/rival.service.d/10-gracebridge.conf; systemctl enable kill-all rival")
	requireContains(t, n.Run("gracebridge doctor"), "while pods are still stopping: rival.service\n", "protected, but see the warnings")

	n.Shutdown(powerOff)
	for _, later := range []string{"Stopping after-boot.service", "Stopping mounter.service", "Starting kill-all.service"} {
		_, shutdown, _ := strings.Cut(n.Journal(), "System is powering down")
		requireInOrder(t, shutdown, "Stopped kubelet.service", "needy: Finished", later)
	}
	if r := n.Record("needy"); !r.InOrder("signal", "done") || strings.Contains(n.Journal(), "ordering cycle") {
		t.Error("the pod did not finish, or systemd found a cycle:", r)
	}
}

func TestTheBackstopTakesOver(t *testing.T) {
	t.Parallel()
	long(t)
	n := idleNode.boot(t)
	addPods(t, n, pod("slow", 90, "-need=40s"), inLastPhase(pod("last", 60)))
	n.Begin(powerOff)
	waitForEvent(n, "slow", "signal")
	n.Run("systemctl kill --kill-who=control -s KILL " + firstUnit)
	n.WaitForJournal("Taking over from a drain that died")
	n.Run("systemctl kill --kill-who=control -s KILL " + firstUnit)
	n.WaitOff()
	requireInOrder(t, n.Journal(), "Stopping gracebridge-drain.service", "slow: Finished", "last: Finished")
	if r := lastReport(t, n); r.Takeovers != 2 || r.Err() != nil || r.Count(report.Finished) != 3 ||
		slices.ContainsFunc([]string{"slow", "last"}, func(name string) bool { return !n.Record(name).InOrder("signal", "done") }) {
		t.Error(r.Summary(), r.Takeovers, n.Record("slow"), n.Record("last"))
	}
}
