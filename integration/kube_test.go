//go:build e2e

package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
)

func TestPodsStopInThePlannedOrder(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	for name, value := range map[string]int32{"batch": -10, "web": 1000, "database": 100_000} {
		must(c.api.SchedulingV1().PriorityClasses().Create(t.Context(), &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Value: value}, create))(t)
	}
	c.configure(`phases:
- name: batch
- {name: web, match: [{minPriority: 0}]}
- {name: database, match: [{minPriority: 100000}]}
- {name: daemons, match: [{daemonSet: true}]}
- {name: critical, match: [{minPriority: 2000000000}]}
`)
	classed := func(name, class string) *corev1.Pod {
		p := pod(name, 60, "-need=1s")
		p.Spec.PriorityClassName = class
		return p
	}
	web := classed("web", "web")
	web.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "PASSWORD", Value: "hunter2"}}
	for _, name := range []string{"first-sidecar", "second-sidecar"} {
		sidecar := container(name, "-need=1s")
		sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		web.Spec.InitContainers = append(web.Spec.InitContainers, sidecar)
	}
	c.create(classed("batch", "batch"), web, classed("database", "database"))
	c.createDaemonSet(classed("agent", ""))
	addPods(t, c.Node, classed("static", "system-node-critical"))
	c.waitUntilReady("batch", "web", "database", "agent")

	order := []string{"batch", "web", "second-sidecar", "first-sidecar", "database", "agent", "static"}
	requireOrder := func() {
		t.Helper()
		for i := 1; i < len(order); i++ {
			if before, after := c.Record(order[i-1]), c.Record(order[i]); !before.Has("done") || after.At("signal") < before.At("done") {
				t.Errorf("%s did not outlive %s: %v, %v", order[i], order[i-1], after, before)
			}
		}
	}
	var planned []string
	for _, phase := range decode[plan.Plan](t, c.Run("gracebridge plan -o json")).Phases {
		for _, p := range phase.Pods {
			if name, _, _ := strings.Cut(p.Name, "-"); name != "idle" && !p.Guessed {
				planned = append(planned, name)
			}
		}
	}
	if want := []string{"batch", "web", "database", "agent", "static"}; !slices.Equal(planned, want) {
		t.Errorf("planned %v, want %v", planned, want)
	}
	if facts := c.ReadFile("/var/lib/gracebridge/pod-facts.json"); strings.Contains(facts, "hunter2") || !strings.Contains(facts, "first-sidecar") {
		t.Errorf("the facts on disk: %s", facts)
	}

	c.Shutdown("systemctl reboot")
	requireOrder()
	if notes := lastReport(t, c.Node).Notes; len(notes) > 0 {
		t.Error(notes)
	}

	c.PowerOn()
	waitForRestart(c.Node, order...)
	c.waitUntilReady("batch", "web", "database", "agent")
	c.Forward("")
	c.Shutdown(powerOff)
	requireOrder()
	if notes := lastReport(t, c.Node).Notes; len(notes) == 0 || !strings.Contains(notes[0], "API server") {
		t.Errorf("with the API server gone: %q", notes)
	}
}

func TestThreeReboots(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.configure("")
	c.createDeployment(pod("web", 2, "-stubborn"))
	c.waitUntilReady("web")
	for reboot := 1; reboot <= 3; reboot++ {
		c.Shutdown("systemctl reboot")
		c.waitForNode(corev1.ConditionFalse)
		c.PowerOn()
		c.waitForNode(corev1.ConditionTrue)
		c.Eventually("the pod is ready again, in place", func() bool {
			web := c.pods("web")[0]
			return holds(web, corev1.PodReady) && web.Status.ContainerStatuses[0].RestartCount == int32(reboot)
		})
		c.Eventually("the pod is told that it was killed", func() bool { return len(c.events("KilledAtShutdown")) >= reboot })
	}
	c.Run("gracebridge drain --yes; gracebridge resume")
	c.waitForNode(corev1.ConditionTrue)
	c.waitUntilReady("web")

	c.Idle()
	c.Eventually("nothing is left on the pod", func() bool { return !holds(c.pods("web")[0], corev1.DisruptionTarget) })
	events, pods := c.events("KilledAtShutdown"), c.pods("web")
	if len(pods) != 1 || len(events) != 4 || events[0].InvolvedObject.UID != pods[0].UID || !strings.Contains(events[0].Message, "grace period of 2s ran out") {
		t.Errorf("%d pods, and events %+v", len(pods), events)
	}
}

