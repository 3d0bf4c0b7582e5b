//go:build e2e

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/integration/controlplane"
	"gracebridge/integration/node/wire"
	"gracebridge/internal/config"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// plugin runs the plugin through kubectl, and returns what it printed.
func (c cluster) plugin(args ...string) (out string, status int) {
	command := c.pluginCommand(args...)
	text, _ := command.CombinedOutput()
	return string(text), command.ProcessState.ExitCode()
}

func (c cluster) pluginCommand(args ...string) *exec.Cmd {
	command := c.kubectl()
	// kubectl finds a plugin only by its first arguments.
	command.Args = slices.Concat(command.Args[:1], []string{"gracebridge"}, args, command.Args[1:])
	command.Env = append(os.Environ(), "PATH="+artifacts.Bin+":"+os.Getenv("PATH"))
	return command
}

// ask is plugin for a command that must succeed.
func (c cluster) ask(args ...string) string {
	c.t.Helper()
	out, status := c.plugin(args...)
	if status != 0 {
		c.t.Fatalf("%s: exit status %d\n%s", args, status, out)
	}
	return out
}

func (c cluster) seen() nodeapi.Node {
	return decode[struct{ Nodes []nodeapi.Node }](c.t, c.ask("nodes", c.name, "-o", "json")).Nodes[0]
}

func (c cluster) waitForReason(reason string) {
	c.t.Helper()
	c.Eventually("the condition's reason is "+reason, func() bool { return c.seen().Reason == reason })
}

// TestAFleetSeenFromKubectl logs the plan that the README shows.
func TestAFleetSeenFromKubectl(t *testing.T) {
	t.Parallel()
	long(t)
	c, other := twoNodes(t, idleNode)
	c.removeIdlePod()
	c.configure("shutdownGracePeriod: 10m\nnotify: {url: 'http://" + wire.CloudAddress + "/hunter2'}")
	setReply(c.Node, "hunter2", "")
	other.cordon(true)
	c.installStorage()
	c.createStatefulSet(withData(pod("db", 60, "-need=8s")))
	c.createDeployment(withHook(pod("web", 30), 10*time.Second))
	c.createJob(pod("trainer", 600, "-need=40s", "-status=1"), corev1.RestartPolicyNever)
	c.createDaemonSet(pod("logs", 10, "-stubborn"))
	c.waitForVolume("db")
	c.waitUntilReady("web", "trainer", "logs")
	other.cordon(false)
	c.Eventually("the other Node has no taint", func() bool { return len(other.node().Spec.Taints) == 0 })
	show := func(args ...string) string {
		out := c.ask(args...)
		t.Logf("$ kubectl gracebridge %s\n%s", strings.Join(args, " "), out)
		return out
	}

	// Which nodes are protected, and how long would each take?
	c.Eventually("the idle pod has gone", func() bool {
		return !slices.ContainsFunc(c.pods("idle"), func(p corev1.Pod) bool { return p.Spec.NodeName == c.name })
	})
	local := decode[plan.Plan](t, c.Run("gracebridge plan -o json"))
	// The daemon looks at changes of pods once a minute, and an earlier plan can have the same totals.
	c.Eventually(fmt.Sprintf("the plugin shows the node's own plan, %+v", local), func() bool {
		seen := c.seen()
		return seen.Protected && seen.Plan != nil && seen.Plan.Longest == local.Longest && seen.Plan.PodsCutShort == 1 &&
			reflect.DeepEqual(decode[plan.Plan](t, c.ask("plan", "node", "-o", "json")), local)
	})
	requireContains(t, show("nodes"), "yes", "no: not-installed")
	requireContains(t, show("plan", "node"), "(cut short)")
	requireContains(t, show("pods", "-n", "default"), "(cut short)", "moves", "stays: DaemonSet", "no: not-installed")
	if out, status := c.plugin("nodes", "--check"); status != 1 || !strings.Contains(out, "1 of 2 nodes, such as other") {
		t.Errorf("with a stock node, --check exits %d:\n%s", status, out)
	}
	c.ask("nodes", "--check", "-l", corev1.LabelHostname+"=node")

	// Why is a node not protected?
	c.Run("systemctl stop gracebridge-drain")
	c.waitForReason("drain-inactive")
	c.Run("systemctl start gracebridge-drain")
	c.waitForReason(nodeapi.ProtectedReason)

	// What happened on a node that never came back?
	c.Begin(powerOff)
	c.Eventually("the cluster hears of the pod that is cut short", func() bool { return len(c.events("GracePeriodCutShort")) == 1 })
	if c.Down() || c.seen().LastDrain == nil {
		t.Error("the drain did not show while it was running")
	}
	c.WaitOff()
	requireContains(t, show("report", "node"), "Completed after", "Killed (137)", "its grace period of 10s ran out", "(volume data)")
	requireContains(t, show("nodes"), "NotReady,SchedulingDisabled", "1 killed")
	described := string(must(c.kubectl("describe", "node", "node").Output())(t))
	requireContains(t, described, "DrainStarted", "DrainEnded", string(nodeapi.Condition))
	requireContains(t, string(must(c.kubectl("get", "events", "-A", "--field-selector", "source=gracebridge").Output())(t)), "DrainEnded", "KilledAtShutdown")
	if killed := c.events("KilledAtShutdown"); len(killed) != 1 || !strings.HasPrefix(killed[0].InvolvedObject.Name, "logs") {
		t.Errorf("%+v", killed)
	}
	// The report would have a note if the post to notify.url had failed.
	if r := lastReport(t, c.Node); len(r.Notes) > 0 || strings.Contains(c.Journal(), "hunter2") {
		t.Errorf("%q", r.Notes)
	}
}

