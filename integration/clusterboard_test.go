//go:build e2e

package integration

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/integration/node"
)

// moment is what the API server had at one time, which is on the leaving node's clock.
type moment struct {
	at        time.Duration
	pods      []corev1.Pod
	endpoints []discoveryv1.Endpoint
}

// departure is one node's power-off, as the cluster and the node's pods saw it.
type departure struct {
	moments []moment
	records map[string]node.Record
	// asked and off are when the node was asked to leave, and when it was down.
	asked, off time.Duration
}

// first returns when a pod first met the condition, or a time after every other if none did.
func (d departure) first(name string, condition func(corev1.Pod) bool) time.Duration {
	for _, m := range d.moments {
		if slices.ContainsFunc(m.pods, func(p corev1.Pod) bool { return p.Spec.Containers[0].Name == name && condition(p) }) {
			return m.at
		}
	}
	return notSeen
}

const notSeen = 1000 * time.Hour

func (d departure) replaced(name string) time.Duration {
	return d.first(name, func(p corev1.Pod) bool { return p.Spec.NodeName != "node" })
}

func (d departure) dbReadyElsewhere() time.Duration {
	return d.first("db", func(p corev1.Pod) bool { return p.Spec.NodeName != "node" && holds(p, corev1.PodReady) })
}

// endpointWas reports whether the pod's endpoint on the leaving node met the condition at some moment in that time.
func (d departure) endpointWas(name string, from, to time.Duration, condition func(discoveryv1.EndpointConditions) bool) bool {
	return slices.ContainsFunc(d.moments, func(m moment) bool {
		return m.at > from && m.at < to && slices.ContainsFunc(m.endpoints, func(e discoveryv1.Endpoint) bool {
			return strings.HasPrefix(e.TargetRef.Name, name) && *e.NodeName == "node" && condition(e.Conditions)
		})
	})
}

func unready(c discoveryv1.EndpointConditions) bool { return !*c.Ready }

var clusterOutcomes = []struct {
	name  string
	holds func(departure) bool
}{
	{"web's replacement is created before web is signalled", func(d departure) bool {
		return d.replaced("web") < d.records["web"].At("signal")
	}},
	{"web's endpoint is terminating and still serving during its preStop", func(d departure) bool {
		return d.endpointWas("web", d.records["web"].At("hook")+10*time.Second, d.records["web"].At("hook-done"),
			func(c discoveryv1.EndpointConditions) bool { return *c.Terminating && *c.Serving })
	}},
	{"db's volume is unstaged, and db is ready elsewhere while trainer is still stopping", func(d departure) bool {
		return d.records["csi"].Has("unstaged") && d.dbReadyElsewhere() < d.records["trainer"].At("done")
	}},
	{"trainer finishes its checkpoint before it is replaced", func(d departure) bool {
		return d.records["trainer"].Has("done") && d.replaced("trainer") > d.records["trainer"].At("done") && d.replaced("trainer") < notSeen
	}},
	{"rolling gets its 90 s, and is replaced", func(d departure) bool {
		return d.records["rolling"].InOrder("signal", "done") && d.replaced("rolling") < notSeen
	}},
	{"no dead pod of a Deployment or StatefulSet is left", func(d departure) bool {
		return !slices.ContainsFunc(d.moments[len(d.moments)-1].pods, func(p corev1.Pod) bool {
			return p.Spec.NodeName == "node" && slices.Contains([]string{"web", "db", "rolling"}, p.Spec.Containers[0].Name)
		})
	}},
	{"ingress serves until the workloads have ended", func(d departure) bool {
		ended := max(d.records["web"].End(), d.records["db"].End(), d.records["rolling"].End(), d.records["trainer"].End())
		return d.records["ingress"].At("signal") > ended && !d.endpointWas("ingress", 0, ended, unready)
	}},
	{"ingress leaves its Service before it is signalled", func(d departure) bool {
		return d.endpointWas("ingress", 0, d.records["ingress"].At("signal"), unready)
	}},
	{"bare, which stays, is signalled while trainer is still stopping", func(d departure) bool {
		stays := slices.ContainsFunc(d.moments[len(d.moments)-1].pods, func(p corev1.Pod) bool { return p.Name == "bare" && p.Status.Phase == corev1.PodRunning })
		return stays && d.records["bare"].Has("signal") && d.records["bare"].At("signal") < d.records["trainer"].At("done")
	}},
}

// wayToLeave is a column of the scoreboard.
type wayToLeave struct {
	name string
	node *shared
	// prepare runs before the pods are made. drainFirst has kubectl drain the node before its power-off.
	prepare    func(cluster)
	drainFirst bool
	// score is how many outcomes hold.
	score int
}

var (
	byGracebridge = wayToLeave{name: "drain", node: idleNode, prepare: func(c cluster) { c.configure("") }, score: len(clusterOutcomes)}
	byKubectl     = wayToLeave{name: "kubectl", node: stockNode, prepare: func(cluster) {}, drainFirst: true, score: 6}
)

