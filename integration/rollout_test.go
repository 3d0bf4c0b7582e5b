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

	"gracebridge/integration/node"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// pair is two nodes with gracebridge.
type pair []cluster

const psql = "chroot " + databases + " /usr/lib/postgresql/15/bin/psql -h 127.0.0.1 -U postgres"

func newPair(t testing.TB, config string) pair {
	snapshot := idleNode.freeze(t)
	c, other := joinBoth(t, snapshot.Thaw, snapshot)
	for _, each := range []cluster{c, other} {
		each.configure(config + remoteConfig)
	}
	return pair{c, other}
}

func (p pair) waitUntilFit() {
	for _, c := range p {
		c.Eventually(c.name+" takes requests", func() bool {
			seen := c.seen()
			return seen.RemoteControl && seen.Protected && seen.Available()
		})
	}
}

// withBudgets gives each node a pod of a Deployment that has a budget, and the first node PostgreSQL.
func (p pair) withBudgets() pair {
	c, t := p[0], p[0].t
	db := databasePod("postgres", 60, "/usr/lib/postgresql/15/bin/postgres", "-D", "/postgres", "-k", "", "-c", "shared_buffers=4MB")
	delete(db.Annotations, plan.DisposableAnnotation)
	db.Spec.SecurityContext, db.Spec.NodeSelector = &corev1.PodSecurityContext{RunAsUser: new(int64(999))}, map[string]string{corev1.LabelHostname: c.name}
	db.Spec.Containers[0].ReadinessProbe = portProbe(5432)
	c.createStatefulSet(db)
	c.createDeployment(pod("web", 30, "-need=2s"))
	check(t, c.kubectl("scale", "deployment", "web", "--replicas=2").Run())
	c.createService("web")
	c.createService("postgres")
	c.waitUntilReady("postgres")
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
	}
	p.waitUntilFit()
}

// playFirmware starts each machine that has gone down, after whileOff, until done holds.
func (p pair) playFirmware(done func() bool, whileOff func(cluster)) {
	for ; !done(); time.Sleep(100 * time.Millisecond) {
		for _, c := range p {
			if c.Down() {
				c.WaitOff()
				whileOff(c)
				c.PowerOn()
			}
		}
	}
}

func (p pair) beginReboot(flags ...string) *background {
	return p[0].beginPlugin(append([]string{"reboot", "-l", corev1.LabelOSStable + "=linux", "--yes"}, flags...)...)
}

// giveUpSooner cuts the plugin's default of 30 minutes, which only ends a failing scenario earlier.
const giveUpSooner = "--timeout=8m"

