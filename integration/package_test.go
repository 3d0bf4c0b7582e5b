//go:build e2e

package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/tarball"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/integration/node"
)

func makeTarget(t *testing.T, args ...string) {
	if err := artifacts.Make(append(args, "ARCHES=amd64")...); err != nil {
		t.Fatal(err)
	}
}

func TestDebianPackage(t *testing.T) {
	t.Parallel()
	long(t)
	dist := t.TempDir()
	makeTarget(t, "dist", "DIST="+dist, "VERSION=v1.0.0")
	makeTarget(t, "dist", "DIST="+dist, "VERSION=v1.1.0")
	n := bareNode.boot(t)
	for _, version := range []string{"1.0.0", "1.1.0"} {
		n.WriteFile("/root/"+version+".deb", string(must(os.ReadFile(filepath.Join(dist, "gracebridge_"+version+"_amd64.deb")))(t)))
	}
	ids, files := containerIDs(n), nodeFiles(n)

	requireContains(t, n.Run("dpkg -i /root/1.0.0.deb; gracebridge install --mode proxy; dpkg -L gracebridge"),
		"The node is protected", "/usr/share/man/man8/gracebridge-drain.8.gz", "/usr/share/bash-completion/completions/gracebridge")
	kubelet := property(n, "kubelet", "MainPID")
	n.Run("dpkg -i /root/1.1.0.deb")
	requireContains(t, n.Run("/proc/"+property(n, "gracebridge", "MainPID")+"/exe version; gracebridge doctor"), "gracebridge v1.1.0")
	requireSame(t, "kubelet's process", property(n, "kubelet", "MainPID"), kubelet)

	n.Run("dpkg -r gracebridge")
	requireSame(t, "the files", nodeFiles(n), files)
	requireSame(t, "the containers", containerIDs(n), ids)
	addPods(t, n, pod("afterwards", 30))
}

func TestHelmChart(t *testing.T) {
	t.Parallel()
	long(t)
	const image = node.Registry + "/gracebridge:1"
	dist, files := t.TempDir(), node.Files{}
	makeTarget(t, "image", "DIST="+dist)
	if err := files.AddImage(image, must(tarball.ImageFromPath(filepath.Join(dist, "gracebridge-image-amd64.tar"), nil))(t)); err != nil {
		t.Fatal(err)
	}
	c := joinCluster(t, bareNode.boot(t))
	c.WriteFiles(files)

	helm := func(args ...string) {
		t.Helper()
		command := exec.Command(filepath.Join(artifacts.ControlPlane(), "helm"), append(args, "--kubeconfig", c.api.Kubeconfig, "-n", "kube-system")...)
		command.Env = []string{"HOME=" + dist}
		if out, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command, err, out)
		}
	}
	upgrade := func(values ...string) {
		t.Helper()
		helm("upgrade", "--install", "gracebridge", filepath.Join(artifacts.Source, "deploy/helm/gracebridge"),
			"--set", strings.Join(append(values, "image="+image, "readinessPeriodSeconds=10"), ","))
	}
	rolledOut := func() bool {
		d := must(c.api.AppsV1().DaemonSets("kube-system").Get(t.Context(), "gracebridge", get))(t)
		return d.Status.ObservedGeneration == d.Generation && d.Status.UpdatedNumberScheduled == 1 && d.Status.NumberReady == 1
	}
	kubelet := property(c.Node, "kubelet", "MainPID")

	upgrade("config.shutdownGracePeriod=10m", "config.apiServerTimeout=20s")
	c.Eventually("the chart has rolled out", rolledOut)
	requireContains(t, c.Run("gracebridge doctor; gracebridge plan"), "The node is protected", "of the 10m budget")
	requireSame(t, "kubelet's process", property(c.Node, "kubelet", "MainPID"), kubelet)
	daemon := property(c.Node, "gracebridge", "MainPID")

	upgrade("config.shutdownGracePeriod=soon")
	c.Eventually("the bad upgrade has failed", func() bool {
		return slices.ContainsFunc(c.pods("readiness"), func(p corev1.Pod) bool {
			statuses := p.Status.InitContainerStatuses
			return len(statuses) > 0 && statuses[0].LastTerminationState.Terminated != nil && !holds(p, corev1.PodReady) &&
				strings.Contains(statuses[0].LastTerminationState.Terminated.Message, "expected a duration")
		})
	})
	helm("uninstall", "gracebridge")
	c.Eventually("the chart's pod is gone", func() bool {
		return len(must(c.api.CoreV1().Pods("kube-system").List(t.Context(), metav1.ListOptions{}))(t).Items) == 0
	})
	requireSame(t, "the daemon's process", property(c.Node, "gracebridge", "MainPID"), daemon)
	c.Shutdown(powerOff)
	requireScore(t, c.Node, len(outcomes))
}
