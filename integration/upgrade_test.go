//go:build e2e

package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"gracebridge/integration/node"
)

// releases has the commits whose nodes every later release must be able to upgrade.
var releases = map[string]release{"the first build": {"ebd0f39", 0}, "0.1.0": {"803c54c", 1}}

type release struct {
	commit string
	// installStatus is 1 if its install notices that kubelet would cut a pod short.
	installStatus int
}

// kopsShutdown leaves an ordinary pod 20 s.
const kopsShutdown = "shutdownGracePeriod: 30s\nshutdownGracePeriodCriticalPods: 10s\n"

func turnOnKubeletShutdown(n *node.Node, settings string) {
	n.Run("printf '" + settings + "' >>" + kubeletConfig + "; systemctl restart kubelet")
	waitForInhibitor(n, "kubelet")
}

func TestUpgradeAndReplaceKubeletsShutdown(t *testing.T) {
	t.Parallel()
	long(t)
	for name, from := range releases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			upgradeFrom(t, from)
		})
	}
}

func upgradeFrom(t *testing.T, from release) {
	released := t.TempDir()
	build := exec.Command("sh", "-ec", `git -C "$0" archive `+from.commit+` | tar -x; CGO_ENABLED=0 go build -trimpath -ldflags=-s -o bin/ ./cmd/...`, artifacts.Source)
	build.Dir, build.Stderr = released, os.Stderr
	if build.Run() != nil {
		t.Fatal("cannot build", from.commit)
	}
	trainer := pod("trainer", 120, "-need=45s")
	n := setup{bare: true, kubelet: kopsShutdown, pods: append(idlePods(), trainer), files: node.Files{
		"/root/released/gracebridge":      node.CopyOf(filepath.Join(released, "bin/gracebridge")),
		"/root/released/gracebridge-runc": node.CopyOf(filepath.Join(released, "bin/gracebridge-runc")),
	}}.boot(t)
	waitForInhibitor(n, "kubelet")
	ids, files, kubelet := containerIDs(n), nodeFiles(n), property(n, "kubelet", "MainPID")

	if got := n.Try("/root/released/gracebridge install"); got.Status != from.installStatus {
		t.Fatalf("the release's install gave %+v, want the status %d", got, from.installStatus)
	}
	requireProperties(t, n, "gracebridge", "ActiveState=active")
	requireRefusal(t, n, unpacked+" install", "Fail kubelet-cuts-short", "default/trainer-node (20s of 2m)", "install --replace-kubelet-shutdown", "The node is not protected.")
	requireProperties(t, n, firstUnit, "ActiveState=active", "After=containerd.service")
	requireSame(t, "kubelet's process", property(n, "kubelet", "MainPID"), kubelet)
	requireContains(t, n.Run("gracebridge plan"), "20s (cut short)", "Kubelet's own graceful shutdown goes first")

	requireContains(t, n.Run("gracebridge install --replace-kubelet-shutdown"), "Restarting kubelet", "The node is protected.")
	n.Run("gracebridge uninstall")
	requireSame(t, "the files", nodeFiles(n), files)
	requireSame(t, "our units", n.Run("systemctl list-units --all --no-legend 'gracebridge*'"), "")

	n.Run(unpacked + " install --replace-kubelet-shutdown")
	requireSame(t, "the containers", containerIDs(n), ids)
	n.Shutdown(powerOff)
	if r := n.Record("trainer"); !r.InOrder("signal", "done") {
		t.Error(r)
	}
}
