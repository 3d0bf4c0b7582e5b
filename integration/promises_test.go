//go:build e2e

package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"gracebridge/internal/nodeapi"
)

func TestTheManualsAffinityEndsNoPod(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.configure("")
	manual := must(os.ReadFile(filepath.Join(artifacts.Source, "docs/applications.md")))(t)
	advised, required := pod("advised", 300), pod("required", 300)
	check(t, yaml.UnmarshalStrict(regexp.MustCompile("(?s)```yaml\n(affinity:.*?)```").FindSubmatch(manual)[1], &advised.Spec))
	required.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{advised.Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution[0].Preference},
	}}}
	c.create(advised, required)
	c.waitUntilReady("advised", "required")

	c.Run("systemctl stop gracebridge")
	c.waitForPromise("")
	c.Run("systemctl restart kubelet")
	// Kubelet admits its pods anew, and ends the one with the required kind.
	waitForEvent(c.Node, "required", "done")
	c.waitUntilReady("advised")
	if c.Record("advised").Has("signal") {
		t.Errorf("want the pod untouched; got %v", c.Record("advised"))
	}
}

func TestKubeletsOwnShutdownIsFoundInAContainer(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.configure("")
	c.create(pod("needy", 120, "-need=80s"))
	c.waitUntilReady("needy")
	// It has another name, a scope, and a configuration file that the host does not see.
	c.WriteFile("/usr/local/bin/contained", `#!/bin/sh -e
mount -t tmpfs own /mnt
{ cat `+kubeletConfig+`; printf 'shutdownGracePeriod: 45s\nshutdownGracePeriodCriticalPods: 30s\n'; } >/mnt/config.yaml
exec /usr/local/bin/hyperkube --config=/mnt/config.yaml --node-ip=10.99.0.1 $KUBELET_KUBEADM_ARGS
`)
	c.WriteFile(unitDir+"/kubelet.service.d/contained.conf", "[Service]\nExecStart=\nExecStart=systemd-run --scope unshare -m --propagation slave /usr/local/bin/contained\n")
	c.Run("chmod +x /usr/local/bin/contained; ln -s kubelet /usr/local/bin/hyperkube; systemctl daemon-reload; systemctl restart kubelet")
	waitForInhibitor(c.Node, "kubelet")

	requireRefusal(t, c.Node, "gracebridge doctor", "kubelet-cuts-short", "default/needy (15s of 2m)")
	c.Eventually("the Node neither is called protected nor promises 120 s", func() bool {
		return !c.seen().Protected && slices.Contains([]string{"", "15"}, c.node().Labels[nodeapi.GraceLabel])
	})
	c.Run("rm /proc/$(pgrep hyperkube)/root/mnt/config.yaml")
	requireRefusal(t, c.Node, "gracebridge doctor", "kubelet-limits-unknown")
}
