//go:build e2e

package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gracebridge/integration/controlplane"
	"gracebridge/integration/node"
	"gracebridge/integration/node/wire"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/wait"
)

const nodeCertificate = "/var/lib/kubelet/pki/kubelet-client-current.pem"

const peerName = "peer"

var (
	create = metav1.CreateOptions{}
	get    = metav1.GetOptions{}
)

// stockNode has no gracebridge in use.
var stockNode = &shared{setup: setup{bare: true, pods: idlePods()}}

// cluster is a node that has joined a control plane of the scenario's own.
type cluster struct {
	*node.Node
	name string
	api  *controlplane.ControlPlane
	t    testing.TB
}

func joinCluster(t testing.TB, n *node.Node) cluster {
	api := controlplane.Start(t, artifacts.ControlPlane())
	api.LetNodesListNodes()
	return cluster{n, "node", api, t}.join("kubelet")
}

// addPeer adds a Node that is ready, so that pods may move. It has no machine and no room, so their replacements stay pending.
func (c cluster) addPeer() {
	nodes := c.api.CoreV1().Nodes()
	must(nodes.Create(c.t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: peerName}}, create))(c.t)
	go func() {
		for ctx := c.t.Context(); ctx.Err() == nil; wait.For(ctx, 5*time.Second) {
			// The next heartbeat makes up for one that fails.
			_, _ = nodes.PatchStatus(ctx, peerName, fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": %q}]}}`, time.Now().Format(time.RFC3339)))
		}
	}()
	c.Eventually("the peer has no taint", func() bool { return len(must(nodes.Get(c.t.Context(), peerName, get))(c.t).Spec.Taints) == 0 })
}

func (c cluster) apply(manifests string) {
	command := c.kubectl("apply", "-f", "-")
	command.Stdin = strings.NewReader(manifests)
	check(c.t, command.Run())
}

// join restarts the unit that runs kubelet.
func (c cluster) join(unit string) cluster {
	c.Forward(c.api.Address)
	c.WriteFile("/etc/kubernetes/pki/ca.crt", c.api.CertificatePEM)
	c.WriteFile(nodeCertificate, c.api.Issue("system:node:"+c.name, "system:nodes"))
	c.WriteFile("/etc/kubernetes/kubelet.conf", controlplane.Kubeconfig(wire.ForwardedAddress, "/etc/kubernetes/pki/ca.crt", nodeCertificate))
	c.WriteFile("/var/lib/kubelet/kubeadm-flags.env", `KUBELET_KUBEADM_ARGS="--kubeconfig=/etc/kubernetes/kubelet.conf --hostname-override=`+c.name+`"`+"\n")
	// The node's clock stood still while it was frozen.
	c.Run(fmt.Sprintf("date -s @%d; systemctl restart %s", time.Now().Unix(), unit))
	c.waitForNode(corev1.ConditionTrue)
	return c
}

// twoNodes returns the node that will leave, and a stock one. They take two of the host's CPUs.
func twoNodes(t testing.TB, leaving *shared) (c, other cluster) {
	return besideAStockNode(t, leaving.freeze(t).Thaw)
}

// besideAStockNode is twoNodes for a leaving node that is started in another way.
func besideAStockNode(t testing.TB, start func(testing.TB) *node.Node) (c, other cluster) {
	return joinBoth(t, start, stockNode.freeze(t))
}

func joinBoth(t testing.TB, start func(testing.TB) *node.Node, second *node.Snapshot) (c, other cluster) {
	node.ReserveTwoCPUs(t)
	c.Node, other.Node = start(t), second.Thaw(t)
	c = joinCluster(t, c.Node)
	return c, cluster{other.Node, "other", c.api, t}.join("kubelet")
}

// bootAlone returns a node that takes two of the host's CPUs.
func (s *shared) bootAlone(t testing.TB) *node.Node {
	snapshot := s.freeze(t)
	node.ReserveTwoCPUs(t)
	return snapshot.Thaw(t)
}

func (c cluster) configure(config string) {
	c.WriteFile(configFile, config)
	c.Run("systemctl restart gracebridge")
}

func (c cluster) node() *corev1.Node {
	found, _ := c.api.CoreV1().Nodes().Get(c.t.Context(), c.name, get)
	return found
}

func (c cluster) readiness() corev1.NodeCondition {
	for _, condition := range c.node().Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

func (c cluster) waitForNode(ready corev1.ConditionStatus) {
	c.t.Helper()
	c.Eventually("the node's readiness is "+string(ready), func() bool { return c.readiness().Status == ready })
}

func (c cluster) cordon(on bool) {
	must(c.api.CoreV1().Nodes().Patch(c.t.Context(), c.name, types.MergePatchType, fmt.Appendf(nil, `{"spec": {"unschedulable": %t}}`, on), metav1.PatchOptions{}))(c.t)
}

// excluded reports whether load balancers are told to avoid the node.
func (c cluster) excluded() bool {
	_, labelled := c.node().Labels[corev1.LabelNodeExcludeBalancers]
	return labelled
}

func (c cluster) waitUntilSchedulable() {
	c.t.Helper()
	c.Eventually("the cordon is lifted", func() bool {
		n := c.node()
		return !n.Spec.Unschedulable && !c.excluded() && n.Annotations[nodeapi.DrainAnnotation] == ""
	})
}

// comeBack boots the node, and waits until it is schedulable and runs these pods again.
func (c cluster) comeBack(names ...string) {
	c.t.Helper()
	c.PowerOn()
	c.waitUntilSchedulable()
	waitForRestart(c.Node, names...)
	c.waitUntilReady(names...)
}

// bootTime converts the times in the node's records to the host's. It errs towards an earlier boot.
func (c cluster) bootTime() time.Time {
	asked := time.Now()
	return asked.Add(-c.uptime())
}

func (c cluster) uptime() time.Duration {
	seconds, _, _ := strings.Cut(c.Run("read -r line </proc/uptime; echo $line"), " ")
	return must(time.ParseDuration(seconds + "s"))(c.t)
}

// pods are those that have a container of that name, oldest first. A DaemonSet's pod for the peer is not among them.
func (c cluster) pods(name string) []corev1.Pod {
	pods := must(c.api.CoreV1().Pods("").List(c.t.Context(), metav1.ListOptions{}))(c.t).Items
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return slices.DeleteFunc(pods, func(p corev1.Pod) bool {
		return p.Spec.Containers[0].Name != name || strings.Contains(p.Spec.Affinity.String(), "Values:["+peerName+"]")
	})
}

func holds(p corev1.Pod, kind corev1.PodConditionType) bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind && c.Status == corev1.ConditionTrue })
}

func (c cluster) readyHere(name string) bool {
	return slices.ContainsFunc(c.pods(name), func(p corev1.Pod) bool { return p.Spec.NodeName == c.name && holds(p, corev1.PodReady) })
}

func (c cluster) waitUntilReady(names ...string) {
	c.t.Helper()
	for _, name := range names {
		c.Eventually(name+" is ready", func() bool { return c.readyHere(name) })
	}
}

func (c cluster) events(reason string) []corev1.Event {
	return must(c.api.CoreV1().Events("").List(c.t.Context(), metav1.ListOptions{FieldSelector: "reason=" + reason}))(c.t).Items
}
