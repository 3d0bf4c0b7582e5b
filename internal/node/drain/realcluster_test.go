//go:build e2e

package drain

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"gracebridge/integration/controlplane"
	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

var create, get, list = metav1.CreateOptions{}, metav1.GetOptions{}, metav1.ListOptions{}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// realNode is a fakeNode that has a Node on a real control plane, and a namespace of the same name. It
// reaches the API server with a node's credentials, through a proxy that can add a fault.
type realNode struct {
	*fakeNode
	t      *testing.T
	api    *controlplane.ControlPlane
	name   string
	client *kube.Client
	// selector is the nodeSelector of the pods that it makes, and zone the only one that reaches its volumes.
	selector map[string]string
	zone     string
	// fault may delay a request, and returns a status to answer it with, or zero to pass it on.
	fault atomic.Pointer[func(*http.Request) int]
}

var nodeCount atomic.Int32

func newRealNode(t *testing.T, api *controlplane.ControlPlane) *realNode {
	n := &realNode{fakeNode: newFakeNode(), t: t, api: api, name: fmt.Sprint("node", nodeCount.Add(1))}
	n.refs = map[string]plan.Ref{}
	meta := metav1.ObjectMeta{Name: n.name}
	must(api.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: meta}, create))(t)
	must(api.CoordinationV1().Leases(corev1.NamespaceNodeLease).Create(t.Context(), &coordinationv1.Lease{ObjectMeta: meta}, create))(t)
	meta.Annotations = map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
	must(api.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: meta, Status: corev1.NodeStatus{
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()}},
	}}, create))(t)

	identity, authorities := []byte(api.Issue("system:node:"+n.name, "system:nodes")), x509.NewCertPool()
	authorities.AppendCertsFromPEM([]byte(api.CertificatePEM))
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: api.Address})
	forward.Transport = &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{
		RootCAs: authorities, Certificates: []tls.Certificate{must(tls.X509KeyPair(identity, identity))(t)},
	}}
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	n.setFault(func(*http.Request) int { return 0 })
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status := (*n.fault.Load())(r); status != 0 {
			http.Error(w, http.StatusText(status), status)
		} else {
			forward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(proxy.Close)

	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	text := fmt.Sprintf("current-context: a\ncontexts: [{name: a, context: {cluster: a}}]\nclusters: [{name: a, cluster: {server: %q}}]", proxy.URL)
	must(0, os.WriteFile(kubeconfig, []byte(text), 0o600))(t)
	settings := config.Config{NodeName: n.name}
	settings.Chosen.Kubeconfig = "/kubeconfig"
	n.client = must(kube.Connect(settings, config.PathsUnder(filepath.Dir(kubeconfig))))(t)
	return n
}

func (n *realNode) setFault(fault func(*http.Request) int) { n.fault.Store(&fault) }

func (n *realNode) eventually(what string, done func() bool) {
	n.t.Helper()
	for giveUp := time.Now().Add(2 * time.Minute); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(giveUp) {
			n.t.Fatal("it never happened that ", what)
		}
	}
}

func (n *realNode) node() *corev1.Node {
	return must(n.api.CoreV1().Nodes().Get(n.t.Context(), n.name, get))(n.t)
}

func (n *realNode) pods(app string) []corev1.Pod {
	return must(n.api.CoreV1().Pods(n.name).List(n.t.Context(), metav1.ListOptions{LabelSelector: "app=" + app}))(n.t).Items
}

// templateOf returns a pod that no scheduler takes, so that a replacement stays pending.
func templateOf(c fakeContainer, volumes ...corev1.Volume) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": c.name}},
		Spec:       corev1.PodSpec{SchedulerName: "none", Containers: []corev1.Container{{Name: c.name, Image: "none"}}, Volumes: volumes},
	}
}

func (n *realNode) runBare(c fakeContainer, restart corev1.RestartPolicy) {
	template := templateOf(c)
	template.Name, template.Spec.RestartPolicy = c.name, restart
	must(n.api.CoreV1().Pods(n.name).Create(n.t.Context(), &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, create))(n.t)
	n.run(c, 1)
}

func (n *realNode) runReplicas(c fakeContainer, count int, volumes ...corev1.Volume) {
	template := templateOf(c, volumes...)
	template.Spec.NodeSelector = n.selector
	must(n.api.AppsV1().ReplicaSets(n.name).Create(n.t.Context(), &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Name: c.name}, Spec: appsv1.ReplicaSetSpec{
		Replicas: new(int32(count)), Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template,
	}}, create))(n.t)
	n.run(c, count)
}

// bind plays the scheduler, and gives each pod a sandbox. The first has the app's name on the fake node.
func (n *realNode) bind(app string, count int) (names []string) {
	n.eventually(app+" has its pods", func() bool { return len(n.pods(app)) == count })
	for i, pod := range n.pods(app) {
		binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: n.name}}
		must(0, n.api.CoreV1().Pods(n.name).Bind(n.t.Context(), binding, create))(n.t)
		name := strings.TrimSuffix(fmt.Sprint(app, "-", i), "-0")
		n.refs[name], n.ready[name], names = plan.Ref{Namespace: n.name, Name: pod.Name, UID: string(pod.UID)}, true, append(names, name)
	}
	return names
}

