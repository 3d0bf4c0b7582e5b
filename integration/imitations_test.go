//go:build e2e

package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/integration/node"
	"gracebridge/internal/node/drain/worker"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/report"
)

// These scenarios lay the test node out as a distribution does. None runs the distribution itself.

// hostNFS has the kernel serve NFS, with no pod in between.
func hostNFS() node.Files {
	files := maps.Clone(nfsServer)
	files["/etc/nfs.conf"] = node.Text("[nfsd]\nvers3=n\ngrace-time=10\n")
	return files
}

// readOnly returns a script that makes a directory read-only. It makes the mount where nothing
// uses it, since the kernel refuses that while any program is updating an access time there.
func readOnly(dir string) string {
	return fmt.Sprintf("mkdir -p /run/read-only%[1]s; mount --bind -o ro %[1]s /run/read-only%[1]s; mount --bind /run/read-only%[1]s %[1]s", dir)
}

func TestLikeRKE2BeforeItIsReady(t *testing.T) {
	t.Parallel()
	long(t)
	n := bootOneUnit(t, setup{
		pods:  []*corev1.Pod{withHook(pod("hooked", 60, "-need=14s"), time.Second)},
		files: node.Files{"/etc/never-ready": node.Text("")},
	})
	requireDrained := func(end string) {
		t.Helper()
		requireProperties(t, n, "distribution", "ActiveState=activating")
		n.Shutdown(end)
		if !n.Record("hooked").InOrder("hook", "signal", "done") {
			t.Error(n.Record("hooked"))
		}
	}
	requireContains(t, n.Run(unpacked+" install"), "The node is protected")
	requireDrained("systemctl reboot")
	n.PowerOn()
	waitForRestart(n, "hooked")
	requireDrained(powerOff)
}

func TestLikeK0s(t *testing.T) {
	t.Parallel()
	long(t)
	// The agent keeps the drain going while kubelet starts the writer again.
	n := bootOneUnit(t, setup{
		cgroupfs: true, kubelet: "kubeletCgroups: /system.slice/containerd.service", files: hostNFS(),
		config: "phases: [{name: workloads}, {name: agents, match: [{selector: role=agent}]}]",
		pods:   []*corev1.Pod{nfsWriter(60), agent(pod("agent", 60, "-need=30s"))},
	})
	n.Eventually("kubelet has moved", func() bool { return strings.Contains(n.Run("cat /proc/$(pidof kubelet)/cgroup"), "containerd.service") })
	requireContains(t, n.Run(unpacked+" install"), "in distribution.service, and kubelet in distribution.service", "flushed and left mounted")
	n.Begin(powerOff)
	n.WaitForJournal("agent: Finished")
	n.WaitOff()

	r := lastReport(t, n)
	if starts := strings.Count(n.ReadFile(node.RecordDir+"/writer"), " start"); starts < 2 {
		t.Error("kubelet did not start the pod again, so this shows nothing")
	}
	if len(r.Volumes) == 0 || slices.ContainsFunc(r.Volumes, func(v *report.Volume) bool { return !v.LeftMounted || v.Outcome != report.Succeeded }) {
		t.Errorf("%s", must(json.Marshal(r.Volumes))(t))
	}
	for _, v := range r.Volumes {
		if written := n.ReadDir(v.Path); strings.HasSuffix(v.Path, "/data") && len(written) > 0 {
			t.Error("the pod wrote to the bare directory:", written)
		}
	}
}

func TestLikeMicroK8s(t *testing.T) {
	t.Parallel()
	long(t)
	const (
		runtime, kubelite = "snap.microk8s.daemon-containerd.service", "snap.microk8s.daemon-kubelite.service"
		common            = "/var/snap/microk8s/common"
		socket            = common + "/run/containerd.sock"
	)
	pods := []*corev1.Pod{withHook(nfsWriter(60), time.Second)}
	files := setup{bare: true, cgroupfs: true, pods: pods, files: hostNFS()}.render(t)
	files.Disable("containerd.service")
	files.Disable("kubelet.service")
	files.Enable(runtime, kubelite, "docker-containerd.service")
	maps.Copy(files, node.Files{
		"/usr/local/bin/kubelite": node.Link("kubelet"),
		// The file's place is all that matters to detection, and this node has no cluster.
		"/var/snap/microk8s/current/credentials/kubelet.config": node.Text(""),
		unitDir + "/" + runtime:                                 node.Text("[Service]\nType=notify\nDelegate=yes\nKillMode=process\nExecStart=/usr/local/bin/containerd --address " + socket + " --state " + common + "/run/containerd\n"),
		unitDir + "/" + kubelite: node.Text("[Unit]\nAfter=" + runtime + "\n[Service]\nExecStart=/usr/local/bin/kubelite --config=" + kubeletConfig +
			" --node-ip=10.99.0.1 --container-runtime-endpoint=unix://" + socket + " --root-dir=" + common + "/var/lib/kubelet\n"),
		"/etc/docker-containerd.toml":          node.Text("version = 2\nroot = '/srv/docker'\ndisabled_plugins = ['io.containerd.grpc.v1.cri']\n"),
		unitDir + "/docker-containerd.service": node.Text("[Service]\nType=notify\nExecStart=/usr/bin/containerd --config /etc/docker-containerd.toml\n"),
	})
	n := artifacts.Boot(t, files)
	waitForPods(n, pods...)
	requireContains(t, n.Run("test -S "+containerdSocket+"; "+unpacked+" install"), socket+" in "+runtime+", and kubelet in "+kubelite, "The node is protected")

	n.Shutdown(powerOff)
	requireInOrder(t, n.Journal(), "Stopped "+kubelite, "writer: Finished", "unmount "+common+"/var/lib/kubelet/pods", "Stopping "+runtime)
	if !n.Record("writer").InOrder("hook", "signal", "done") || n.ReadFile("/srv/export/checkpoint") != strings.Repeat("c", 1<<20) {
		t.Error("data was lost:", n.Record("writer"))
	}
}