// TestAnIdleNodeHardlyWrites counts the daemon's writes through a rollout, and through a heartbeat after it.
func TestAnIdleNodeHardlyWrites(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.configure("")
	c.createDeployment(pod("web", 30))
	c.waitUntilReady("web")
	c.Eventually("the plan has web", func() bool {
		summary, _ := nodeapi.SummaryOf(c.node())
		return c.seen().Protected && summary.Inputs != nil && summary.Inputs.Asked["workloads"] > 0
	})
	first := c.seen().Heartbeat
	for range 4 {
		check(t, c.kubectl("rollout", "restart", "deployment", "web").Run())
		check(t, c.kubectl("rollout", "status", "deployment", "web").Run())
	}
	c.Idle()
	// Each write of the daemon renews the heartbeat.
	for giveUp := first.Add(nodeapi.StaleAfter); c.seen().Heartbeat.Equal(first) && time.Now().Before(giveUp); {
		time.Sleep(3 * time.Second)
	}
	if gap := c.seen().Heartbeat.Sub(first); gap < nodeapi.Heartbeat || !c.seen().Protected {
		t.Errorf("the next write came after %s: %+v", gap, c.seen())
	}
	c.Run("systemctl stop gracebridge")
	c.waitForReason(nodeapi.StoppedReason)
}

// BenchmarkListNodes lists 5,000 Nodes from a real API server. Each has both annotations, and the images that kubelet reports.
func BenchmarkListNodes(b *testing.B) {
	const count, rounds = 5000, 3
	c := cluster{api: controlplane.StartAPIServer(b, artifacts.ControlPlane()), t: b}
	settings := config.Default()
	planner := must(plan.NewPlanner(settings))(b)
	drained := &report.Report{FormatVersion: report.FormatVersion, Outcome: report.Completed}
	for i := range 110 {
		drained.Pods = append(drained.Pods, &report.Pod{Name: fmt.Sprint("pod-", i), Stopped: true, Containers: []*report.Container{{Outcome: report.Finished}}})
	}
	model := corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{nodeapi.GraceLabel: "1130"}, Annotations: map[string]string{
		nodeapi.PlanAnnotation:   nodeapi.Summarise("v1", settings, nil, plan.Limits{}, planner.Plan(nil, nil, time.Hour, plan.Limits{})).Encode(),
		nodeapi.ResultAnnotation: nodeapi.ResultFor(drained).Encode(),
	}}}
	for i := range 20 {
		model.Status.Images = append(model.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprintf("image@sha256:%064d", i)}, SizeBytes: 1 << 28})
	}
	var creating errgroup.Group
	creating.SetLimit(16)
	for i := range count {
		creating.Go(func() error {
			n := model.DeepCopy()
			n.Name, n.Status.Conditions = fmt.Sprint("node-", i), []corev1.NodeCondition{{Type: nodeapi.Condition, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()}}
			_, err := c.api.CoreV1().Nodes().Create(b.Context(), n, create)
			return err
		})
	}
	check(b, creating.Wait())

	var theirs, table, asJSON []time.Duration
	timed := func(samples *[]time.Duration, run func() string) {
		start := time.Now()
		out := run()
		*samples = append(*samples, time.Since(start))
		if strings.Count(out, "node-") < count {
			b.Fatalf("not every node was listed: %.500s", out)
		}
	}
	for range rounds {
		timed(&theirs, func() string { return string(must(c.kubectl("get", "nodes", "-o", "json").Output())(b)) })
		timed(&table, func() string { return c.ask("nodes") })
		timed(&asJSON, func() string { return c.ask("nodes", "-o", "json") })
	}
	b.Logf("kubectl get nodes -o json: %v; the plugin's table: %v; its JSON: %v", theirs, table, asJSON)
	b.ReportMetric(float64(median(table))/float64(median(theirs)), "table/kubectl")
	b.ReportMetric(float64(median(asJSON))/float64(median(theirs)), "json/kubectl")
}