// reboot runs the command to its end.
func (p pair) reboot(whileOff func(cluster)) (took time.Duration) {
	began, rollout := time.Now(), p.beginReboot(giveUpSooner)
	p.playFirmware(rollout.hasEnded, whileOff)
	rollout.require(p[0].t, 0)
	return time.Since(began)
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

func TestARollingReboot(t *testing.T) {
	t.Parallel()
	long(t)
	p := newPair(t, "").withBudgets()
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

// script reboots the nodes as an operator would without the plugin. It goes on to the next when isBack holds too.
func (p pair) script(isBack func() bool) time.Duration {
	t, began := p[0].t, time.Now()
	quickly := func(done func() bool) {
		for giveUp := time.Now().Add(8 * time.Minute); !done(); time.Sleep(500 * time.Millisecond) {
			if time.Now().After(giveUp) {
				t.Fatal("the script has waited too long")
			}
		}
	}
	for _, c := range p {
		boot := c.node().Status.NodeInfo.BootID
		check(t, c.kubectl("drain", c.name, "--ignore-daemonsets").Run())
		c.Begin("systemctl reboot")
		quickly(c.Down)
		c.WaitOff()
		c.PowerOn()
		quickly(func() bool { return c.node().Status.NodeInfo.BootID != boot && plan.IsReady(c.node()) })
		check(t, c.kubectl("uncordon", c.name).Run())
		quickly(isBack)
	}
	return time.Since(began)
}

// BenchmarkRollingReboot reboots the same two nodes with a script, and with the plugin. It leaves out the minute for which that watches the first.
func BenchmarkRollingReboot(b *testing.B) {
	p := newPair(b, "").withBudgets()
	theirs := p.script(func() bool { return p[0].readyHere("postgres") })
	p.spread()
	ours := p.reboot(func(cluster) {}) - time.Minute
	b.Logf("the script: %s; the plugin: %s", theirs, ours)
	b.ReportMetric(float64(ours)/float64(theirs), "plugin/script")
}

func busybox(name string, graceSeconds int64, args ...string) *corev1.Pod {
	p := pod(name, graceSeconds)
	p = mounting(p, corev1.Volume{Name: "busybox", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/bin/busybox"}}})
	p.Spec.Containers[0].Command, p.Spec.Containers[0].Args = append([]string{"/busybox"}, args...), nil
	return p
}

// TestARolloutThatWouldStallElsewhere has a budget that can never be met, a DaemonSet that every stop kills, and a slow load balancer.
// It ends with a shutdown of both nodes, one of which serves storage to the other.
func TestARolloutThatWouldStallElsewhere(t *testing.T) {
	t.Parallel()
	long(t)
	const balancerNeeds = 30 * time.Second
	p := newPair(t, fmt.Sprintf("loadBalancerWait: %s\n", balancerNeeds))
	c, other := p[0], p[1]
	c.createDeployment(pod("single", 30))
	c.createService("single")
	c.createDaemonSet(busybox("sleeper", 3, "sleep", "100000"))
	c.createDaemonSet(pod("ingress", 30))
	c.Eventually("the pods are ready", func() bool { return c.readyCount("single")+c.readyCount("sleeper")+c.readyCount("ingress") == 5 })
	check(t, c.kubectl("create", "poddisruptionbudget", "single", "--selector=app=single", "--min-available=1").Run())
	p.waitUntilFit()
	c.Eventually("the dry run knows of the signal", func() bool {
		out, _ := c.plugin("reboot", "node", "other", "--dry-run")
		return strings.Count(out, "ignores its stop signal in the container sleeper") == 2 && strings.Contains(out, "the replacement starts first")
	})

	booted, excluded, endWatch := c.bootTime(), make(chan time.Time, 1), c.watchEndpoints("single")
	go func() {
		for !c.excluded() && wait.For(t.Context(), 100*time.Millisecond) {
			continue
		}
		excluded <- time.Now()
	}()
	p.reboot(func(off cluster) {
		if off.name != c.name {
			return
		}
		// The two clocks are compared to about a second.
		if had := booted.Add(c.Record("ingress").At("signal")).Sub(<-excluded); had < balancerNeeds-2*time.Second {
			t.Errorf("the load balancer had %s, want %s", had, balancerNeeds)
		}
	})
	if fewest, _ := endWatch(); fewest < 1 || len(c.pods("single")) != 1 {
		t.Errorf("single had %d ready pods at worst, and has %d pods now; want one of each", fewest, len(c.pods("single")))
	}

	c.create(c.selecting(pod("nfs-server", 30)), other.selecting(pod("client", 60, "-need=40s")))
	c.waitUntilReady("nfs-server")
	other.waitUntilReady("client")
	p.waitUntilFit()
	serverBoot, clientBoot := c.bootTime(), other.bootTime()
	c.show(0, "poweroff", "--all", "--yes")
	c.WaitOff()
	other.WaitOff()
	server, client := c.Record("nfs-server"), other.Record("client")
	if early := clientBoot.Add(client.At("done")).Sub(serverBoot.Add(server.At("signal"))); !client.Has("done") || early > time.Second {
		t.Errorf("the server was signalled %s before its client was done: %v, %v", early, server, client)
	}
}

func TestAPodThatCrashesAfterTheBootStopsTheRollout(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.allowRemoteControl()
	c.createDaemonSet(busybox("agent", 30, "sh", "-c", "[ -e /records/patched ] || exec /workload -name agent; /busybox sleep 20; exit 1"))
	c.waitUntilReady("agent")
	c.Run("touch " + node.RecordDir + "/patched; sync")

	rollout := c.beginPlugin("reboot", "node", "--yes")
	c.WaitOff()
	c.PowerOn()
	<-rollout.ended
	t.Log(rollout.out)
	name := "default/" + c.pods("agent")[0].Name
	if rollout.status != 1 || !strings.Contains(rollout.out, name+" was ready before the node went down, and now crashes") {
		t.Errorf("got the status %d, want the rollout to stop and name %s", rollout.status, name)
	}
	requireContains(t, c.show(1, "nodes", "--check"), name+" has crashed")
	requireContains(t, c.show(1, "wait", "node"), name+" was ready before")
}
