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

	"gracebridge/integration/node"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

func mounting(p *corev1.Pod, volume corev1.Volume) *corev1.Pod {
	p.Spec.Volumes = append(p.Spec.Volumes, volume)
	p.Spec.Containers[0].VolumeMounts = append(p.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: volume.Name, MountPath: "/" + volume.Name})
	return p
}

func withEmptyDir(p *corev1.Pod) *corev1.Pod {
	return mounting(p, corev1.Volume{Name: "data", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
}

// withTemporaryDir mounts an emptyDir at /tmp.
func withTemporaryDir(p *corev1.Pod) *corev1.Pod {
	return mounting(p, corev1.Volume{Name: "tmp", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
}

// redisPod keeps its keys in memory, and saves them to an emptyDir only as it stops.
func redisPod() *corev1.Pod {
	p := withEmptyDir(databasePod("redis", 30, "/usr/bin/redis-server", "--dir", "/data", "--save", "3600 1"))
	p.Annotations = map[string]string{plan.DisposableVolumesAnnotation: "records,bin,lib,lib64,usr,postgres"}
	return p
}

func (c cluster) redis(command string) string {
	return strings.TrimSpace(c.Try("chroot " + databases + " /usr/bin/redis-cli " + command).Stdout)
}

func (c cluster) uids(names ...string) (uids []types.UID) {
	for _, name := range names {
		for _, p := range c.pods(name) {
			uids = append(uids, p.UID)
		}
	}
	slices.Sort(uids)
	return uids
}

func TestAPowerCycleCostsNothingThatAStockNodeKeeps(t *testing.T) {
	t.Parallel()
	for name, base := range map[string]*shared{"stock": stockNode, "gracebridge": idleNode} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if base == stockNode {
				long(t)
			}
			c := joinCluster(t, base.boot(t))
			c.addPeer()
			if base == idleNode {
				c.configure("")
			}
			c.createStatefulSet(withEmptyDir(pod("scratch", 30)))
			c.createDeployment(mounting(pod("local", 30), hostPath("data", "/srv/local")))
			c.createStatefulSet(pod("ordered", 30))
			check(t, c.kubectl("scale", "statefulset/ordered", "--replicas=2").Run())
			c.createDeployment(withTemporaryDir(pod("web", 30)))
			c.createDeployment(redisPod())
			c.waitUntilReady("scratch", "local", "web", "redis")
			c.Eventually("Redis has a key", func() bool { return c.redis("set unsaved precious") == "OK" })
			bothReady := func() bool { return c.readyCount("ordered") == 2 }
			c.Eventually("both replicas are ready", bothReady)
			data := fmt.Sprintf("/var/lib/kubelet/pods/%s/volumes/kubernetes.io~empty-dir/data/rows", c.uids("scratch")[0])
			c.WriteFile(data, "precious")
			kept, web := c.uids("scratch", "local", "ordered", "redis"), c.uids("web")
			if base == idleNode {
				requireContains(t, c.Run("gracebridge plan"), "moves\n", "stays: an eviction would delete the data in its volume data",
					"stays: it can write to its hostPath volume data", "stays: another pod of its StatefulSet is on this node", "safe-to-evict-local-volumes")
			}

			c.Shutdown(powerOff)
			if moved := !slices.Equal(c.uids("web"), web); moved != (base == idleNode) {
				t.Errorf("the pod with an empty /tmp has moved: %t", moved)
			}
			c.comeBack("scratch", "local", "ordered")
			c.Eventually("both replicas are ready again", bothReady)
			if got := c.uids("scratch", "local", "ordered", "redis"); !slices.Equal(got, kept) {
				t.Errorf("got the pods %v, want %v", got, kept)
			}
			requireSame(t, "the data", c.ReadFile(data), "precious")
			c.Eventually("Redis has its key again", func() bool { return c.redis("get unsaved") == "precious" })
		})
	}
}

func TestWhenEveryPodStays(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.configure("")
	c.createDeployment(pod("web", 30))
	c.createStatefulSet(withEmptyDir(pod("scratch", 30, "-write=/data/rows")))
	c.waitUntilReady("web", "scratch")
	web, scratch := c.uids("web"), c.uids("scratch")
	requireContains(t, c.Run("gracebridge plan"), "stays: no other Node could take it")
	c.Eventually("the plugin says the same", func() bool {
		out, _ := c.plugin("plan", "node")
		return strings.Contains(out, "stays: no other Node could take it") && strings.Contains(out, "stays: an eviction would delete the data")
	})

	c.addPeer()
	check(t, c.api.RbacV1().ClusterRoleBindings().Delete(t.Context(), "gracebridge-list-nodes", metav1.DeleteOptions{}))
	requireContains(t, c.Run("gracebridge plan; gracebridge doctor"), "stays: the node may not list Nodes", "cannot-list-nodes", "gracebridge rbac | kubectl apply -f -")
	c.apply(c.Run("gracebridge rbac"))
	requireContains(t, c.Run("gracebridge plan"), "moves\n")

	// This is the manual's recipe for a UPS.
	c.Shutdown("gracebridge drain --yes --wait=false --deadline 4m; /sbin/shutdown -h +0")
	if got := c.uids("web"); !slices.Equal(got, web) {
		t.Errorf("before a power cut: got the pod %v, want %v", got, web)
	}
	c.comeBack("web", "scratch")
	c.Run("gracebridge drain --yes --delete-emptydir-data")
	if slices.Equal(c.uids("scratch"), scratch) || slices.Equal(c.uids("web"), web) {
		t.Error("--delete-emptydir-data has left a pod:", c.Run("gracebridge report"))
	}
}

// The shims are stopped while the Jobs exit. That stretches the moment in which kubelet still has them as running.
func TestARunningKubeletReportsNoInterruptedJobAsASuccess(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.configure("")
	c.addPeer()
	c.createJob(pod("trainer", 90, "-need=15s"), corev1.RestartPolicyNever)
	c.createJob(pod("broken", 90, "-need=15s", "-status=3"), corev1.RestartPolicyNever)
	c.waitUntilReady("trainer", "broken")
	codes, names := map[string]int32{"trainer": 0, "broken": 3}, map[string]string{}
	for job := range codes {
		names[job] = c.pods(job)[0].Name
	}

	c.Run("gracebridge drain --keep-kubelet --yes --wait=false")
	for job := range codes {
		waitForEvent(c.Node, job, "signal")
	}
	c.Run("pkill -STOP containerd-shim")
	for job := range codes {
		waitForEvent(c.Node, job, "done")
	}
	// Every 10 s, kubelet writes its own status over one that differs.
	time.Sleep(25 * time.Second)
	c.Run("pkill -CONT containerd-shim")

	for job, code := range codes {
		var status corev1.PodStatus
		// Only kubelet writes this condition, so it shows that kubelet has had its say.
		c.Eventually("kubelet has reported the end of "+job, func() bool {
			status = must(c.api.CoreV1().Pods("default").Get(t.Context(), names[job], get))(t).Status
			return slices.ContainsFunc(status.Conditions, func(found corev1.PodCondition) bool {
				return found.Type == corev1.PodReadyToStartContainers && found.Status == corev1.ConditionFalse
			})
		})
		if end := status.ContainerStatuses[0].State.Terminated; status.Phase != corev1.PodFailed || end == nil || end.ExitCode != code {
			t.Errorf("%s: got the phase %s and the end %+v, want Failed and the code %d", job, status.Phase, end, code)
		}
		c.requireRetry(job)
	}
}

// The API server is away, so only kubelet can report the pods, after the boot.
func TestAnInterruptedJobDoesNotSucceed(t *testing.T) {
	t.Parallel()
	long(t)
	for name, base := range map[string]*shared{"stock": stockNode, "gracebridge": idleNode} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := joinCluster(t, base.boot(t))
			// Each script's first step lasts until it is interrupted, so no dump can be whole.
			steps := map[string]string{"plain": "echo >/records/plain; /busybox sleep 1000"}
			if base == idleNode {
				c.configure("")
				steps["handling"], steps["retrying"] = "/workload -name handling -status=1", "/workload -name retrying -status=1"
			}
			for job, step := range steps {
				p := databasePod(job, 10, "/bin/sh", "-c", step+" && echo whole >/records/dump; echo uploaded")
				p = mounting(p, corev1.Volume{Name: "busybox", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/bin/busybox"}}})
				c.createJob(p, map[bool]corev1.RestartPolicy{false: corev1.RestartPolicyNever, true: corev1.RestartPolicyOnFailure}[job == "retrying"])
			}
			for job := range steps {
				c.waitUntilReady(job)
				c.Eventually(job+" has begun", func() bool { return c.Try("test -s "+node.RecordDir+"/"+job).Status == 0 })
			}
			c.Forward("")
			c.Shutdown("systemctl reboot")
			c.Forward(c.api.Address)
			c.PowerOn()
			for job := range steps {
				if job == "retrying" {
					waitForRestart(c.Node, job)
					continue
				}
				c.Eventually(job+" has ended", func() bool { return c.pods(job)[0].Status.Phase != corev1.PodRunning })
				if phase := c.pods(job)[0].Status.Phase; phase != corev1.PodFailed {
					t.Fatalf("%s: got the phase %s, want Failed", job, phase)
				}
				c.Eventually(job+" tries again", func() bool { return len(c.pods(job)) == 2 })
			}
		})
	}
}

