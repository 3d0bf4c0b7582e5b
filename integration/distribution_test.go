//go:build e2e

package integration

import (
	"maps"
	"strings"
	"testing"

	"gracebridge/integration/node"
)

func TestOneUnitForKubeletAndRuntime(t *testing.T) {
	t.Parallel()
	long(t)
	files := setup{bare: true, pods: scoreboardPods()}.render(t)
	files.Disable("containerd.service")
	files.Disable("kubelet.service")
	files.Enable("distribution.service")
	maps.Copy(files, node.Files{
		unitDir + "/distribution.service": node.Text(`[Unit]
After=network.target
[Service]
Type=notify
NotifyAccess=all
TimeoutStartSec=0
Delegate=yes
KillMode=process
ExecStart=/usr/local/bin/distribution
`),
		"/usr/local/bin/distribution": node.Text(`#!/bin/sh
containerd & runtime=$!
until [ -S ` + containerdSocket + ` ]; do sleep 1; done
kubelet --config=` + kubeletConfig + ` --node-ip=10.99.0.1 & kubelet=$!
trap 'kill $kubelet $runtime; wait; exit' TERM
until [ -n "$(pidof workload)" ]; do sleep 1; done
systemd-notify --ready
wait
`),
	})
	n, pods := artifacts.Boot(t, files), scoreboardPods()
	waitForPods(n, pods...)
	requireRefusal(t, n, unpacked+" install --mode proxy", "is both kubelet and the runtime")
	requireContains(t, n.Run(unpacked+" install"), "in distribution.service, and kubelet in distribution.service", "The node is protected")
	requireRefusal(t, n, "gracebridge drain --yes", "is both kubelet and the runtime")
	// Kubelet runs on here, and deletes a container's log once it has failed to start the
	// next one. The link holds the log as a log shipper does, to show what the runtime wrote.
	n.Run("cd /var/log/pods/default_chatty-*/chatty && for log in *.log; do ln $log held-$log; done")
	n.Shutdown("systemctl reboot")
	requireInOrder(t, n.Journal(), "slow: Finished", "Stopping systemd-logind.service")
	requireScore(t, n, len(outcomes))

	n.PowerOn()
	waitForRestart(n, recordNames(pods)...)
	n.Run("systemctl is-system-running --wait; gracebridge doctor")
	if strings.Contains(n.Journal(), "ordering cycle") {
		t.Error("systemd found an ordering cycle")
	}
}

// As in k3s, no process is named kubelet.
func TestDistributionWithTheNodesOwnRuntime(t *testing.T) {
	t.Parallel()
	long(t)
	pods := idlePods()
	files := setup{bare: true, pods: pods}.render(t)
	files.Disable("kubelet.service")
	files.Enable("k3s.service")
	files["/usr/local/bin/k3s"] = node.Link("kubelet")
	files[unitDir+"/k3s.service"] = node.Text("[Unit]\nAfter=containerd.service\n[Service]\nExecStart=/usr/local/bin/k3s --config=" + kubeletConfig + " --node-ip=10.99.0.1\n")
	n := artifacts.Boot(t, files)
	waitForPods(n, pods...)
	requireContains(t, n.Run(unpacked+" install"), "in containerd.service, and kubelet in k3s.service", "The node is protected")

	n.Shutdown(powerOff)
	requireInOrder(t, n.Journal(), "Stopped k3s.service", "idle: Finished", "Stopping gracebridge-drain.service", "Stopping containerd.service")
	if strings.Contains(n.Journal(), "ordering cycle") {
		t.Error("systemd found an ordering cycle")
	}
}
