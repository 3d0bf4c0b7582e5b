//go:build e2e

package integration

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/watch"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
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

func (c cluster) allowRemoteControl(config string) {
	c.configure(config + remoteConfig)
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
	c.createDeployment(pod("web", 30))
	c.createDaemonSet(pod("agent", 30))
	c.createJob(pod("trainer", 30), corev1.RestartPolicyNever)
	c.waitUntilReady("web", "agent", "trainer")
	c.createBudget("web", 0)
	c.waitForReason(nodeapi.ProtectedReason)
	requireContains(t, c.show(1, "reboot", "node", "--yes"), "turn remoteControl on", "nothing was done")
	c.allowRemoteControl("")
	boot, web := c.node().Status.NodeInfo.BootID, c.pods("web")[0].UID

	// A budget that blocks fails the reboot, and resume aborts one that is waiting.
	requireContains(t, c.show(1, "reboot", "node", "--yes", "--timeout", "15s"), "the drain will wait for it", "disruption budget web")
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
	c.show(0, "drain", "node", "--yes")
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

// pair is two nodes with gracebridge. A Deployment with a budget has a pod on each, and PostgreSQL is on the first.
type pair []cluster

const psql = "chroot " + databases + " /usr/lib/postgresql/15/bin/psql -h 127.0.0.1 -U postgres"

func newPair(t testing.TB) pair {
	snapshot := idleNode.freeze(t)
	c, other := joinBoth(t, snapshot.Thaw, snapshot)
	for _, each := range []cluster{c, other} {
		each.configure(remoteConfig)
	}
	db := databasePod("postgres", 60, "/usr/lib/postgresql/15/bin/postgres", "-D", "/postgres", "-k", "", "-c", "shared_buffers=4MB")
	delete(db.Annotations, plan.DisposableAnnotation)
	db.Spec.SecurityContext, db.Spec.NodeSelector = &corev1.PodSecurityContext{RunAsUser: new(int64(999))}, map[string]string{corev1.LabelHostname: c.name}
	db.Spec.Containers[0].ReadinessProbe = &corev1.Probe{PeriodSeconds: 2, TimeoutSeconds: 10, ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Host: "127.0.0.1"}}}
	db.Spec.Containers[0].ReadinessProbe.TCPSocket.Port.IntVal = 5432
	c.createStatefulSet(db)
	c.createDeployment(pod("web", 30, "-need=2s"))
	check(t, c.kubectl("scale", "deployment", "web", "--replicas=2").Run())
	c.createService("web")
	c.createService("postgres")
	c.waitUntilReady("postgres")
	p := pair{c, other}
	p.spread()
	c.createBudget("web", 1)
	return p
}

// spread returns when each node has one ready pod of web, and could be rebooted.
func (p pair) spread() {
	c := p[0]
	ready := func() bool {
		pods := c.pods("web")
		return len(pods) == 2 && holds(pods[0], corev1.PodReady) && holds(pods[1], corev1.PodReady)
	}
	c.Eventually("web is ready", ready)
	for _, each := range p {
		if pods := c.pods("web"); pods[0].Spec.NodeName == each.name && pods[1].Spec.NodeName == each.name {
			each.cordon(true)
			check(c.t, c.kubectl("delete", "pod", pods[0].Name).Run())
			c.Eventually("web is ready", ready)
			each.cordon(false)
		}
		c.Eventually(each.name+" takes requests", func() bool {
			seen := each.seen()
			return seen.RemoteControl && seen.Protected && seen.Available()
		})
	}
}

// reboot runs the command, and plays the firmware: it starts each machine that has gone down, after whileOff.
func (p pair) reboot(whileOff func(cluster)) (took time.Duration) {
	began, rollout := time.Now(), p[0].beginPlugin("reboot", "-l", corev1.LabelOSStable+"=linux", "--yes", "--timeout", "8m")
	for {
		select {
		case <-rollout.ended:
			p[0].t.Log(rollout.out)
			if rollout.status != 0 {
				p[0].t.Fatal("the rollout's exit status is", rollout.status)
			}
			return time.Since(began)
		case <-time.After(100 * time.Millisecond):
		}
		for _, c := range p {
			if c.Down() {
				c.WaitOff()
				whileOff(c)
				c.PowerOn()
			}
		}
	}
}