func TestLikeFlatcar(t *testing.T) {
	t.Parallel()
	long(t)
	n := setup{bare: true, pods: idlePods(), files: node.Files{
		unitDir + "/multi-user.target.d/10-kubelet.conf": node.Text("[Unit]\nUpholds=kubelet.service containerd.service\n"),
	}}.boot(t)
	const program = "/opt/bin/gracebridge"
	requireContains(t, n.Run(readOnly("/usr")+"; "+unpacked+" install"), "Wrote "+program, "The node is protected")

	// The second drain finds kubelet held back already.
	n.Run(program + " drain --yes; sleep 10; " + program + " drain --yes")
	requireProperties(t, n, "kubelet", "ActiveState=inactive")
	if !n.Record("idle").InOrder("signal", "done") {
		t.Error("the pod was started again:", n.Record("idle"))
	}
	n.Run(program + " resume")
	waitForRestart(n, "idle")
	requireProperties(t, n, string(worker.HoldUnit), "ActiveState=inactive")

	n.Run(program + " drain --yes")
	n.Shutdown(powerOff)
	if !n.Record("idle").InOrder("signal", "done") || strings.Contains(n.Journal(), "timed out. ") {
		t.Error("at a power-off after a drain:", n.Record("idle"))
	}
}

// TestLikeAGPUNodeOfGKE has COS's mounts, a credential plugin, and a reload that is forbidden.
func TestLikeAGPUNodeOfGKE(t *testing.T) {
	t.Parallel()
	long(t)
	const bin, kubeconfig = "/home/kubernetes/bin", "/etc/kubernetes/kubelet.conf"
	c := joinCluster(t, setup{bare: true, pods: idlePods(), files: node.Files{
		"/etc/os-release":                                       node.Text("ID=cos\n"),
		"/etc/tmpfiles.d/nvidia.conf":                           node.Text("f /dev/nvidia0\n"),
		unitDir + "/multi-user.target.wants/cos-mounts.service": node.Link("../cos-mounts.service"),
		unitDir + "/cos-mounts.service": node.Text(`[Unit]
Before=containerd.service
[Service]
Type=oneshot
ExecStart=sh -ec '` + readOnly("/usr") + "; " + readOnly("/opt") + `'
ExecStart=mount --bind -o noexec /srv/stateful/home /home
ExecStart=mount --bind -o exec,nosuid ` + bin + " " + bin + "\n"),
		"/srv/stateful" + bin + "/gke-exec-auth-plugin": node.Text("#!/bin/sh -e\ncat /proc/self/cgroup >>/var/lib/kubelet/pki/callers\nrm $(mktemp)\nsleep 4\ncat /var/lib/kubelet/pki/credential\n"),
	}}.boot(t))
	requireProperties(t, c.Node, "cos-mounts", "Result=success")
	certificate := string(must(json.Marshal(c.ReadFile(nodeCertificate)))(t))
	const version = "client.authentication.k8s.io/v1beta1"
	c.WriteFile("/var/lib/kubelet/pki/credential", `{"apiVersion": "`+version+`", "kind": "ExecCredential", "status": {"clientCertificateData": `+certificate+`, "clientKeyData": `+certificate+`}}`)
	c.Run("sed -i 's#^users.*#users: [{name: test, user: {exec: {apiVersion: " + version + ", command: " + bin + "/gke-exec-auth-plugin}}}]#' " + kubeconfig)

	chart := c.chart()
	chart.upgrade()
	c.Eventually("the chart has rolled out", chart.rolledOut)
	const pending = "protected from the next boot or reload"
	requireRefusal(t, c.Node, bin+"/gracebridge doctor", pending)
	c.Eventually("the Node says so", func() bool { return c.node().Annotations[kube.PendingAnnotation] == pending })
	if reloads(c.Node) > 0 {
		t.Error("systemd was reloaded")
	}
	c.Run("systemctl daemon-reload")
	c.addPeer()
	c.createDeployment(pod("web", 30))
	c.waitUntilReady("web")
	c.Eventually("the Node no longer says so", func() bool { return c.node().Annotations[kube.PendingAnnotation] == "" })
	if codes := findings(t, c.Node, bin+"/gracebridge"); len(codes) > 0 {
		t.Error(codes)
	}

	// The next boot finds /etc without what install put there.
	c.WriteFile("/etc/systemd/system-generators/lose-etc", "#!/bin/sh\nfind /etc/systemd/system /etc/gracebridge -path '*gracebridge*' -delete\nrm $0\n")
	c.Shutdown("chmod +x /etc/systemd/system-generators/lose-etc; " + powerOff)
	requireContains(t, c.ReadFile("/var/lib/kubelet/pki/callers"), "gracebridge.service", firstUnit)
	if !reportedPod(t, lastReport(t, c.Node), "web").HandedOver || !c.node().Spec.Unschedulable {
		t.Error("the pod was not handed over")
	}
	c.comeBack("web")
	requireInOrder(t, c.Journal(), "Started kubelet.service", "Starting gracebridge.service")
}
