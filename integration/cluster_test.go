//go:build e2e

package integration

import (
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/integration/controlplane"
	"gracebridge/integration/node"
	"gracebridge/integration/node/wire"
)

const nodeCertificate = "/var/lib/kubelet/pki/kubelet-client-current.pem"

// patientConfig allows for a TLS handshake on an emulated CPU.
const patientConfig = "apiServerTimeout: 20s\n"

var (
	create = metav1.CreateOptions{}
	get    = metav1.GetOptions{}
)

// cluster is a node that has joined a control plane of its own.
type cluster struct {
	*node.Node
	api *controlplane.ControlPlane
	t   *testing.T
}

func joinCluster(t *testing.T, n *node.Node) cluster {
	c := cluster{n, controlplane.Start(t, artifacts.ControlPlane()), t}
	n.Forward(c.api.Address)
	n.WriteFile("/etc/kubernetes/pki/ca.crt", c.api.CertificatePEM)
	n.WriteFile(nodeCertificate, c.api.Issue("system:node:node", "system:nodes"))
	n.WriteFile("/etc/kubernetes/kubelet.conf", controlplane.Kubeconfig(wire.ForwardedAddress, "/etc/kubernetes/pki/ca.crt", nodeCertificate))
	n.WriteFile("/var/lib/kubelet/kubeadm-flags.env", `KUBELET_KUBEADM_ARGS="--kubeconfig=/etc/kubernetes/kubelet.conf"`+"\n")
	// The node's clock stood still while it was frozen.
	n.Run(fmt.Sprintf("date -s @%d; systemctl restart kubelet", time.Now().Unix()))
	c.waitForNode(corev1.ConditionTrue)
	return c
}

func (c cluster) configure(config string) {
	c.WriteFile(configFile, config)
	c.Run("systemctl restart gracebridge")
}

func (c cluster) node() *corev1.Node {
	found, _ := c.api.CoreV1().Nodes().Get(c.t.Context(), "node", get)
	return found
}

func (c cluster) waitForNode(ready corev1.ConditionStatus) (found corev1.NodeCondition) {
	c.t.Helper()
	c.Eventually("the node's readiness is "+string(ready), func() bool {
		return slices.ContainsFunc(c.node().Status.Conditions, func(condition corev1.NodeCondition) bool {
			found = condition
			return condition.Type == corev1.NodeReady && condition.Status == ready
		})
	})
	return found
}

func (c cluster) create(pods ...*corev1.Pod) {
	for _, p := range pods {
		must(c.api.CoreV1().Pods("default").Create(c.t.Context(), p, create))(c.t)
	}
}

// template makes a controller's pods like p, labelled app=<its name>.
func template(p *corev1.Pod) (*metav1.LabelSelector, corev1.PodTemplateSpec) {
	labels := map[string]string{"app": p.Name}
	return &metav1.LabelSelector{MatchLabels: labels}, corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: p.Spec}
}

func (c cluster) createDeployment(p *corev1.Pod) {
	d := &appsv1.Deployment{ObjectMeta: p.ObjectMeta}
	d.Spec.Selector, d.Spec.Template = template(p)
	must(c.api.AppsV1().Deployments("default").Create(c.t.Context(), d, create))(c.t)
}

func (c cluster) createDaemonSet(p *corev1.Pod) {
	d := &appsv1.DaemonSet{ObjectMeta: p.ObjectMeta}
	d.Spec.Selector, d.Spec.Template = template(p)
	must(c.api.AppsV1().DaemonSets("default").Create(c.t.Context(), d, create))(c.t)
}

// pods are those that have a container of that name, oldest first.
func (c cluster) pods(name string) []corev1.Pod {
	pods := must(c.api.CoreV1().Pods("").List(c.t.Context(), metav1.ListOptions{}))(c.t).Items
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return slices.DeleteFunc(pods, func(p corev1.Pod) bool { return p.Spec.Containers[0].Name != name })
}

func holds(p corev1.Pod, kind corev1.PodConditionType) bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind && c.Status == corev1.ConditionTrue })
}

func (c cluster) waitUntilReady(names ...string) {
	c.t.Helper()
	for _, name := range names {
		c.Eventually(name+" is ready", func() bool {
			return slices.ContainsFunc(c.pods(name), func(p corev1.Pod) bool { return holds(p, corev1.PodReady) })
		})
	}
}

func (c cluster) events(reason string) []corev1.Event {
	return must(c.api.CoreV1().Events("").List(c.t.Context(), metav1.ListOptions{FieldSelector: "reason=" + reason}))(c.t).Items
}
