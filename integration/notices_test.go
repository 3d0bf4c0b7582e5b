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

	"gracebridge/integration/node"
	"gracebridge/integration/node/wire"
	"gracebridge/internal/config"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/report"
	"gracebridge/internal/testkit/fakecloud"
)

const checkpointFile = node.RecordDir + "/checkpoint"

// trainerPod writes a checkpoint to the node's own disk, and does not flush it.
func trainerPod(graceSeconds int64, args ...string) *corev1.Pod {
	return pod("trainer", graceSeconds, append(args, "-write=/records/checkpoint")...)
}

// readingDeadline has the pod record its deadline, as the downward API shows it.
func readingDeadline(p *corev1.Pod) *corev1.Pod {
	p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "shutdown", VolumeSource: corev1.VolumeSource{
		DownwardAPI: &corev1.DownwardAPIVolumeSource{Items: []corev1.DownwardAPIVolumeFile{
			{Path: "deadline", FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['" + kube.DeadlineAnnotation + "']"}},
		}},
	}})
	main := &p.Spec.Containers[0]
	main.Args, main.VolumeMounts = append(main.Args, "-watch=/shutdown/deadline"), append(main.VolumeMounts, corev1.VolumeMount{Name: "shutdown", MountPath: "/shutdown"})
	return p
}

func requireWhole(t *testing.T, checkpoint string) {
	t.Helper()
	if got := strings.Count(checkpoint, "c"); got != 1<<20 {
		t.Errorf("the checkpoint has %d of its bytes", got)
	}
}

// removeIdlePod is for a scenario in which DaemonSet pods have time to spare. That pod asks for minutes after them.
func (c cluster) removeIdlePod() {
	// Kubelet was restarted to join the cluster. If the manifest goes before kubelet has taken the pod up again, the pod is killed as an orphan.
	c.waitUntilReady("idle")
	c.Run("rm " + manifestPath(idlePods()[0]))
	waitForEvent(c.Node, "idle", "done")
}

func (c cluster) waitForPromise(seconds string) {
	c.Eventually("the Node's label is "+seconds, func() bool { return c.node().Labels[nodeapi.GraceLabel] == seconds })
}

// bootSpotNode boots a node that has Amazon's mock, set up as a spot instance.
// Its clock counts instructions, so how much work fits before a deadline does not depend on the host.
func bootSpotNode(t testing.TB) *node.Node {
	s := idleNode.setup
	s.files = node.Files{
		"/usr/local/bin/ec2-metadata-mock": node.CopyOf(must(artifacts.AmazonsMock())(t)),
		"/root/spot.json":                  node.Text(`{"metadata": {"values": {"instance-life-cycle": "spot"}}}`),
	}
	return s.onCountedClock().boot(t)
}

func runAmazonsMock(n *node.Node, notice, deadline time.Time) {
	n.Run(fmt.Sprintf("systemctl stop amazon || true; systemd-run --collect --unit amazon -p StandardOutput=null "+
		"ec2-metadata-mock spot --hostname 127.0.0.1 --imdsv2 --config-file /root/spot.json --mock-trigger-time %s --time %s",
		notice.Format(time.RFC3339), deadline.Format(time.RFC3339)))
}

