//go:build e2e

package integration

import (
	"slices"
	"testing"

	"gracebridge/integration/node"
	"gracebridge/internal/node/doctor"
)

// bareNode has only an unpacked archive of gracebridge.
var bareNode = &shared{setup: setup{bare: true, counted: true, pods: scoreboardPods()}}

const unpacked = "/root/unpacked/gracebridge"

// findings are the codes of the checks that did not pass.
func findings(t testing.TB, n *node.Node, program string) (codes []string) {
	t.Helper()
	for _, r := range decode[struct{ Checks []doctor.Result }](t, n.Try(program+" doctor -o json").Stdout).Checks {
		if r.Verdict != doctor.Pass {
			codes = append(codes, r.Code)
			t.Log(r)
		}
	}
	return codes
}

// nodeFiles is a digest of all that install could have left behind.
func nodeFiles(n *node.Node) string {
	return n.Run(`find /etc/systemd/system /etc/containerd /etc/kubernetes /usr/local/bin /var/lib/kubelet/*.* /usr/bin/grace* \
		/etc/gracebridge/detected.yaml /var/lib/gracebridge/install.json /var/lib/gracebridge/backup \( -type l -o -name '*.d' \) -print \
		-o -type f \( -size +100k -print -o -exec md5sum {} + \) 2>/dev/null | sort`)
}

func containerIDs(n *node.Node) string {
	return n.Run("ls /run/containerd/io.containerd.runtime.v2.task/k8s.io")
}

func TestInstallAloneProtects(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"auto", "proxy"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			n := bareNode.boot(t)
			ids, kubelet := containerIDs(n), property(n, "kubelet", "MainPID")
			t.Log(n.Run(unpacked + " install --mode " + mode + "; rm -r /root/unpacked"))
			requireSame(t, "the containers", containerIDs(n), ids)
			if restarted := property(n, "kubelet", "MainPID") != kubelet; restarted != (mode == "proxy") || reloads(n) != 1 {
				t.Errorf("kubelet restarted: %t; %d reloads", restarted, reloads(n))
			}
			if codes := findings(t, n, "gracebridge"); !slices.Equal(codes, []string{"stop-signal-ignored"}) {
				t.Error("want only the pod behind a shell to be found, got", codes)
			}
			n.Shutdown(powerOff)
			requireScore(t, n, len(outcomes))

			if testing.Short() {
				return
			}
			n.PowerOn()
			waitForRestart(n, recordNames(bareNode.pods)...)
			if codes := findings(t, n, "gracebridge"); !slices.Equal(codes, []string{"stop-signal-ignored", "killed-last-time"}) {
				t.Error("after a boot:", codes)
			}
			n.Shutdown(powerOff)
			requireScore(t, n, len(outcomes))
		})
	}
}

