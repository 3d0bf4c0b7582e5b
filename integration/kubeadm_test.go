//go:build e2e

package integration

import (
	"context"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"gracebridge/integration/controlplane"
	"gracebridge/integration/node"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/report"
	"gracebridge/internal/scratchimage"
)

// kubeadmConfig raises only the time that kubeadm itself waits. RSA keys take minutes on an emulated CPU.
const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 10.99.0.1}
nodeRegistration:
  criSocket: unix://` + containerdSocket + `
  taints: []
  imagePullPolicy: IfNotPresent
  ignorePreflightErrors: [all]
patches: {directory: /root/patches}
timeouts: {controlPlaneComponentHealthCheck: 15m, kubernetesAPICall: 5m}
skipPhases: [preflight]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
imageRepository: ` + node.Registry + `
encryptionAlgorithm: ECDSA-P256
dns: {disabled: true}
proxy: {disabled: true}
etcd:
  local:
    imageTag: 3.4.16
    extraArgs: [{name: logger, value: zap}]
apiServer: {extraVolumes: [` + loader + `]}
controllerManager: {extraVolumes: [` + loader + `]}
scheduler: {extraVolumes: [` + loader + `]}
`

// loader is the one file that these builds of the control plane need besides themselves.
const loader = "{name: loader, hostPath: /lib64/ld-linux-x86-64.so.2, mountPath: /lib64/ld-linux-x86-64.so.2, readOnly: true}"

// etcdProbes are for etcd 3.4, which lacks the paths that kubeadm's probes ask for.
const etcdProbes = `spec:
  containers:
    - name: etcd
      startupProbe: {httpGet: {path: /health}}
      livenessProbe: {httpGet: {path: /health}}
      readinessProbe: {httpGet: {path: /health}}
`

var staticPods = []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}

func imageOf(program string) string {
	if program == "etcd" {
		return node.Registry + "/etcd:3.4.16"
	}
	return node.Registry + "/" + program + ":v1.34.3"
}

// initCluster runs kubeadm init on a node, with images made from the control plane's programs.
func initCluster(t *testing.T) cluster {
	files := setup{bare: true}.render(t)
	delete(files, kubeletConfig)
	files.Disable("kubelet.service")
	files["/usr/local/bin/kubeadm"] = node.CopyOf(filepath.Join(artifacts.ControlPlane(), "kubeadm"))
	files["/root/kubeadm.yaml"], files["/root/patches/etcd.yaml"] = node.Text(kubeadmConfig), node.Text(etcdProbes)
	files[unitDir+"/kubelet.service.d/10-kubeadm.conf"] = node.Text(`[Service]
ExecStart=
ExecStart=/usr/local/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf \
  --config=/var/lib/kubelet/config.yaml --node-ip=10.99.0.1 $KUBELET_KUBEADM_ARGS
