//go:build e2e

package integration

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"gracebridge/deploy"
	"gracebridge/grace"
	"gracebridge/integration/node"
	"gracebridge/internal/config"
	"gracebridge/internal/report"
)

// nfsServer is the kernel's, on a port that only a relay leads to.
var nfsServer = node.Files{
	"/etc/nfs.conf":    node.Text("[nfsd]\nport=12049\nvers3=n\ngrace-time=10\n"),
	"/etc/exports":     node.Text("/srv/export 127.0.0.1(rw,fsid=0,insecure,no_root_squash,no_subtree_check)\n"),
	"/srv/export/kept": node.Text("old data"),
	unitDir + "/multi-user.target.wants/nfs-server.service": node.Link("/lib/systemd/system/nfs-server.service"),
}

// needingAgents has that server, and a network that tells an agent of each sandbox that it tears down.
func needingAgents() node.Files {
	files := node.Files{
		unitDir + "/" + deploy.DrainOrderDropIn: node.Text(string(deploy.DrainOrder(config.Config{KeepRunning: []grace.Unit{"nfs-server.service"}}))),
		"/etc/cni/net.d/05-agent.conflist": node.Text(`{"cniVersion": "1.0.0", "name": "agent", "plugins": [
			{"type": "needs-agent", "bridge": "cni0", "isGateway": true,
			 "ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}`),
		"/usr/lib/cni/needs-agent": node.Text("#!/bin/sh\n[ $CNI_COMMAND != DEL ] || busybox wget -qO/dev/null http://127.0.0.1:7000/teardown </dev/null\nexec /usr/lib/cni/bridge\n"),
	}
	maps.Copy(files, nfsServer)
	return files
}

// storageNode has pods that others need while they stop. Its volumeTimeout is cut, so that a hung mount is given up sooner.
// That hides nothing, since a mount that works has less time than by default.
var storageNode = &shared{setup: setup{
	drain: true, nri: true, files: needingAgents(),
	config: "volumeTimeout: 15s\nphases: [{name: workloads}, {name: agents, match: [{selector: role=agent}]}]\n",
	pods:   []*corev1.Pod{agent(pod("storage", 60, "-relay=127.0.0.1:12049")), agent(pod("peer", 60, "-listen=:7000"))},
}}

func agent(p *corev1.Pod) *corev1.Pod {
	p.Labels = map[string]string{"role": "agent"}
	return p
}

func nfsWriter(graceSeconds int64) *corev1.Pod {
	p := pod("writer", graceSeconds, "-write=/data/checkpoint")
	p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "data", VolumeSource: corev1.VolumeSource{NFS: &corev1.NFSVolumeSource{Server: "127.0.0.1", Path: "/"}}})
	c := &p.Spec.Containers[0]
	c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: "data", MountPath: "/data"}, corev1.VolumeMount{Name: "data", MountPath: "/kept", SubPath: "kept"})
	return p
}

func TestAgentsOutliveThePodsThatNeedThem(t *testing.T) {
	t.Parallel()
	long(t)
	n := storageNode.boot(t)
	sender := withPreStop(pod("sender", 60, "-need=5s", "-farewell=10.99.0.1:7000", "-listen=:8080"), corev1.LifecycleHandler{
		HTTPGet: &corev1.HTTPGetAction{Path: "/quit?now=1", Port: intstr.FromString("admin")},
	})
	sender.Spec.HostNetwork = false
	sender.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "admin", ContainerPort: 8080}}
	// The sleep and the stop together outlast the two minutes that kubelet gives a call.
	long := withPreStop(pod("long", 300, "-need=122s"), corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 3}})
	addPods(t, n, sender, nfsWriter(60), long)
	n.Begin(powerOff)
	n.WaitForJournal("default/sender-node: stopped")
	n.Idle()
	n.WaitOff()

	r := lastReport(t, n)
	if err := r.Err(); err != nil {
		t.Error(err)
	}
	if peer := n.Record("peer"); !peer.InOrder("received farewell", "received GET /teardown", "signal") {
		t.Error("the peer:", peer)
	}
	if sender := n.Record("sender"); !sender.InOrder("received GET /quit?now=1", "signal", "done") {
		t.Error("the httpGet hook:", sender)
	}
	if hook := reported(t, r, "long").Hook; !n.Record("long").InOrder("signal", "done") || hook.Outcome != report.Succeeded || time.Duration(hook.Took) < 3*time.Second {
		t.Error("the long stop:", hook, n.Record("long"))
	}
	requireInOrder(t, n.Journal(), "unmount /var/lib/kubelet/pods", "storage-node storage: Finished")
	if len(r.Volumes) != 2 {
		t.Errorf("want the volume and its subPath, got %v", r.Volumes)
	}
	if n.ReadFile("/srv/export/checkpoint") != strings.Repeat("c", 1<<20) || n.ReadFile("/srv/export/kept") != "old data" {
		t.Error("data was lost")
	}
}