func TestAShutdownDoesWhatAStockOneWould(t *testing.T) {
	t.Parallel()
	for name, base := range map[string]*shared{"stock": stockNode, "gracebridge": idleNode} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if base == stockNode {
				long(t)
			}
			n := base.boot(t)
			addPods(t, n, withHook(pod("broker", 7*24*3600, "-need=6s"), 1000*time.Hour))
			n.WriteFile("/usr/local/bin/kubectl", "#!/bin/sh\nsleep 3\nsystemctl is-active kubelet >"+node.RecordDir+"/kubelet-at-$1\n")
			n.WriteFile("/usr/local/bin/leave", "#!/bin/sh\n# No crictl is needed.\nkubectl drain\n")
			units := map[string]string{"own-drain": "/usr/local/bin/leave"}
			if base == idleNode {
				units["killer"] = "sh -c 'kubectl kill; pkill -KILL workload'"
			}
			for unit, command := range units {
				n.WriteFile(unitDir+"/"+unit+".service", "[Unit]\nAfter=kubelet.service\n[Service]\nRemainAfterExit=yes\nExecStart=true\nExecStop="+command+"\n")
				n.Run("chmod +x /usr/local/bin/kubectl /usr/local/bin/leave; systemctl start " + unit)
			}
			if base == idleNode {
				// With the default budget the hook would run for 23 minutes first. Its share is reckoned in the same way.
				n.WriteFile(configFile, "shutdownGracePeriod: 60s\n")
				requireContains(t, n.Try("gracebridge doctor").Stdout, "kubectl-at-shutdown", "for them: own-drain.service\n")
			}
			n.Shutdown(powerOff)

			requireSame(t, "kubelet's state under the administrator's kubectl", n.ReadFile(node.RecordDir+"/kubelet-at-drain"), "active\n")
			if broker := n.Record("broker"); !broker.InOrder("signal", "done") {
				t.Errorf("want the broker to stop cleanly; got %v", broker)
			}
			if base == idleNode {
				requireInOrder(t, n.Journal(), "Stopped own-drain.service", "Stopped kubelet.service", "broker: Finished", "Stopping killer.service")
				if hook := reported(t, lastReport(t, n), "broker").Hook; hook.Outcome != report.TimedOut {
					t.Errorf("got the hook %+v, want it timed out", hook)
				}
			}
		})
	}
}
