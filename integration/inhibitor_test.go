//go:build e2e

package integration

import (
	"strings"
	"testing"

	"gracebridge/integration/node"
)

// patientLogind is what a node with inhibit needs, since logind would otherwise wait only 5 s. TestDrainScores has that default.
var patientLogind = node.Files{"/etc/systemd/logind.conf.d/patient.conf": node.Text("[Login]\nInhibitDelayMaxSec=600\n")}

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
	turnOnKubeletShutdown(n, "shutdownGracePeriod: 120s\nshutdownGracePeriodCriticalPods: 60s\n")
	n.Eventually("kubelet has found its pods", func() bool {
		return strings.Count(n.Try("busybox wget -qO- http://127.0.0.1:10255/pods").Stdout, `"phase":"Running"`) == len(scoreboardPods())
	})
}

func TestInhibitor(t *testing.T) {
	t.Parallel()
	long(t)
	n := idleNode.boot(t)
	n.WriteFiles(patientLogind)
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
	n.Run("systemd-run --unit other systemd-inhibit --what=shutdown --mode=delay --who=other sleep 600")
	waitForInhibitor(n, "other")
	n.Run(powerOff)
	n.Eventually("the pod has stopped", func() bool { return n.Record("idle").Has("done") })
	n.Run("systemctl restart systemd-logind")
	n.WaitForJournal("The shutdown was called off; kubelet runs again")
	waitForRestart(n, "idle")
	waitForInhibitor(n, "gracebridge")

	// The inhibitor holds a shutdown back for a drain that was begun by hand, too.
	addPods(t, n, pod("slow", 90, "-need=30s"))
	n.Run("systemctl stop other; gracebridge drain --yes --wait=false")
	waitForEvent(n, "slow", "signal")
	n.Shutdown(powerOff)
	requireInOrder(t, n.Journal(), "slow: Finished", "Stopped target multi-user.target")
}