func TestTheDefaultOrderNeedsNoConfiguration(t *testing.T) {
	t.Parallel()
	long(t)
	// Neither static pod has a label.
	c := joinCluster(t, setup{
		drain: true, nri: true, files: needingAgents(),
		pods: []*corev1.Pod{pod("kube-apiserver", 30, "-need=2s"), pod("etcd", 30)},
	}.boot(t))
	server, nfs := pod("server", 60, "-need=2s"), pod("nfs-server-provisioner", 60, "-relay=127.0.0.1:12049")
	server.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
	server.Spec.Containers[0].VolumeMounts[0].MountPropagation = new(corev1.MountPropagationBidirectional)
	network, dns := pod("network", 30, "-listen=:7000", "-need=3s"), pod("dns", 30, "-need=2s")
	network.Spec.PriorityClassName, network.Spec.Volumes = "system-node-critical", append(network.Spec.Volumes, hostPath("cni", "/etc/cni/net.d"))
	dns.Spec.PriorityClassName, dns.Spec.HostNetwork = "system-cluster-critical", false
	late := pod("late", 30, "-need=2s")
	late.Labels = map[string]string{"gracebridge.io/phase": "late"}
	c.createDaemonSet(network)
	c.create(server, nfs, dns, late)
	c.waitUntilReady("server", nfs.Name, "network", "dns", "late")
	c.create(nfsWriter(60))
	c.waitUntilReady("writer")

	c.Shutdown(powerOff)
	for _, pair := range [][2]string{{"writer", "late"}, {"late", "dns"}, {"dns", nfs.Name}, {nfs.Name, "server"}, {"server", "network"}, {"network", "kube-apiserver"}, {"kube-apiserver", "etcd"}} {
		if before, after := c.Record(pair[0]), c.Record(pair[1]); !before.Has("done") || after.At("signal") < before.At("done") {
			t.Errorf("%s did not outlive %s: %v, %v", pair[1], pair[0], after, before)
		}
	}
	requireInOrder(t, c.Journal(), "unmount /var/lib/kubelet/pods", "nfs-server-provisioner: Finished")
	if !c.Record("network").InOrder("received GET /teardown", "signal") || c.ReadFile("/srv/export/checkpoint") != strings.Repeat("c", 1<<20) {
		t.Error("the checkpoint was lost, or the agent missed a teardown:", c.Record("network"))
	}
}

func TestKubeletMountsAgainWhatTheDrainUnmounted(t *testing.T) {
	t.Parallel()
	long(t)
	n := storageNode.boot(t)
	addPods(t, n, nfsWriter(60))
	for _, start := range []string{"gracebridge resume", "systemctl start kubelet"} {
		n.Run("gracebridge drain --yes")
		if mounts := n.Run("cat /proc/1/mounts"); strings.Contains(mounts, "/var/lib/kubelet/") {
			t.Errorf("still mounted:\n%s", mounts)
		}
		n.Run(start)
		waitForRestart(n, "writer")
		requireContains(t, n.Run("cat /proc/$(pgrep -f -- '^/workload -name writer')/mounts"), " /data nfs4 ", " /kept nfs4 ")
	}
	// A CSI driver may get to a mount first.
	n.Run("mkdir /srv/empty; gracebridge unmount-volume /srv/empty; gracebridge unmount-volume /srv/empty/gone")
}

func TestDeadNFSServer(t *testing.T) {
	t.Parallel()
	long(t)
	n := storageNode.boot(t)
	addPods(t, n, nfsWriter(5))
	n.Run("rm " + manifestDir + "/storage.json")
	n.Eventually("the server is gone", func() bool { return n.Record("storage").Has("done") })
	// The writer's exit hangs on the mount too, so the drain waits 10 s for its exit code, a minute for its
	// sandbox and 15 s for the mount. If one of those waits had no limit, the drain would overrun this budget.
	n.WriteFile(configFile, "shutdownGracePeriod: 150s\n"+storageNode.config)
	n.Idle()
	took := n.Shutdown(powerOff)

	r := lastReport(t, n)
	t.Logf("down in %s; %s; the writer: %+v", took, r.Summary(), reported(t, r, "writer"))
	hung := slices.IndexFunc(r.Volumes, func(v *report.Volume) bool { return v.Outcome == report.TimedOut })
	if hung < 0 || !strings.Contains(n.Journal(), r.Volumes[hung].Path+": TimedOut") || r.Outcome != report.Completed {
		t.Errorf("no mount is said to have hung: %v", r.Volumes)
	}
	if peer := reported(t, r, "peer"); peer.Outcome != report.Finished || r.Took > r.Budget {
		t.Errorf("want the next phase to finish within the budget; got %+v", peer)
	}
}