// createScoreboardPods puts them all on the leaving node, but for the DaemonSets' pods.
func createScoreboardPods(c, other cluster) {
	other.cordon(true)
	c.installStorage()
	c.createStatefulSet(withData(pod("db", 60, "-need=2s")))
	c.createDeployment(withHook(pod("web", 60), 25*time.Second))
	c.createStatefulSet(pod("rolling", 5, "-need=45s"))
	c.createDaemonSet(withPreStop(pod("ingress", 30), corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 5}}))
	// With these 20 s, a checkpoint of 120 s stands for one that is longer than the usual 300 s.
	trainer := pod("trainer", 180, "-need=120s", "-status=1")
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		trainer.Spec.Tolerations = append(trainer.Spec.Tolerations, corev1.Toleration{
			Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(20)),
		})
	}
	c.createJob(trainer, corev1.RestartPolicyNever)
	c.create(pod("bare", 30))
	c.createService("web")
	c.createService("ingress")
	c.waitForVolume("db")
	c.waitUntilReady("web", "rolling", "trainer", "ingress", "bare")
	other.waitUntilReady("csi", "ingress")
	other.cordon(false)
}

// leave powers one node of two off, and watches until db is ready on the other, or has had a further 90 s.
func leave(t testing.TB, way wayToLeave) departure {
	c, other := twoNodes(t, way.node)
	way.prepare(c)
	createScoreboardPods(c, other)

	d, booted := departure{records: map[string]node.Record{}}, c.bootTime()
	watch := func(until func() bool) {
		for giveUp := time.Now().Add(10 * time.Minute); !until(); time.Sleep(500 * time.Millisecond) {
			if time.Now().After(giveUp) {
				t.Fatal("the node has not left")
			}
			other.attach()
			pods := must(c.api.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{}))(t).Items
			endpoints := c.endpoints()
			d.moments = append(d.moments, moment{time.Since(booted), pods, endpoints})
		}
	}
	check(t, c.api.CoreV1().Pods("default").Delete(t.Context(), "rolling-0", metav1.DeleteOptions{GracePeriodSeconds: new(int64(90))}))
	waitForEvent(c.Node, "rolling", "signal")

	d.asked = time.Since(booted)
	if way.drainFirst {
		drained := make(chan error, 1)
		go func() { drained <- c.kubectl("drain", "node", "--ignore-daemonsets", "--force").Run() }()
		watch(func() bool { return len(drained) > 0 })
		check(t, <-drained)
	}
	c.Begin(powerOff)
	watch(c.Down)
	d.off = time.Since(booted)
	watch(func() bool {
		waited := time.Since(booted) - d.off
		return waited > 90*time.Second || waited > 5*time.Second && max(d.dbReadyElsewhere(), d.replaced("trainer")) < notSeen
	})
	c.WaitOff()
	for _, name := range []string{"web", "db", "rolling", "trainer", "ingress", "bare", "csi"} {
		d.records[name] = c.Record(name)
	}
	t.Logf("%s: db was ready elsewhere after %s, and the node was off after %s", way.name, d.dbReadyElsewhere()-d.asked, d.off-d.asked)
	return d
}

// requireScore returns the outcomes. The columns that score less show that the rows can fail.
func (d departure) requireScore(t testing.TB, want int) (held []bool) {
	var failed []string
	for _, outcome := range clusterOutcomes {
		held = append(held, outcome.holds(d))
		if !outcome.holds(d) {
			failed = append(failed, outcome.name)
		}
	}
	if score := len(held) - len(failed); score != want {
		t.Errorf("%d outcomes hold, want %d; these do not: %q\n%v", score, want, failed, d.records)
	}
	return held
}

func (c cluster) kubectl(args ...string) *exec.Cmd {
	return exec.CommandContext(c.t.Context(), filepath.Join(artifacts.ControlPlane(), "kubectl"),
		append([]string{"--kubeconfig", c.api.Kubeconfig, "--cache-dir", c.t.TempDir()}, args...)...)
}

// TestClusterScoreboard prints the table that make demo-cluster shows.
func TestClusterScoreboard(t *testing.T) {
	t.Parallel()
	long(t)
	byKubelet := wayToLeave{name: "kubelet", node: stockNode, score: 2, prepare: func(c cluster) {
		turnOnKubeletShutdown(c.Node, `shutdownGracePeriod: 240s\nshutdownGracePeriodCriticalPods: 60s\n`)
	}}
	var board scoreboard
	for _, outcome := range clusterOutcomes {
		board.rows = append(board.rows, outcome.name)
	}
	defer board.print()
	for _, way := range []wayToLeave{byGracebridge, byKubectl, byKubelet} {
		t.Run(way.name, func(t *testing.T) {
			board.add(way.name, leave(t, way).requireScore(t, way.score))
		})
	}
}
