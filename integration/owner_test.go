//go:build e2e

package integration

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/integration/controlplane"
	"gracebridge/internal/nodeapi"
)

// asOwner returns the cluster as a user sees it who has the role edit in the default namespace, and nothing else.
func (c cluster) asOwner() cluster {
	check(c.t, c.kubectl("create", "rolebinding", "owner", "--clusterrole=edit", "--user=owner").Run())
	dir, api := c.t.TempDir(), *c.api
	ca, identity := filepath.Join(dir, "ca.pem"), filepath.Join(dir, "owner.pem")
	api.Kubeconfig = filepath.Join(dir, "kubeconfig")
	for path, content := range map[string]string{ca: api.CertificatePEM, identity: api.Issue("owner", "developers"), api.Kubeconfig: controlplane.Kubeconfig(api.Address, ca, identity)} {
		check(c.t, os.WriteFile(path, []byte(content), 0o600))
	}
	c.api = &api
	if c.kubectl("get", "nodes").Run() == nil {
		c.t.Fatal("the owner may list Nodes")
	}
	return c
}

// TestAnOwnerFindsThreeFaults logs the output that the manual shows.
func TestAnOwnerFindsThreeFaults(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.removeIdlePod()
	c.configure("")
	shop := databasePod("shop", 5, "/bin/sh", "-c", "/workload -name shop -need=12s; echo stopped")
	c.createDeployment(withPreStop(shop, corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/flush"}}}))
	// As tini does, this has no handler, and collects its signals with sigtimedwait.
	c.createDeployment(databasePod("init", 30, "/usr/bin/tini", "--", "/workload", "-name", "init"))
	c.createService("shop")
	c.waitUntilReady("shop", "init")
	owner := c.asOwner()
	fix := func(patch string) {
		check(t, owner.kubectl("patch", "deployment", "shop", "-p", patch).Run())
		check(t, owner.kubectl("rollout", "status", "deployment", "shop").Run())
		c.Eventually("the old pod has gone", func() bool { return len(c.pods("shop")) == 1 })
	}

	requireContains(t, owner.show(1, "pods", "--check"), "the first process of container shop ignores its stop signal", "1 of 2 pods")
	if healthy := c.pods("init")[0]; slices.ContainsFunc(healthy.ManagedFields, func(m metav1.ManagedFieldsEntry) bool { return m.Manager == "gracebridge" }) {
		t.Errorf("the node has written to a healthy pod: %q", healthy.Annotations[nodeapi.FaultsAnnotation])
	}
	c.createBudget("shop", 0)
	requireContains(t, owner.show(1, "rehearse", "deployment/shop", "--yes"), "was not evicted: The disruption budget shop")
	check(t, owner.kubectl("delete", "pdb", "shop").Run())
	requireContains(t, owner.show(1, "rehearse", "deployment/shop", "--yes"), "It left the Service default/shop", "preStop hook that failed", "ignores its stop signal", "137")

	fix(`{"spec": {"template": {"spec": {"containers": [{"name": "shop", "command": ["/bin/sh", "-c", "exec /workload -name shop -need=12s"],
		"lifecycle": {"preStop": {"exec": {"command": ["/workload", "-hook", "-name", "shop"]}}}}]}}}}`)
	out := owner.show(1, "rehearse", "deployment/shop", "--yes")
	requireContains(t, out, "killed when its 5s ran out", "Try terminationGracePeriodSeconds: 30.")
	if strings.Contains(out, "hook that failed") {
		t.Error("the hook that was fixed still counts as failed")
	}

	fix(`{"spec": {"template": {"spec": {"terminationGracePeriodSeconds": 30}}}}`)
	owner.show(0, "pods", "--check")
	requireContains(t, owner.show(0, "rehearse", "deployment/shop", "--yes"), "Its replacement shop-", "The rehearsal passed.")
	if drains := c.events("DrainStarted"); len(drains) > 0 {
		t.Errorf("want no drain; got %v", drains)
	}

	// Kubectl finds the script on the PATH, and passes it the words that follow the plugin's name.
	for words, want := range map[string]string{"rehearse deployment/s": "deployment/shop\n", "rehearse ini": c.pods("init")[0].Name + "\n", "pods -n kube-sy": "kube-system\n"} {
		complete := c.kubectl()
		complete.Args = slices.Concat(complete.Args[:1], []string{"__complete", "gracebridge"}, strings.Fields(words))
		complete.Env = []string{"KUBECONFIG=" + c.api.Kubeconfig, "HOME=" + t.TempDir(), "PATH=" + artifacts.Bin + ":" + filepath.Join(artifacts.Source, "deploy/package")}
		requireContains(t, string(must(complete.Output())(t)), want)
	}
}
