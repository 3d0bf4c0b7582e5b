//go:build e2e

package integration

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

// rebootOne runs the command on this node, and plays the firmware. It calls meanwhile until the node is down, and then whileOff.
func (c cluster) rebootOne(meanwhile, whileOff func()) string {
	c.t.Helper()
	rollout := c.beginPlugin("reboot", c.name, "--yes", giveUpSooner)
	for !c.Down() && !wait.Closed(rollout.ended) {
		meanwhile()
		time.Sleep(200 * time.Millisecond)
	}
	if c.Down() {
		c.WaitOff()
		whileOff()
		c.PowerOn()
	}
	<-rollout.ended
	c.t.Log(rollout.out)
	if rollout.status != 0 {
		c.t.Fatal("the rollout's exit status is", rollout.status)
	}
	return rollout.out
}

func (c cluster) selecting(p *corev1.Pod) *corev1.Pod {
	p.Spec.NodeSelector = map[string]string{corev1.LabelHostname: c.name}
	return p
}

// The test plays Longhorn and Rook, which each delete a budget once certain pods have really gone.
func TestARebootCompletesBesideStorageOperators(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, setup{drain: true, nri: true, files: nfsServer}.boot(t))
	c.addPeer()
	c.allowRemoteControl()
	c.createDeployment(pod("nfs-server", 60, "-relay=127.0.0.1:12049"))
	c.createStatefulSet(c.selecting(pod("client", 60, "-need=5s")))
	// A ConfigMap stands for Longhorn's own resource.
	owner := must(c.api.CoreV1().ConfigMaps("default").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "longhorn"}}, create))(t)
	manager := ownedBy(owner, pod("manager", 30))
	manager.Labels = map[string]string{"app": "manager", "longhorn.io/component": "instance-manager"}
	manager.Spec.NodeName, manager.Spec.RestartPolicy = c.name, corev1.RestartPolicyNever
	c.create(manager)
	for _, name := range []string{"osd0", "osd1"} {
		osd := c.selecting(mounting(pod(name, 30), hostPath("rook", "/srv/rook")))
		osd.Labels = map[string]string{"rook_cluster": "ceph"}
		c.createDeployment(osd)
	}
	c.waitUntilReady("nfs-server", "client", "manager", "osd0", "osd1")
	writer := nfsWriter(60)
	writer.Spec.Containers[0].Args = append(writer.Spec.Containers[0].Args, "-need=25s")
	c.createJob(writer, corev1.RestartPolicyNever)
	c.waitUntilReady("writer")
	check(t, c.kubectl("create", "poddisruptionbudget", "manager", "--selector=app=manager", "--min-available=1").Run())
	check(t, c.kubectl("create", "poddisruptionbudget", "osd", "--selector=rook_cluster=ceph", "--max-unavailable=1").Run())
	c.Eventually("the node has published its pods", func() bool {
		_, status := c.plugin("reboot", "node", "--dry-run")
		return status == 0
	})

	lifts := map[string][]types.UID{"manager": c.uids("client"), "osd": c.uids("osd0", "osd1")}
	c.rebootOne(func() {
		left := c.uids("client", "osd0", "osd1")
		for budget, pods := range lifts {
			if slices.ContainsFunc(pods, func(uid types.UID) bool { return !slices.Contains(left, uid) }) {
				check(t, c.api.PolicyV1().PodDisruptionBudgets("default").Delete(t.Context(), budget, metav1.DeleteOptions{}))
				delete(lifts, budget)
			}
		}
	}, func() {
		for _, pair := range [][2]string{{"writer", "nfs-server"}, {"client", "manager"}, {"nfs-server", "manager"}, {"nfs-server", "osd0"}} {
			if before, after := c.Record(pair[0]), c.Record(pair[1]); !before.Has("done") || !after.Has("signal") || after.At("signal") < before.At("done") {
				t.Errorf("%s did not outlive %s: %v, %v", pair[1], pair[0], after, before)
			}
		}
		requireWhole(t, c.ReadFile("/srv/export/checkpoint"))
		if len(lifts) > 0 || len(c.events("EvictionOverridden")) > 0 {
			t.Errorf("a budget was passed over: %v, %v", lifts, c.events("EvictionOverridden"))
		}
	})
	c.requireRetry("writer")
	c.waitUntilReady("client", "osd0", "osd1")
}

func TestTheOnlyWorkerRebootsInPlace(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.allowRemoteControl()
	c.createDeployment(pod("web", 30))
	check(t, c.kubectl("scale", "deployment/web", "--replicas=2").Run())
	c.createDeployment(pod("single", 30))
	c.Eventually("both replicas are ready", func() bool { return c.readyCount("web") == 2 })
	c.waitUntilReady("single")
	c.createBudget("web", 1)
	before := c.uids("web", "single")

	out := c.rebootOne(func() {}, func() {})
	requireContains(t, out, "outage: no other Node is in service")
	if after := c.uids("web", "single"); !slices.Equal(after, before) || c.readyCount("web") != 2 {
		t.Errorf("got the pods %v, want %v ready again", after, before)
	}
}

func (c cluster) readyCount(name string) int {
	return len(slices.DeleteFunc(c.pods(name), func(p corev1.Pod) bool { return !holds(p, corev1.PodReady) }))
}

func TestANodeComesBackFromAFailedRebootWithoutItsAPIServer(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.allowRemoteControl()
	c.create(pod("slow", 60, "-need=10s"))
	c.waitUntilReady("slow")
	boot := c.node().Status.NodeInfo.BootID
	c.Run("systemctl mask reboot.target")

	rollout := c.beginPlugin("reboot", "node", "--yes")
	waitForEvent(c.Node, "slow", "signal")
	c.Forward("")
	c.Eventually("kubelet runs again", func() bool { return c.Try("systemctl is-active kubelet").Status == 0 })
	c.Forward(c.api.Address)
	<-rollout.ended
	requireContains(t, rollout.out, "no reboot has followed")
	c.requireInService(boot)
}

func TestFUSEServersHoldNothingUp(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.addPeer()
	c.configure("")
	c.installStorage()
	c.createStatefulSet(withData(pod("db", 60)))
	// As Mountpoint's does, its first process catches the signal, does nothing, and ends with its child.
	mountpoint := databasePod("mountpoint", 600, "/bin/sh", "-c", "trap : TERM; /workload -name mountpoint & until wait $!; do :; done")
	mountpoint.Labels = map[string]string{"s3.csi.aws.com/mountpoint-version": "1"}
	c.create(mountpoint)
	c.waitForVolume("db")
	waitForEvent(c.Node, "mountpoint", "start")
	// A FUSE mount whose device has been closed is one whose server has exited.
	c.Run(`modprobe fuse; target=$(echo /var/lib/kubelet/pods/*/volumes/kubernetes.io~csi/data/mount); umount $target
		mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 dead $target 3<>/dev/fuse`)
	requireContains(t, c.Try("cd /var/lib/kubelet/pods/*/volumes/kubernetes.io~csi/data && ls mount 2>&1").Stdout, "not connected")
	db := c.uids("db")

	c.Shutdown(powerOff)
	r := lastReport(t, c.Node)
	if calls := c.Record("csi"); r.Err() != nil || !calls.InOrder("unpublished data", "unstaged data") || slices.Equal(c.uids("db"), db) {
		t.Errorf("want the driver called, and db replaced; got %v, %v", calls, r.Err())
	}
	if got := reported(t, r, "mountpoint"); got.Outcome != report.Finished || got.PassedDown == nil || got.LastCall != nil {
		t.Errorf("want Mountpoint's pod to end at its signal; got %+v", got)
	}
}