func TestASpotInterruptionEndsInAPowerCut(t *testing.T) {
	t.Parallel()
	long(t)
	c, other := besideAStockNode(t, bootSpotNode)
	runAmazonsMock(c.Node, time.Now().Add(time.Hour), time.Now().Add(time.Hour))
	c.configure("notices: aws\nnoticeEndpoint: http://127.0.0.1:1338")
	other.cordon(true)
	c.installStorage()
	c.createStatefulSet(withData(pod("db", 60, "-need=2s")))
	c.createDeployment(withHook(pod("web", 60), 10*time.Second))
	c.createJob(readingDeadline(trainerPod(600, "-need=45s", "-status=1")), corev1.RestartPolicyNever)
	c.createDaemonSet(pod("ingress", 5))
	c.waitForVolume("db")
	c.waitUntilReady("web", "trainer", "ingress")
	other.waitUntilReady("csi")
	other.cordon(false)
	c.waitForPromise("40")
	requireContains(t, c.Run("gracebridge plan"), "AWS can preempt this machine, and may cut the power 2m after", "(cut short)")

	booted := c.Now().Add(-c.uptime())
	cut := c.Now().Add(140 * time.Second).UTC()
	runAmazonsMock(c.Node, cut.Add(-2*time.Minute), cut)
	var d departure
	// The control plane changes the sign-off to Unknown once the heartbeats have stopped, which can be before the cut.
	signedOff := false
	for ; c.Now().Before(cut); time.Sleep(250 * time.Millisecond) {
		pods := must(c.api.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{}))(t).Items
		d.moments = append(d.moments, moment{at: c.Now().Sub(booted), pods: pods})
		signedOff = signedOff || c.readiness().Status == corev1.ConditionFalse
	}
	c.CutPower()

	requireWhole(t, c.ReadFile(checkpointFile))
	trainer, web, ingress := c.Record("trainer"), c.Record("web"), c.Record("ingress")
	if !trainer.InOrder("read", "signal", "done") || !web.InOrder("hook", "signal", "done") || d.replaced("web") > web.At("signal") ||
		!ingress.InOrder("signal", "done") || ingress.At("signal") < trainer.At("done") {
		t.Errorf("web was replaced at %s\n%v\n%v\n%v", d.replaced("web"), web, trainer, ingress)
	}
	if inUse := c.node().Status.VolumesInUse; len(inUse) > 0 || !c.Record("csi").InOrder("unstaged", "signal") || !signedOff {
		t.Errorf("%v, %v, %+v", inUse, c.Record("csi"), c.readiness())
	}
	r := lastReport(t, c.Node)
	t.Log(r.Summary(), r.Notes)
	if r.Err() != nil || r.Trigger != report.ByNotice || r.Shutdown != "" || r.Reason != "AWS spot interruption" {
		t.Errorf("%+v", r)
	}
	other.waitForVolume("db")
}

// The node's clock counts instructions, so how much work fits into the 30 s does not depend on the host.
func TestAThirtySecondNoticeLosesNoData(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.onCountedClock().boot(t))
	listenTo(c.Node, config.Azure, "")
	c.installStorage()
	c.createStatefulSet(withData(pod("db", 120, "-stubborn")))
	c.createJob(trainerPod(600, "-need=5s"), corev1.RestartPolicyNever)
	c.createDaemonSet(pod("ingress", 60, "-stubborn"))
	c.waitForVolume("db")
	c.waitUntilReady("trainer", "ingress")
	c.waitForPromise("8")
	disk := c.Run("sync; losetup --noheadings --output BACK-FILE")

	cut := c.Now().Add(30 * time.Second)
	setReply(c.Node, fakecloud.AzureEvents, fakecloud.AzureEvent("Preempt", cut))
	for c.Now().Before(cut) {
		time.Sleep(100 * time.Millisecond)
	}
	c.CutPower()

	requireWhole(t, c.ReadFile(checkpointFile))
	for _, name := range []string{"idle", "db", "trainer", "ingress", "csi"} {
		if !c.Record(name).InOrder("signal") {
			t.Errorf("%s: %v", name, c.Record(name))
		}
	}
	r := lastReport(t, c.Node)
	t.Log(r.Summary(), r.Notes)
	if r.Outcome != report.Completed {
		t.Errorf("the power was cut before the drain had ended: %+v", r)
	}
	c.PowerOn()
	requireWhole(t, c.Run("modprobe loop; mount -o loop "+disk+" /mnt; cat /mnt/checkpoint"))
	c.waitUntilSchedulable()
}

// Google presses the power button at the moment of its notice.
func TestAPreemptionThatComesWithThePowerButton(t *testing.T) {
	t.Parallel()
	long(t)
	n := idleNode.bootAlone(t)
	listenTo(n, config.Google, "")
	addPods(t, n, withHook(pod("hooked", 300), time.Second), trainerPod(600, "-stubborn"))
	// On an emulated CPU, kubelet is busy with a new pod for a while.
	time.Sleep(20 * time.Second)
	n.Run("sync")
	cut := time.Now().Add(30 * time.Second)
	setReply(n, fakecloud.GooglePreempted, "TRUE")
	n.PressPowerButton()
	time.Sleep(time.Until(cut))
	n.CutPower()

	requireWhole(t, n.ReadFile(checkpointFile))
	r := lastReport(t, n)
	t.Log(r.Trigger, r.Summary(), r.Notes)
	if !n.Record("hooked").InOrder("hook", "hook-done", "signal", "done") ||
		r.Reason != "Google Cloud preemption" || reported(t, r, "trainer").Outcome != report.Killed {
		t.Errorf("%v\n%+v", n.Record("hooked"), r)
	}
}