// watchEndpoints returns a function that ends the watch. That returns the fewest ready endpoints that the Service has had, and the nodes that had any.
func (c cluster) watchEndpoints(service string) func() (fewest int, nodes []string) {
	chosen := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service}
	first := must(c.api.DiscoveryV1().EndpointSlices("default").List(c.t.Context(), chosen))(c.t)
	source := cache.NewFilteredListWatchFromClient(c.api.DiscoveryV1().RESTClient(), "endpointslices", "default", func(o *metav1.ListOptions) { o.LabelSelector = chosen.LabelSelector })
	// This resumes where the API server has closed it, and so misses no change.
	changes := must(watch.NewRetryWatcherWithContext(c.t.Context(), first.ResourceVersion, source))(c.t)
	if len(first.Items) != 1 {
		c.t.Fatalf("the Service has %d EndpointSlices, want one", len(first.Items))
	}
	var watching sync.WaitGroup
	var counts []int
	var nodes []string
	stopped := make(chan struct{})
	watching.Go(func() {
		ready := map[string]int{}
		for change := range changes.ResultChan() {
			slice, ok := change.Object.(*discoveryv1.EndpointSlice)
			if !ok {
				continue
			}
			ready[slice.Name] = 0
			for _, e := range slice.Endpoints {
				if *e.Conditions.Ready && change.Type != "DELETED" {
					ready[slice.Name]++
					nodes = append(nodes, *e.NodeName)
				}
			}
			total := 0
			for _, count := range ready {
				total += count
			}
			counts = append(counts, total)
		}
		select {
		case <-stopped:
		default:
			c.t.Error("the watch of the endpoints ended early")
		}
	})
	return func() (int, []string) {
		close(stopped)
		changes.Stop()
		watching.Wait()
		return slices.Min(counts), slices.Compact(slices.Sorted(slices.Values(nodes)))
	}
}

// TestARollingReboot logs the output that the manual shows.
func TestARollingReboot(t *testing.T) {
	t.Parallel()
	long(t)
	p := newPair(t)
	c := p[0]
	c.Eventually("PostgreSQL answers", func() bool { return c.Try(psql+" -c 'create table if not exists kept (a int)'").Status == 0 })
	c.Run(`systemd-run -u writer sh -c 'while sleep 1; do ` + psql + ` -qc "insert into kept values (1)" && echo row committed; done'`)
	c.WaitForJournal(": row committed")
	requireContains(t, c.show(0, "reboot", "-l", corev1.LabelOSStable+"=linux", "--dry-run"), "the Service default/postgres would be left with no ready pod")

	endWatch := c.watchEndpoints("web")
	committed, order := 0, []string{}
	p.reboot(func(off cluster) {
		order = append(order, off.name)
		requireContains(t, off.Console(), "reboot: Restarting system")
		if off.name != c.name {
			if !c.readyHere("postgres") {
				t.Error("the second node went down before the database on the first was ready")
			}
			return
		}
		committed = strings.Count(c.Journal(), ": row committed")
		// The state in pg_control is 1 after a clean shutdown. Any other means crash recovery.
		if state := binary.LittleEndian.Uint32([]byte(c.ReadFile(databases + "/postgres/global/pg_control"))[16:]); state != 1 {
			t.Error("the state of the database is", state)
		}
	})
	if fewest, nodes := endWatch(); fewest != 1 || len(nodes) != 2 || fmt.Sprint(order) != "[node other]" {
		t.Errorf("web had at least %d ready endpoints, on %v, and the nodes rebooted as %v; want 1, on both nodes, and one reboot each", fewest, nodes, order)
	}
	if rows, _ := strconv.Atoi(c.Run(psql + " -Atc 'select count(*) from kept'")); rows < committed || committed == 0 {
		t.Errorf("got %d rows of the %d that were committed", rows, committed)
	}
	c.Eventually("both nodes are protected again", func() bool { return c.seen().Protected && p[1].seen().Protected })
	c.show(0, "nodes", "--check")
}

// BenchmarkRollingReboot reboots the same two nodes with a script, and with the plugin.
func BenchmarkRollingReboot(b *testing.B) {
	p := newPair(b)
	quickly := func(done func() bool) {
		for giveUp := time.Now().Add(8 * time.Minute); !done(); time.Sleep(500 * time.Millisecond) {
			if time.Now().After(giveUp) {
				b.Fatal("the script has waited too long")
			}
		}
	}
	script := func() time.Duration {
		began := time.Now()
		for _, c := range p {
			boot := c.node().Status.NodeInfo.BootID
			check(b, c.kubectl("drain", c.name, "--ignore-daemonsets").Run())
			c.Begin("systemctl reboot")
			quickly(c.Down)
			c.WaitOff()
			c.PowerOn()
			quickly(func() bool { return c.node().Status.NodeInfo.BootID != boot && plan.IsReady(c.node()) })
			check(b, c.kubectl("uncordon", c.name).Run())
			quickly(func() bool { return p[0].readyHere("postgres") })
		}
		return time.Since(began)
	}
	theirs := script()
	p.spread()
	ours := p.reboot(func(cluster) {})
	b.Logf("the script: %s; the plugin: %s", theirs, ours)
	b.ReportMetric(float64(ours)/float64(theirs), "plugin/script")
}