[Install]
WantedBy=multi-user.target
`)
	for _, name := range staticPods {
		archive := must(scratchimage.Programs(filepath.Join(artifacts.ControlPlane(), name)))(t)
		image := must(scratchimage.New(archive, "amd64", v1.Config{Env: []string{"PATH=/", "GOGC=400"}}))(t)
		check(t, files.AddImage(imageOf(name), image))
	}
	n := artifacts.BootLarge(t, files)
	t.Cleanup(func() {
		if t.Failed() {
			for _, name := range staticPods {
				log := staticPodLog(n, name)
				t.Logf("the end of %s's log:\n%s", name, log[max(0, len(log)-3000):])
			}
		}
	})
	// As kubeadm's preflight does, or the programs would compete with the pulls for the CPU.
	n.Run("systemctl is-system-running --wait")
	for _, name := range staticPods {
		n.Run("crictl --runtime-endpoint unix://" + containerdSocket + " pull " + imageOf(name))
	}
	n.Run("systemctl enable kubelet; systemd-run --unit kubeadm kubeadm init --config /root/kubeadm.yaml")
	n.Eventually("kubeadm has finished", func() bool {
		if strings.Contains(n.Journal(), "kubeadm.service: Failed") {
			t.Fatal("kubeadm failed")
		}
		return strings.Contains(n.Journal(), "has initialized successfully")
	})

	settings := must(clientcmd.RESTConfigFromKubeConfig([]byte(n.ReadFile("/etc/kubernetes/admin.conf"))))(t)
	settings.Timeout, settings.Dial = time.Minute, func(_ context.Context, _, address string) (net.Conn, error) { return n.Dial(address) }
	return cluster{n, "node", &controlplane.ControlPlane{Clientset: must(kubernetes.NewForConfig(settings))(t)}, t}
}

// waitUntilWhole needs the scheduler and the controller manager, because it has a new pod made and placed.
func (c cluster) waitUntilWhole(newDeployment string) {
	c.Eventually("the API server is ready", func() bool {
		_, err := c.api.Discovery().RESTClient().Get().AbsPath("/readyz").DoRaw(c.t.Context())
		return err == nil
	})
	c.Eventually("the Node is ready and schedulable", func() bool {
		n := c.node()
		return c.readiness().Status == corev1.ConditionTrue && !n.Spec.Unschedulable && n.Annotations[nodeapi.DrainAnnotation] == ""
	})
	c.createDeployment(withHook(pod(newDeployment, 60, "-need=5s"), time.Second))
	c.waitUntilReady(slices.Concat(staticPods, []string{newDeployment})...)
	// kubeadm keeps load balancers away from a control plane's node, and that is not ours to undo.
	if !c.excluded() {
		c.t.Error("kubeadm's own label has gone")
	}
}

// requireControlPlaneLast takes a node that is off.
func (c cluster) requireControlPlaneLast(workloads ...string) {
	r := lastReport(c.t, c.Node)
	c.t.Log(r.Summary(), r.Notes)
	earlier := workloads
	for _, name := range []string{"kube-apiserver", "etcd"} {
		for _, other := range earlier {
			if before, after := reported(c.t, r, other), reported(c.t, r, name); before.Outcome != report.Finished || after.Began < before.Began+before.Took {
				c.t.Errorf("%s did not finish before %s was signalled: %+v, %+v", other, name, before, after)
			}
		}
		earlier = []string{name}
	}
	for _, name := range workloads {
		if !c.Record(name).InOrder("hook", "signal", "done") {
			c.t.Error(name, c.Record(name))
		}
	}
	requireInOrder(c.t, staticPodLog(c.Node, "etcd"), "received signal; shutting down", "closed etcd server")
}

// staticPodLog returns the log of a pod's latest container, on a node that is on or off.
func staticPodLog(n *node.Node, name string) (log string) {
	const pods = "/var/log/pods/"
	for _, pod := range n.ReadDir(pods) {
		if dir := pods + pod + "/" + name + "/"; strings.HasPrefix(pod, "kube-system_"+name+"-") && len(n.ReadDir(dir)) > 0 {
			log = n.ReadFile(dir + slices.Max(n.ReadDir(dir)))
		}
	}
	return log
}

func TestAKubeadmNode(t *testing.T) {
	t.Parallel()
	long(t)
	c := initCluster(t)
	c.waitUntilWhole("web")
	requireContains(t, c.Run(unpacked+" install --mode proxy"), "The node is protected")
	c.Eventually("the daemon has read the cluster", func() bool {
		return strings.Contains(c.Run("gracebridge plan"), "stays: the only API server is on this node")
	})

	c.Run("echo '# from before kubeadm' >>" + kubeletConfig + "; kubeadm upgrade node phase kubelet-config; systemctl restart kubelet")
	if settings := c.ReadFile(kubeletConfig); strings.Contains(settings, "from before") || !strings.Contains(settings, proxySocket) {
		t.Error("after kubeadm has written kubelet's configuration:", settings)
	}

	c.Shutdown("systemctl reboot")
	c.requireControlPlaneLast("web")
	c.PowerOn()
	c.waitUntilWhole("after-reboot")
	waitForRestart(c.Node, "web")
	requireContains(t, c.Run("gracebridge doctor"), "The node is protected")

	c.Shutdown(powerOff)
	c.requireControlPlaneLast("web", "after-reboot")
	c.PowerOn()
	c.waitUntilWhole("after-power-off")
	waitForRestart(c.Node, "web", "after-reboot")
	c.waitUntilReady("web", "after-reboot")
	if pods := must(c.api.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{}))(t).Items; len(pods) != 3 {
		t.Errorf("want the same three pods, got %d", len(pods))
	}
}
