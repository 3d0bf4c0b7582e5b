//go:build e2e

package integration

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/wait"
)

const remoteConfig = "remoteControl: true\n"

// background is a command of the plugin's that is running.
type background struct {
	ended  chan struct{}
	out    string
	status int
}

func (c cluster) beginPlugin(args ...string) *background {
	b, command := &background{ended: make(chan struct{})}, c.pluginCommand(args...)
	go func() {
		defer close(b.ended)
		text, _ := command.CombinedOutput()
		b.out, b.status = string(text), command.ProcessState.ExitCode()
	}()
	return b
}

func (b *background) hasEnded() bool { return wait.Closed(b.ended) }

// require logs the output of a command that has ended.
func (b *background) require(t testing.TB, status int) {
	t.Helper()
	t.Log(b.out)
	if b.status != status {
		t.Fatalf("got the exit status %d, want %d", b.status, status)
	}
}

// show runs a command of the plugin's, logs it for the manual, and checks its exit status.
func (c cluster) show(want int, args ...string) string {
	c.t.Helper()
	out, status := c.plugin(args...)
	c.t.Logf("$ kubectl gracebridge %s\n%s", strings.Join(args, " "), out)
	if status != want {
		c.t.Fatalf("%s: got the exit status %d, want %d", args, status, want)
	}
	return out
}

func (c cluster) allowRemoteControl() {
	c.configure(remoteConfig)
	c.Eventually(c.name+" takes requests", func() bool { return c.seen().RemoteControl && c.seen().Protected })
}

func (c cluster) hasCondition(kind corev1.NodeConditionType) bool {
	return slices.ContainsFunc(c.node().Status.Conditions, func(found corev1.NodeCondition) bool { return found.Type == kind })
}

func (c cluster) requireInService(boot string) {
	c.t.Helper()
	c.waitUntilSchedulable()
	c.Eventually("the node is in service, with none of our conditions", func() bool {
		return c.seen().Available() && !slices.ContainsFunc([]corev1.NodeConditionType{corev1.NodeMaintenancePlanned, corev1.NodeDrainInProgress, corev1.NodeDrained}, c.hasCondition)
	})
	if c.Down() || c.node().Status.NodeInfo.BootID != boot {
		c.t.Fatal("the node has rebooted")
	}
}

// requireRetry is for a Job whose pod has exited 0 at the drain's signal.
func (c cluster) requireRetry(job string) {
	c.t.Helper()
	c.Eventually("the Job "+job+" has counted its pod", func() bool {
		status := must(c.api.BatchV1().Jobs("default").Get(c.t.Context(), job, get))(c.t).Status
		if status.Succeeded > 0 {
			c.t.Fatalf("the Job %s is complete, with its work unfinished", job)
		}
		return status.Failed > 0 && len(c.pods(job)) == 2
	})
}

func TestMaintenanceFromKubectl(t *testing.T) {
	t.Parallel()
	c := joinCluster(t, idleNode.boot(t))
	c.configure("")
	c.addPeer()
	c.createStatefulSet(pod("web", 30))
	c.createDaemonSet(pod("agent", 30))
	c.createJob(pod("trainer", 30), corev1.RestartPolicyNever)
	c.waitUntilReady("web", "agent", "trainer")
	c.createBudget("web", 0)
	c.waitForReason(nodeapi.ProtectedReason)
	requireContains(t, c.show(1, "reboot", "node", "--yes"), "turn remoteControl on", "nothing was done")
	c.allowRemoteControl()
	boot, web := c.node().Status.NodeInfo.BootID, c.pods("web")[0].UID

	// A budget that blocks fails the reboot, and resume aborts one that is waiting.
	requireContains(t, c.show(1, "reboot", "node", "--yes", "--timeout", "45s"), "the drain will wait for it", "disruption budget web")
	c.requireInService(boot)
	waiting := c.beginPlugin("reboot", "node", "--yes")
	c.Eventually("the drain is under way", func() bool {
		return c.hasCondition(corev1.NodeDrainInProgress) && c.seen().State == nodeapi.Draining
	})
	c.show(0, "resume", "node", "--yes")
	<-waiting.ended
	if waiting.status != 1 || c.pods("web")[0].UID != web {
		t.Errorf("want the reboot to fail, and web to keep running; got the status %d, and:\n%s", waiting.status, waiting.out)
	}
	c.requireInService(boot)

	// A drain leaves kubelet running, and outlasts its restart.
	check(t, c.api.PolicyV1().PodDisruptionBudgets("default").Delete(t.Context(), "web", metav1.DeleteOptions{}))
	requireContains(t, c.show(0, "drain", "node", "--yes"), "default/web-0 has no room on another node")
	c.requireRetry("trainer")
	c.Run("systemctl restart kubelet")
	requireContains(t, c.Try("gracebridge doctor").Stdout, "node-drained")
	c.waitUntilReady("agent")
	requireContains(t, c.show(1, "nodes", "node", "--check"), "drained")
	if c.readyHere("web") || !c.hasCondition(corev1.NodeDrained) || !c.node().Spec.Unschedulable {
		t.Errorf("want a drained and cordoned Node, without web; got %+v", c.node())
	}
	c.show(0, "resume", "node", "--yes")
	c.requireInService(boot)
	c.waitUntilReady("web", "trainer")

	// The whole cluster goes off with no eviction, though the peer could take web.
	web = c.pods("web")[0].UID
	c.show(0, "poweroff", "--all", "--skip", peerName, "--yes")
	c.WaitOff()
	requireContains(t, c.Console(), "reboot: Power down")
	requireContains(t, c.show(1, "nodes", "node", "--check"), "off")
	c.PowerOn()
	c.show(0, "wait", "node")
	if pods := c.pods("web"); len(pods) != 1 || pods[0].UID != web || !c.readyHere("web") || !c.readyHere("agent") || c.node().Spec.Unschedulable {
		t.Errorf("want the same pod of web ready again on a schedulable node; got %+v", pods)
	}
	c.requireInService(c.node().Status.NodeInfo.BootID)
}

func TestAnAbortedDrainRebootsNothing(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.configure("")
	c.createJob(pod("trainer", 30), corev1.RestartPolicyNever)
	c.waitUntilReady("trainer")
	boot := c.node().Status.NodeInfo.BootID
	c.Run("gracebridge drain --yes --then reboot --wait-for-jobs 1h --wait=false")
	c.WaitForJournal("waiting for it to finish")
	c.Run("gracebridge resume --abort")
	c.requireInService(boot)
	if c.Record("trainer").Has("signal") {
		t.Error("the Job was signalled")
	}
	c.Shutdown("gracebridge drain --yes --then reboot")
	requireContains(t, c.Console(), "reboot: Restarting system")
	if r := c.Record("trainer"); !r.InOrder("signal", "done") {
		t.Errorf("want the Job stopped with its checkpoint; got %v", r)
	}
}