func TestSchedulerSeesTheGracePeriod(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.configure("shutdownGracePeriod: 60s")
	c.Eventually("the node is labelled", func() bool { return c.node().Labels[nodeapi.GraceLabel] == "24" })

	picky := pod("picky", 300)
	picky.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: nodeapi.GraceLabel, Operator: corev1.NodeSelectorOpGt, Values: []string{"299"}},
		}}},
	}}}
	// Kubelet refuses a pod that reaches it before the new label does, and only a controller then makes another.
	c.createDeployment(picky)
	c.createDeployment(pod("greedy", 3000))
	c.Eventually("the scheduler refuses the picky pod", func() bool {
		return slices.ContainsFunc(c.pods("picky"), func(p corev1.Pod) bool {
			conditions := p.Status.Conditions
			return len(conditions) > 0 && strings.Contains(conditions[0].Message, "didn't match Pod's node affinity")
		})
	})
	warnings := func() (count int) {
		for _, event := range c.events("GracePeriodExceedsBudget") {
			if strings.HasPrefix(event.InvolvedObject.Name, "greedy") && event.Type == corev1.EventTypeWarning {
				count += int(event.Count)
			}
		}
		return count
	}
	c.Eventually("the greedy pod is warned", func() bool { return warnings() > 0 })

	c.configure("shutdownGracePeriod: 11m")
	c.waitUntilReady("picky", "greedy")
	if label := c.node().Labels[nodeapi.GraceLabel]; label != "320" || warnings() != 1 {
		t.Errorf("the label is %q, with %d warnings", label, warnings())
	}

	c.requireTheLabelToFollowTheNode("320")

	c.addPeer()
	c.Run("gracebridge drain --yes --hand-over")
	if greedy := c.pods("greedy"); len(greedy) != 1 || greedy[0].Spec.NodeName != "" {
		t.Errorf("the pod was not handed over: %+v", greedy)
	}
}

func (c cluster) requireTheLabelToFollowTheNode(usual string) {
	await := func(want string) {
		c.Eventually("the label is '"+want+"'", func() bool { return c.node().Labels[nodeapi.GraceLabel] == want })
	}
	changes := must(c.api.CoreV1().Nodes().Watch(c.t.Context(), metav1.ListOptions{}))(c.t)
	c.Run("systemctl restart gracebridge-drain; systemctl restart gracebridge")
	time.AfterFunc(20*time.Second, changes.Stop)
	for change := range changes.ResultChan() {
		if node, ok := change.Object.(*corev1.Node); ok && node.Labels[nodeapi.GraceLabel] != usual {
			c.t.Error("a restart changed the label:", node.Labels)
		}
	}

	c.Run("systemctl stop gracebridge-drain")
	await("")
	c.Run("systemctl start gracebridge-drain")
	await(usual)

	turnOnKubeletShutdown(c.Node, kopsShutdown)
	await("20")
	c.Eventually("a pod is told what kubelet allows", func() bool {
		return slices.ContainsFunc(c.events("GracePeriodExceedsBudget"), func(e corev1.Event) bool {
			return strings.HasPrefix(e.InvolvedObject.Name, "picky") && strings.Contains(e.Message, "the pod gets 20s. That is all that kubelet's")
		})
	})

	c.Run("systemctl disable --now gracebridge")
	await("")
	c.Run("systemctl enable --now gracebridge")
}