// run plays kubelet, until the drain begins.
func (n *realNode) run(c fakeContainer, count int) {
	running := fmt.Appendf(nil, `{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}],
		"containerStatuses": [{"name": %q, "image": "none", "ready": true, "state": {"running": {}}}]}}`, c.name)
	for _, c.name = range n.bind(c.name, count) {
		must(n.api.CoreV1().Pods(n.name).Patch(n.t.Context(), n.refs[c.name].Name, types.MergePatchType, running, metav1.PatchOptions{}, "status"))(n.t)
		n.add(c)
	}
}

// createBudget covers the pods of web.
func (n *realNode) createBudget(name string) {
	budgets := n.api.PolicyV1().PodDisruptionBudgets(n.name)
	must(budgets.Create(n.t.Context(), &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: policyv1.PodDisruptionBudgetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}, MinAvailable: new(intstr.FromInt32(1)),
	}}, create))(n.t)
	n.eventually("the budget has a status", func() bool { return must(budgets.Get(n.t.Context(), name, get))(n.t).Status.CurrentHealthy > 0 })
}

// createVolume makes a persistent volume and its claim, which are named after the node.
func (n *realNode) createVolume(source corev1.PersistentVolumeSource) corev1.Volume {
	meta, size := metav1.ObjectMeta{Name: n.name}, corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Mi")}
	once, claims := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, n.api.CoreV1().PersistentVolumeClaims(n.name)
	var affinity *corev1.VolumeNodeAffinity
	if n.zone != "" {
		inZone := corev1.NodeSelectorRequirement{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{n.zone}}
		term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{inZone}}
		affinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}}
	}
	must(n.api.CoreV1().PersistentVolumes().Create(n.t.Context(), &corev1.PersistentVolume{ObjectMeta: meta, Spec: corev1.PersistentVolumeSpec{
		Capacity: size, AccessModes: once, PersistentVolumeSource: source, NodeAffinity: affinity,
	}}, create))(n.t)
	must(claims.Create(n.t.Context(), &corev1.PersistentVolumeClaim{ObjectMeta: meta, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: once, VolumeName: n.name, Resources: corev1.VolumeResourceRequirements{Requests: size},
	}}, create))(n.t)
	n.eventually("the claim is bound", func() bool {
		return must(claims.Get(n.t.Context(), n.name, get))(n.t).Status.Phase == corev1.ClaimBound
	})
	return corev1.Volume{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: n.name}}}
}

// attach plays a CSI driver's controller, and then kubelet, which reports as in use what the control plane has attached.
func (n *realNode) attach() {
	attachments := n.api.StorageV1().VolumeAttachments()
	n.eventually("the volume is attached", func() bool {
		for _, a := range must(attachments.List(n.t.Context(), list))(n.t).Items {
			if a.Spec.NodeName == n.name && !a.Status.Attached {
				a.Status.Attached = true
				must(attachments.UpdateStatus(n.t.Context(), &a, metav1.UpdateOptions{}))(n.t)
			}
		}
		return len(n.node().Status.VolumesAttached) > 0
	})
	inUse := fmt.Appendf(nil, `{"status": {"volumesInUse": [%q]}}`, n.node().Status.VolumesAttached[0].Name)
	must(n.api.CoreV1().Nodes().PatchStatus(n.t.Context(), n.name, inUse))(n.t)
}

// drain serves a request with the default settings. It adds the fault once the daemon would have stored the pods' facts.
func (n *realNode) drain(request kind.Request, fault func(*http.Request) int, adjust ...func(*Drain)) *report.Report {
	stored, defaults := must(n.client.Look(n.t.Context()))(n.t), config.Default()
	n.start = time.Now()
	if fault != nil {
		n.setFault(fault)
	}
	request.ID, request.At, request.Budget = "request", n.clock().Now(), defaults.ShutdownGracePeriod
	return n.serve(context.Background(), request, append([]func(*Drain){func(d *Drain) {
		d.Cluster, d.MayCordon, d.Planner = n.client, true, must(plan.NewPlanner(defaults))(n.t)
		d.APIServerTimeout, d.DisruptionBudgetWait, d.VolumeTimeout = defaults.APIServerTimeout, defaults.DisruptionBudgetWait, defaults.VolumeTimeout
		d.Facts = func(pod plan.Ref) (plan.Facts, bool) {
			seen, known := stored.Pods[pod.UID]
			return seen.Facts, known
		}
	}}, adjust...)...)
}

func (n *realNode) reported(r *report.Report, name string) *report.Pod {
	return podOf(r, n.refs[name].Name)
}

func (n *realNode) eventsFor(reason string) []corev1.Event {
	return must(n.api.CoreV1().Events(n.name).List(n.t.Context(), metav1.ListOptions{FieldSelector: "reason=" + reason}))(n.t).Items
}
