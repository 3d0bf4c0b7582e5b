//go:build e2e

package integration

import (
	"os"
	"slices"
	"strings"
	"testing"

	"gracebridge/integration/node"
	"gracebridge/internal/report"
)

// debian13Node has systemd 257 and Debian's containerd, whose NRI is off.
var debian13Node = &shared{setup: setup{
	runtime: containerd17, bare: true, counted: true, pods: scoreboardPods(), script: unpacked + " install",
	// The scenario's connection must outlive a soft reboot, which keeps the network's bridge too.
	files: node.Files{
		unitDir + "/node-agent.service.d/survive.conf": node.Text("[Unit]\nSurviveFinalKillSignal=yes\nIgnoreOnIsolate=yes\n"),
		unitDir + "/node-network.service.d/again.conf": node.Text("[Service]\nExecStartPre=-ip link delete node0\nExecStartPre=-ip link set cni0 up\n"),
	},
}}

func TestDebian13(t *testing.T) {
	t.Parallel()
	long(t)
	for name, c := range map[string]struct {
		end  func(*testing.T, *node.Node)
		kind report.Shutdown
	}{
		"halt": {kind: report.Halt, end: func(_ *testing.T, n *node.Node) { n.Shutdown("systemctl halt") }},
		"the power button": {kind: report.PowerOff, end: func(_ *testing.T, n *node.Node) {
			n.PressPowerButton()
			n.WaitOff()
		}},
		"kexec": {kind: report.Reboot, end: func(t *testing.T, n *node.Node) {
			// The new kernel has no root, so it ends the machine, and the disk can be read.
			n.WriteFile("/root/kernel", string(must(os.ReadFile(artifacts.Kernel()))(t)))
			n.Shutdown("kexec --load /root/kernel --append 'console=ttyS0 panic=-1 no_timer_check'; systemctl kexec")
			requireContains(t, n.Console(), "Unable to mount root fs")
		}},
		"a soft reboot, and then a power-off": {kind: report.PowerOff, end: softRebootThenPowerOff},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := debian13Node.boot(t)
			c.end(t, n)
			requireScore(t, n, len(outcomes))
			if lastReport(t, n).Shutdown != c.kind {
				t.Errorf("reported as %q", lastReport(t, n).Shutdown)
			}
		})
	}

	t.Run("install again, and uninstall", func(t *testing.T) {
		t.Parallel()
		n := debian13Node.boot(t)
		requireContains(t, n.Run("systemctl --version; gracebridge install"), "systemd 257", "containerd 1.7", "NRI is off", "Nothing to change")
		ids := containerIDs(n)
		n.Run("gracebridge uninstall")
		if left := n.Run("find /etc/systemd /run/systemd/system /usr/local/bin -name '*gracebridge*'"); left != "" {
			t.Error("left behind:", left)
		}
		requireSame(t, "the containers", containerIDs(n), ids)
		requireProperties(t, n, "gracebridge-drain", "LoadState=not-found")
	})
}

// softRebootThenPowerOff shows that the first drain's journal, which stays in /run, does not stop the second.
func softRebootThenPowerOff(t *testing.T, n *node.Node) {
	boot := n.ReadFile("/proc/sys/kernel/random/boot_id")
	n.Begin("systemctl soft-reboot")
	n.WaitForJournal("Drain Completed")
	waitForRestart(n, recordNames(debian13Node.pods)...)
	n.Run("systemctl is-system-running --wait || systemctl --failed")
	requireSame(t, "the boot's ID", n.ReadFile("/proc/sys/kernel/random/boot_id"), boot)

	r := decode[*report.Report](t, n.Run("gracebridge report -o json"))
	if r.Err() != nil || r.Shutdown != report.Reboot || reported(t, r, "slow").Outcome != report.Finished {
		t.Errorf("the soft reboot: %s, %v", r.Summary(), r.Err())
	}
	if codes := findings(t, n, "gracebridge"); !slices.Equal(codes, []string{"stop-signal-ignored", "killed-last-time"}) {
		t.Error("after the soft reboot:", codes)
	}
	n.Shutdown(powerOff)
	if lastReport(t, n).ID == r.ID {
		t.Error("the power-off has no report of its own")
	}
}

// Before systemd 255, logind does not say what the power button asks for.
func TestTheInhibitorTellsThePowerButtonFromAReboot(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, setup{runtime: containerd17, drain: true, repair: true, pods: idlePods(), config: "inhibit: true", files: patientLogind}.boot(t))
	c.addPeer()
	c.createDeployment(pod("web", 30))
	c.waitUntilReady("web")
	requireHandOver := func(want bool) {
		t.Helper()
		if r := lastReport(t, c.Node); r.Trigger != report.ByInhibitor || (reportedPod(t, r, "web").Eviction != nil) != want || reportedPod(t, r, "web").HandedOver != want {
			t.Errorf("%s: %+v", r.Trigger, reportedPod(t, r, "web"))
		}
	}

	waitForInhibitor(c.Node, "gracebridge")
	c.Shutdown("systemctl reboot")
	requireHandOver(false)

	c.comeBack("web")
	waitForInhibitor(c.Node, "gracebridge")
	c.PressPowerButton()
	c.WaitOff()
	requireHandOver(true)
	if strings.Contains(c.Journal(), "ordering cycle") {
		t.Error("systemd found an ordering cycle")
	}
}