func TestANoticeThatWaitsAndIsWithdrawn(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.removeIdlePod()
	listenTo(c.Node, config.Azure, "")
	c.addPeer()
	c.createDeployment(pod("web", 20))
	c.create(readingDeadline(pod("bare", 20)))
	c.createDaemonSet(pod("ingress", 10))
	c.waitUntilReady("web", "bare", "ingress")
	announce := func(in time.Duration) {
		setReply(c.Node, fakecloud.AzureEvents, fakecloud.AzureEvent("Redeploy", time.Now().Add(in)))
	}
	warned := func(name string) map[string]string { return c.pods(name)[0].Annotations }

	announce(72 * time.Hour)
	waitForEvent(c.Node, "bare", "read")
	begins, deadline := must(time.Parse(time.RFC3339, warned("bare")[kube.BeginsAnnotation]))(t), warned("bare")[kube.DeadlineAnnotation]
	if lead := 72*time.Hour - time.Until(begins); lead < 3*time.Minute || lead > 6*time.Minute || deadline != begins.Add(20*time.Second).Format(time.RFC3339) ||
		!c.Record("bare").Has("read "+deadline) || c.node().Spec.Unschedulable {
		t.Errorf("%v: %v", warned("bare"), c.Record("bare"))
	}
	c.Eventually("every pod has the reason", func() bool {
		return warned("web")[kube.ReasonAnnotation] == "Azure Redeploy event" && warned("ingress")[kube.ReasonAnnotation] != ""
	})
	requireContains(t, c.Run("gracebridge doctor"), "notice-received")

	announce(270 * time.Second)
	c.WaitForJournal("keep running until they have to stop")
	c.Run("systemctl restart gracebridge")
	setReply(c.Node, fakecloud.AzureEvents, fakecloud.Idle()[fakecloud.AzureEvents])
	c.waitUntilSchedulable()
	waitForRestart(c.Node, "web", "bare")
	c.Eventually("no pod has a warning", func() bool {
		return !slices.ContainsFunc([]string{"web", "bare", "ingress"}, func(name string) bool { return warned(name)[kube.ReasonAnnotation] != "" })
	})
	if r := lastReport(t, c.Node); c.Record("ingress").Has("signal") || r.Outcome != report.Aborted || strings.Count(c.Journal(), "Started gracebridge-drain-now") != 1 {
		t.Errorf("%s: %v", r.Summary(), c.Record("ingress"))
	}

	posted := func() string { return c.Try("cat " + wire.CloudDir + "/" + fakecloud.Posted).Stdout }
	if posted() != "" {
		t.Error("an event was approved unasked")
	}
	listenTo(c.Node, config.Azure, "approveAzureEvents: true")
	announce(15 * time.Minute)
	c.Eventually("the event is approved", func() bool { return strings.Contains(posted(), "event-1") })
	if r := lastReport(t, c.Node); r.Err() != nil || !c.Record("ingress").Has("done") {
		t.Errorf("at the approval: %s", r.Summary())
	}
}

func TestAShutdownJoinsTheDrainOfAUPS(t *testing.T) {
	t.Parallel()
	long(t)
	n := idleNode.boot(t)
	addPods(t, n, pod("slow", 600, "-stubborn"))
	const reason = `On battery: 50% of $HOME, "now"`
	n.Shutdown("gracebridge drain --yes --wait=false --deadline 60s --reason '" + reason + "'; /sbin/shutdown -h +0")
	r := lastReport(t, n)
	if r.Trigger != report.ByHand || r.Shutdown != report.PowerOff || r.Reason != reason || r.Err() != nil ||
		!n.Record("slow").InOrder("signal") || time.Duration(r.Budget) > time.Minute || reported(t, r, "slow").Outcome != report.Killed {
		t.Errorf("%+v", r)
	}
}

func TestADeadlineWhereOneUnitIsKubeletAndRuntime(t *testing.T) {
	t.Parallel()
	long(t)
	n := bootOneUnit(t, setup{pods: []*corev1.Pod{pod("slow", 60, "-need=5s")}})
	n.Run(unpacked + " install")
	out := n.Try("gracebridge drain --yes --deadline 90s 2>&1").Stdout
	requireContains(t, out, "slow: Finished", "Completed")
	n.Run("systemctl is-active distribution")
}
