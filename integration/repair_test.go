//go:build e2e

package integration

import (
	"strings"
	"testing"
	"time"

	"gracebridge/deploy"
	"gracebridge/internal/node/bridge/survey"
)

func TestRepair(t *testing.T) {
	t.Parallel()
	n := bareNode.boot(t)
	n.WriteFile(unitDir+"/gracebridge.service", string(must(deploy.Files.ReadFile("systemd/gracebridge.service"))(t)))
	n.Run("ln " + unpacked + " /usr/bin/")
	count := len(scoreboardPods())
	waitForScopes(t, n, count, survey.Differs)
	before := status(t, n)
	if slow := before["slow"]; slow.Protected || !strings.Contains(slow.Reason, "timeout is 10s, not 1m0s") {
		t.Errorf("on a stock node: %+v", slow)
	}
	if other, own := status(t, n, "-n kube-system"), status(t, n, "-n default"); len(other) != 0 || len(own) != count {
		t.Errorf("in another namespace: %+v; in theirs: %+v", other, own)
	}

	const orphan = "/run/systemd/system/cri-containerd-dead.scope.d"
	n.WriteFile(orphan+"/50-gracebridge.conf", "")
	n.WriteFile(configFile, "liveReload: false\n")
	n.Run("touch -d '1 hour ago' " + orphan + "/*; systemctl start gracebridge")
	waitForScopes(t, n, count, survey.PendingReload)
	n.Wait(5 * time.Second)
	n.Run("test ! -e " + orphan)
	if reloads(n) != 0 {
		t.Error("systemd reloaded, with liveReload: false")
	}

	n.Run("systemctl stop gracebridge; rm " + configFile)
	addPods(t, n, pod("unseen", 77))
	// A drop-in of the administrator's outranks ours, so this fix cannot take.
	overruled := string(before["signal"].Scope)
	n.WriteFile("/run/systemd/system/"+overruled+".d/90-site.conf", "[Scope]\nTimeoutStopSec=5\n")
	start := time.Now()
	n.Run("systemctl start gracebridge")
	n.WaitForJournal("Reloaded systemd")
	t.Logf("protected %s after the daemon was asked to start", time.Since(start))

	for name, row := range status(t, n) {
		if row.Protected == (name == "signal") || name != "unseen" && row.ID != before[name].ID {
			t.Errorf("%s: %+v, was %+v", name, row, before[name])
		}
	}
	n.Run("systemctl restart gracebridge")
	n.Wait(15 * time.Second)
	if count := reloads(n); count != 1 {
		t.Errorf("systemd reloaded %d times, want once", count)
	}
	n.Shutdown(powerOff)
	requireScore(t, n, bridgeOutcomes)
}
