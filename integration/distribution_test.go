//go:build e2e

package integration

import (
	"maps"
	"strings"
	"testing"
	"time"

	"gracebridge/integration/controlplane"
	"gracebridge/integration/node"
)

// oneUnitFiles returns the files of a node on which distribution.service is both kubelet and the runtime.
// The unit reports ready once a pod runs, unless there is a file named /etc/never-ready.
func oneUnitFiles(t *testing.T, s setup) node.Files {
	s.bare = true
	files := s.render(t)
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
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/local/bin/distribution
`),
		"/usr/local/bin/distribution": node.Text(`#!/bin/sh
NOTIFY_SOCKET= containerd & runtime=$!
until [ -S ` + containerdSocket + ` ]; do sleep 1; done
NOTIFY_SOCKET= kubelet --config=` + kubeletConfig + ` --node-ip=10.99.0.1 $KUBELET_KUBEADM_ARGS & kubelet=$!
trap 'kill $kubelet $runtime; wait; exit' TERM
until [ -n "$(pidof workload)" ]; do sleep 1; done
[ -e /etc/never-ready ] || systemd-notify --ready
wait
`),
	})
	return files
}

func bootOneUnit(t *testing.T, s setup) *node.Node {
	n := artifacts.Boot(t, oneUnitFiles(t, s))
	waitForPods(n, s.pods...)
	return n
}

func TestOneUnitForKubeletAndRuntime(t *testing.T) {
	t.Parallel()
	long(t)
	pods := scoreboardPods()
	// Kubelet keeps working while all these pods stop. On one emulated CPU, that makes containerd miss its own deadlines and lose their exits.
	n := artifacts.BootLarge(t, oneUnitFiles(t, setup{pods: pods}))
	waitForPods(n, pods...)
	requireRefusal(t, n, unpacked+" install --mode proxy", "is both kubelet and the runtime")
	requireContains(t, n.Run(unpacked+" install"), "in distribution.service, and kubelet in distribution.service", "The node is protected")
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

func TestOneUnitHandsOver(t *testing.T) {
	t.Parallel()
	long(t)
	c := cluster{bootOneUnit(t, setup{pods: idlePods()}), "node", controlplane.Start(t, artifacts.ControlPlane()), t}.join("distribution")
	c.api.LetNodesListNodes()
	c.addPeer()
	c.Run(unpacked + " install")
	c.createDeployment(withHook(pod("web", 60), time.Second))
	requireHandedOver := func() {
		t.Helper()
		if web := c.pods("web"); len(web) != 1 || web[0].Spec.NodeName != "" || !c.Record("web").InOrder("hook", "signal", "done") {
			t.Errorf("%v: %+v", c.Record("web"), web)
		}
	}
	c.waitUntilReady("web")
	requireContains(t, c.Run("gracebridge drain --yes"), "handed over", "stop at the shutdown")
	requireHandedOver()
	if c.Record("idle").Has("signal") {
		t.Error("a pod that stays was stopped")
	}

	c.Run("gracebridge resume")
	c.waitUntilReady("web")
	c.Shutdown(powerOff)
	requireHandedOver()
	if !c.Record("idle").InOrder("signal", "done") {
		t.Error(c.Record("idle"))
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
