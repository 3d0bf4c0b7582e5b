//go:build e2e

package integration

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func makeTarget(t testing.TB, args ...string) {
	check(t, artifacts.Make(append(args, "ARCHES=amd64", "PLUGIN_SYSTEMS=linux")...))
}

func TestDebianPackage(t *testing.T) {
	t.Parallel()
	long(t)
	dist := t.TempDir()
	makeTarget(t, "dist", "DIST="+dist, "VERSION=1.0.0")
	makeTarget(t, "dist", "DIST="+dist, "VERSION=1.1.0")
	const plugin = "kubectl-gracebridge-1.1.0-linux-amd64.tar.gz"
	requireContains(t, string(must(os.ReadFile(filepath.Join(dist, "gracebridge.yaml")))(t)),
		`version: "v1.1.0"`, plugin, fmt.Sprintf(`sha256: "%x"`, sha256.Sum256(must(os.ReadFile(filepath.Join(dist, plugin)))(t))))
	n := bareNode.boot(t)
	for _, version := range []string{"1.0.0", "1.1.0"} {
		n.WriteFile("/root/"+version+".deb", string(must(os.ReadFile(filepath.Join(dist, "gracebridge_"+version+"_amd64.deb")))(t)))
	}
	ids, files := containerIDs(n), nodeFiles(n)

	requireContains(t, n.Run("dpkg -i /root/1.0.0.deb; gracebridge install --mode proxy; dpkg -L gracebridge"),
		"The node is protected", "/usr/share/man/man8/gracebridge-drain.8.gz", "/usr/share/bash-completion/completions/gracebridge")
	kubelet := property(n, "kubelet", "MainPID")
	n.Run("dpkg -i /root/1.1.0.deb")
	requireContains(t, n.Run("/proc/"+property(n, "gracebridge", "MainPID")+"/exe version; gracebridge doctor"), "gracebridge 1.1.0")
	requireSame(t, "kubelet's process", property(n, "kubelet", "MainPID"), kubelet)

	n.Run("dpkg -r gracebridge")
	requireSame(t, "the files", nodeFiles(n), files)
	requireSame(t, "the containers", containerIDs(n), ids)
	addPods(t, n, pod("afterwards", 30))
	requireSame(t, "what is left after a purge", n.Run("dpkg -P gracebridge >/dev/null; ls -d /etc/gracebridge /var/lib/gracebridge /run/gracebridge 2>/dev/null || true"), "")
}