func TestInstallAndUndo(t *testing.T) {
	t.Parallel()
	long(t)
	n := bareNode.boot(t)
	ids, files := containerIDs(n), nodeFiles(n)
	step := func(name string, test func(*testing.T, *node.Node)) {
		if !t.Run(name, func(t *testing.T) { test(t, n.For(t)) }) {
			t.FailNow()
		}
	}

	step("doctor works before install", func(t *testing.T, n *node.Node) {
		if codes := findings(t, n, unpacked); !slices.Equal(codes, []string{"no-way-in", "scopes-differ", "drain-inactive", "stop-signal-ignored"}) {
			t.Error(codes)
		}
		requireRefusal(t, n, "cp "+unpacked+" /tmp/; setpriv --reuid=65534 /tmp/gracebridge status", "needs root")
	})
	step("a dry run and a refusal change nothing", func(t *testing.T, n *node.Node) {
		requireContains(t, n.Run(unpacked+" install --mode proxy --dry-run"), "-containerRuntimeEndpoint: unix://"+containerdSocket, "+ExecStop=-/usr/local/bin/gracebridge")
		requireContains(t, n.Run(unpacked+" install --dry-run --state-dir /srv/state 2>&1"), "files would change", "Warning: the units use")
		n.WriteFile(unitDir+"/late.service", "[Unit]\nAfter=kubelet.service\n[Service]\nExecStart=true\n")
		n.WriteFile(configFile, "keepRunning: [late.service]")
		requireRefusal(t, n, unpacked+" install", "[gracebridge-drain.service late.service kubelet.service gracebridge-drain.service]")
		n.Run("rm " + configFile + " " + unitDir + "/late.service")
		requireSame(t, "the files", nodeFiles(n), files)
	})
	step("a kubelet that does not come up is rolled back", func(t *testing.T, n *node.Node) {
		n.WriteFile("/run/systemd/system/kubelet.service.d/picky.conf", "[Service]\nType=exec\nExecStart=\nExecStart=sh -c '! grep -q gracebridge "+kubeletConfig+
			" && exec kubelet --config="+kubeletConfig+" --node-ip=10.99.0.1 $KUBELET_KUBEADM_ARGS'\n")
		requireRefusal(t, n, unpacked+" install --mode proxy", "it keeps exiting", "The node is as it was")
		requireSame(t, "the files", nodeFiles(n), files)
	})
	step("a run whose session ends is rolled back", func(t *testing.T, n *node.Node) {
		n.Run(unpacked + " install --mode proxy >/tmp/out & until grep -q gracebridge " + kubeletConfig + "; do sleep 0.1; done; kill -HUP $!; wait $! || true")
		requireContains(t, n.ReadFile("/tmp/out"), "The node is as it was")
		requireSame(t, "the files", nodeFiles(n), files)
	})
	step("kubeadm's flag is found, and an interrupted run is finished", func(t *testing.T, n *node.Node) {
		const flags = "/var/lib/kubelet/kubeadm-flags.env"
		n.WriteFile(flags, `KUBELET_KUBEADM_ARGS="--container-runtime-endpoint=unix://`+containerdSocket+` --v=0"`)
		n.Run("systemctl restart kubelet")
		files = nodeFiles(n)
		n.Run(unpacked + " install --mode proxy >/dev/null & until grep -q gracebridge " + flags + "; do sleep 0.1; done; kill -KILL $!")
		requireContains(t, n.Run(unpacked+" install"), "Restarting kubelet", "The node is protected")
		requireContains(t, n.Run("cat /proc/"+property(n, "kubelet", "MainPID")+"/cmdline"), proxySocket)
	})
	step("a second run changes nothing", func(t *testing.T, n *node.Node) {
		state := func() string { return nodeFiles(n) + n.Run("systemctl show -p MainPID kubelet gracebridge") }
		before, count := state(), reloads(n)
		requireContains(t, n.Run(unpacked+" install --mode proxy"), "Nothing to change")
		requireSame(t, "the node", state(), before)
		if reloads(n) != count {
			t.Error("systemd reloaded")
		}
	})
	step("a daemon that cannot start is not left in kubelet's path", func(t *testing.T, n *node.Node) {
		const broken = unitDir + "/gracebridge.service.d"
		n.WriteFile(broken+"/broken.conf", "[Service]\nExecStart=\nExecStart=false\nRestart=no\n")
		n.WriteFile(configFile, "minGracePeriod: 4s")
		n.Run("systemctl daemon-reload")
		requireRefusal(t, n, "gracebridge install", "Pointing kubelet back at the runtime")
		requireContains(t, n.Run("cat /proc/"+property(n, "kubelet", "MainPID")+"/cmdline"), containerdSocket)
		n.Run("rm -r " + broken + " " + configFile)
	})
	step("a new file corrects a dead endpoint", func(t *testing.T, n *node.Node) {
		n.WriteFile(configFile, "containerRuntimeEndpoint: /run/gone.sock")
		n.WriteFile("/tmp/new.yaml", "minGracePeriod: 2s")
		requireContains(t, n.Run("gracebridge install --config-from /tmp/new.yaml; cat "+configFile), "The node is protected", "minGracePeriod")
	})
	step("the wrapper's lines are printed, and keep it installed", func(t *testing.T, n *node.Node) {
		requireContains(t, n.Run("gracebridge install --mode hook"), "base_runtime_spec", `"path": "/usr/local/bin/gracebridge-runc"`)
		requireContains(t, n.Run("gracebridge install --mode runc"), `[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc.options]`, `BinaryName = "/usr/local/bin/gracebridge-runc"`)
		n.WriteFile("/etc/containerd/conf.d/wrapper.toml", `BinaryName = "/usr/local/bin/gracebridge-runc"`)
		requireRefusal(t, n, "gracebridge uninstall", "conf.d/wrapper.toml")
		n.Run("rm -r /etc/containerd/conf.d")
	})
	step("uninstall", func(t *testing.T, n *node.Node) {
		n.WriteFile(configFile, "minGracePeriod: 3s")
		requireContains(t, n.Run("gracebridge uninstall --dry-run; systemctl is-active gracebridge"), "-ExecStart=/usr/local/bin/gracebridge serve")
		n.Run("gracebridge uninstall; gracebridge-runc hook </dev/null; test -e " + configFile + "; ! ls /run/systemd/system/*.scope.d")
		requireContains(t, n.Run("gracebridge-runc --version; gracebridge-crun --version; rm /usr/local/bin/gracebridge-*"), "runc version", "crun version")
		requireSame(t, "the files", nodeFiles(n), files)
		requireSame(t, "the containers", containerIDs(n), ids)
		requireProperties(t, n, "kubelet", "ActiveState=active")
		requireProperties(t, n, "gracebridge-drain", "LoadState=not-found")
	})
}

func TestInstallOverUnitsSetUpByHand(t *testing.T) {
	t.Parallel()
	long(t)
	n := proxyNode.boot(t)
	requireRefusal(t, n, "gracebridge install --mode proxy --bin-dir /proc/nowhere", "The node is as it was")
	requireProperties(t, n, "gracebridge.socket", "ActiveState=active")
	running(t, n, proxySocket, "slow")

	n.Run("gracebridge install --mode proxy; systemctl stop kubelet")
	requireRefusal(t, n, "gracebridge uninstall", "cannot tell whether kubelet uses our proxy")

	// The daemon's start hangs, and systemd drops the connection that waits for it.
	n.WriteFile(unitDir+"/gracebridge.service.d/slow.conf", "[Service]\nExecStartPre=sh -c 'if mkdir /run/once; then sleep 15; fi'\n")
	n.WriteFile(configFile, "minGracePeriod: 4s")
	n.Run("systemctl start kubelet; systemctl daemon-reload")
	requireRefusal(t, n, "gracebridge install & until [ -d /run/once ]; do sleep 0.2; done; systemctl daemon-reexec; wait $!", "the connection to systemd ended", "The node is as it was")
	requireContains(t, n.Run("gracebridge install"), "The node is protected")
}
