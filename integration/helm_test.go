//go:build e2e

package integration

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/integration/node"
	"gracebridge/internal/nodeapi"
)

// chart is the Helm chart's release on a cluster.
type chart struct {
	cluster
	home  string
	nodes int32
}

const chartImage = node.Registry + "/gracebridge"

// chart builds a release, and puts its image in the registry of this node and of the others.
func (c cluster) chart(others ...cluster) chart {
	dist, files := c.t.TempDir(), node.Files{}
	makeTarget(c.t, "dist", "DIST="+dist, "VERSION=1.0.0")
	check(c.t, exec.Command("tar", "-C", dist, "-xf", filepath.Join(dist, "gracebridge-image-1.0.0.tar")).Run())
	archive := must(layout.ImageIndexFromPath(dist))(c.t)
	platforms := must(archive.ImageIndex(must(archive.IndexManifest())(c.t).Manifests[0].Digest))(c.t)
	check(c.t, files.AddImage(chartImage+":1.0.0", must(platforms.Image(must(platforms.IndexManifest())(c.t).Manifests[0].Digest))(c.t)))
	for _, each := range append(others, c) {
		each.WriteFiles(files)
	}
	return chart{c, dist, 1 + int32(len(others))}
}

func (c chart) helm(args ...string) {
	c.t.Helper()
	command := exec.Command(filepath.Join(artifacts.ControlPlane(), "helm"), append(args, "--kubeconfig", c.api.Kubeconfig, "-n", "kube-system")...)
	command.Env = []string{"HOME=" + c.home}
	if out, err := command.CombinedOutput(); err != nil {
		c.t.Fatalf("%s: %v\n%s", command, err, out)
	}
}

// upgrade has the readiness probe ask twice as often as by default, so that a rollout of the chart ends sooner.
func (c chart) upgrade(values ...string) {
	c.t.Helper()
	c.helm("upgrade", "--install", "gracebridge", filepath.Join(c.home, "gracebridge-1.0.0.tgz"),
		"--set", strings.Join(append(values, "image="+chartImage, "readinessPeriodSeconds=10"), ","))
}

func (c chart) rolledOut() bool {
	d := must(c.api.AppsV1().DaemonSets("kube-system").Get(c.t.Context(), "gracebridge", get))(c.t)
	return d.Status.ObservedGeneration == d.Generation && d.Status.UpdatedNumberScheduled == c.nodes && d.Status.NumberReady == c.nodes
}

func TestHelmChart(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, bareNode.boot(t)).chart()
	kubelet := property(c.Node, "kubelet", "MainPID")

	check(t, c.kubectl("-n", "kube-system", "create", "secret", "generic", "hook", "--from-literal=url=http://127.0.0.1:1/hunter2\n").Run())
	c.upgrade("config.shutdownGracePeriod=10m", "remoteControl=true", "notifyURLSecret.name=hook")
	c.Eventually("the chart has rolled out", c.rolledOut)
	requireContains(t, c.Run("gracebridge doctor; gracebridge plan; stat -c %a "+configFile+"; cat "+configFile),
		"The node is protected", "of the 10m budget", "\n600\n", `"http://127.0.0.1:1/hunter2"`)
	requireSame(t, "kubelet's process", property(c.Node, "kubelet", "MainPID"), kubelet)
	c.Eventually("the node takes requests", func() bool { return c.seen().RemoteControl })

	c.Run("systemctl stop gracebridge-drain")
	c.Eventually("the pod of a node that is not protected is not ready", func() bool { return !c.rolledOut() })
	c.Run("gracebridge install --mode proxy")
	c.upgrade("podAnnotations.again=1")
	c.Eventually("the chart has rolled out", c.rolledOut)
	requireContains(t, c.ReadFile(kubeletConfig), proxySocket)
	c.Eventually("the node publishes its mode", func() bool { return c.seen().Mode == "proxy" })
	daemon := property(c.Node, "gracebridge", "MainPID")

	c.upgrade("config.logging.level=loud")
	c.Eventually("the bad upgrade has failed", func() bool {
		return slices.ContainsFunc(c.pods("readiness"), func(p corev1.Pod) bool {
			statuses := p.Status.InitContainerStatuses
			return len(statuses) > 0 && statuses[0].LastTerminationState.Terminated != nil && !holds(p, corev1.PodReady) &&
				strings.Contains(statuses[0].LastTerminationState.Terminated.Message, "expected one of")
		})
	})
	c.helm("uninstall", "gracebridge")
	c.Eventually("the chart's pod is gone", func() bool {
		return len(must(c.api.CoreV1().Pods("kube-system").List(t.Context(), metav1.ListOptions{}))(t).Items) == 0
	})
	requireSame(t, "the daemon's process", property(c.Node, "gracebridge", "MainPID"), daemon)

	c.upgrade("uninstall=true")
	c.Eventually("the removal has rolled out", c.rolledOut)
	requireProperties(t, c.Node, "gracebridge-drain", "LoadState=not-found")
	if label, found := c.node().Labels[nodeapi.GraceLabel]; found {
		t.Error("the Node keeps its label:", label)
	}

	c.Run("printf '" + kopsShutdown + "' >>" + kubeletConfig)
	c.upgrade("replaceKubeletShutdown=true")
	c.Eventually("the chart has rolled out again", c.rolledOut)
	if settings := c.ReadFile(kubeletConfig); strings.Contains(settings, "shutdownGracePeriod") {
		t.Error("kubelet's graceful shutdown is still on:", settings)
	}
	c.Shutdown(powerOff)
	requireScore(t, c.Node, len(outcomes))
}
