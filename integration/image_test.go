//go:build e2e

package integration

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/integration/node"
)

func TestAMachineImage(t *testing.T) {
	t.Parallel()
	long(t)
	const firstBoot = "gracebridge-first-boot"
	for name, prepare := range map[string]func(*testing.T, *node.Node){
		// A bind mount of the root alone has no /proc, /run or systemd, as an image's file system has none.
		"that is not running": func(t *testing.T, n *node.Node) {
			requireContains(t, n.Run("mkdir /image; mount --bind / /image; "+unpacked+" install --root /image --mode proxy"), "will finish the install")
			requireProperties(t, n, firstBoot, "ActiveState=inactive")
			n.Shutdown(powerOff)
			n.PowerOn()
			n.WaitForJournal("Waiting for kubelet to start")
			n.Run("systemctl is-system-running --wait; systemctl is-active gracebridge gracebridge-drain")
		},
		"under cloud-init": func(_ *testing.T, n *node.Node) {
			n.Run(unpacked + " install --root / --mode proxy")
			n.WaitForJournal("Waiting for kubelet to start")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pods := []*corev1.Pod{withHook(pod("hooked", 60, "-need=14s"), time.Second)}
			files := setup{bare: true, pods: pods}.render(t)
			files.Disable("kubelet.service")
			n := artifacts.Boot(t, files)
			n.Run("systemctl is-system-running --wait")
			prepare(t, n)

			n.Run("systemctl start kubelet")
			waitForPods(n, pods...)
			n.WaitForJournal("checks pass")
			requireContains(t, n.Run("cat /etc/gracebridge/detected.yaml "+kubeletConfig), "runtimeUnit: containerd.service", proxySocket)
			if codes := findings(t, n, "gracebridge"); len(codes) > 0 || strings.Contains(nodeFiles(n), firstBoot) {
				t.Error("the install is not finished:", codes, nodeFiles(n))
			}
			n.Shutdown(powerOff)
			if !n.Record("hooked").InOrder("hook", "signal", "done") {
				t.Error(n.Record("hooked"))
			}
		})
	}
}
