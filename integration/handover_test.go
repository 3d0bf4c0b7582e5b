//go:build e2e

package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/report"
)

func TestAPowerOffAsTheClusterSeesIt(t *testing.T) {
	t.Parallel()
	c := joinCluster(t, idleNode.boot(t))
	c.addPeer()
	c.configure("")
	c.createDeployment(withHook(pod("web", 60), 20*time.Second))
	c.createService("web")
	for name, status := range map[string]string{"exits-zero": "-status=0", "exits-one": "-status=1"} {
		c.createJob(pod(name, 60, status), corev1.RestartPolicyNever, batchv1.PodFailurePolicyRule{
			Action:          batchv1.PodFailurePolicyActionIgnore,
			OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget}},
		})
	}
	c.create(pod("bare", 60))
	c.createDaemonSet(pod("agent", 60))
	c.waitUntilReady("web", "exits-zero", "exits-one", "bare", "agent")
	c.Eventually("the Service has an endpoint", c.serving)
	requireContains(t, c.Run("gracebridge plan"), "moves\n", "ends: restartPolicy Never", "stays: no controller", "stays: DaemonSet", "stays: static pod")

	c.Begin(powerOff)
	c.Eventually("web has a replacement, and is terminating and still serving", func() bool {
		e := c.endpoints()
		return len(c.pods("web")) == 2 && len(e) == 1 && *e[0].Conditions.Terminating && *e[0].Conditions.Serving
	})
	if n := c.node(); !n.Spec.Unschedulable || n.Labels[corev1.LabelNodeExcludeBalancers] != "true" || !strings.Contains(n.Annotations[nodeapi.DrainAnnotation], "poweroff") || c.readiness().Status != corev1.ConditionTrue {
		t.Errorf("during the hand-over: %+v", n)
	}
	c.WaitOff()
	c.Idle()

	if ready := c.readiness(); ready.Status != corev1.ConditionFalse || ready.Reason != "KubeletNotReady" || ready.Message != "node is shutting down" {
		t.Errorf("%+v", ready)
	}
	requireContains(t, c.node().Annotations[nodeapi.ResultAnnotation], "Completed", "6 of 6 pods stopped")
	if web := c.pods("web"); len(web) != 1 || web[0].Spec.NodeName != "" || !c.Record("web").InOrder("hook", "hook-done", "signal", "done") {
		t.Errorf("web: %v, and %d pods", c.Record("web"), len(web))
	}
	for _, name := range []string{"exits-zero", "exits-one"} {
		c.Eventually("the Job "+name+" has a new pod", func() bool { return len(c.pods(name)) == 2 })
		if job := must(c.api.BatchV1().Jobs("default").Get(t.Context(), name, get))(t); job.Status.Failed != 0 {
			t.Errorf("the failure of %s was not excused: %+v", name, job.Status)
		}
	}
	for name, want := range map[string]corev1.PodPhase{
		"exits-zero": corev1.PodFailed, "exits-one": corev1.PodFailed,
		"bare": corev1.PodRunning, "agent": corev1.PodRunning, "idle": corev1.PodRunning,
	} {
		if p := c.pods(name)[0]; p.Status.Phase != want || holds(p, corev1.PodReady) {
			t.Errorf("%s: %+v, want %s and not ready", name, p.Status, want)
		}
	}
}

func TestARebootAsTheClusterSeesIt(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.configure("")
	once, late := pod("once", 60, "-status=7", "-message=saved"), pod("late", 60, "-status=7", "-message=saved")
	once.Spec.RestartPolicy, late.Spec.RestartPolicy, late.Spec.PriorityClassName = corev1.RestartPolicyNever, corev1.RestartPolicyNever, "system-cluster-critical"
	debugged, sidecar := pod("debugged", 70, "-need=2s"), container("sidecar")
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	debugged.Spec.InitContainers = []corev1.Container{sidecar}
	hooked := withPreStop(pod("hooked", 30, "-listen=10.99.0.1:8081"), corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/stop", Port: intstr.FromInt32(8081)}})
	c.create(once, late, debugged, hooked, withHook(pod("rolling", 5, "-need=45s"), time.Second))
	c.waitUntilReady("once", "late", "debugged", "hooked", "rolling")
	debugged = &c.pods("debugged")[0]
	debugged.Spec.EphemeralContainers = []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon(container("debugger", "-need=1h"))}}
	must(c.api.CoreV1().Pods("default").UpdateEphemeralContainers(t.Context(), "debugged", debugged, metav1.UpdateOptions{}))(t)
	waitForEvent(c.Node, "debugger", "start")
	check(t, c.api.CoreV1().Pods("default").Delete(t.Context(), "rolling", metav1.DeleteOptions{GracePeriodSeconds: new(int64(90))}))
	waitForEvent(c.Node, "rolling", "signal")

	// The debugger keeps the drain going for 70 s without kubelet, and the control plane waits 50 s for a heartbeat.
	c.Begin("systemctl reboot")
	c.Eventually("the node is down", func() bool {
		if c.readiness().Status == corev1.ConditionUnknown {
			t.Fatal("the node looks crashed")
		}
		return c.Down()
	})
	c.WaitOff()

	requireTerminated := func() {
		t.Helper()
		for _, name := range []string{"once", "late"} {
			status := c.pods(name)[0].Status
			if end := status.ContainerStatuses[0].State.Terminated; status.Phase != corev1.PodFailed || status.Reason != "Terminated" || end == nil || end.ExitCode != 7 || end.Message != "saved" {
				t.Errorf("%s: %+v", name, status)
			}
		}
	}
	requireTerminated()
	// The drain cannot know that kubelet has run the hook.
	if r := c.Record("rolling"); len(r.All("hook")) != 2 || !r.InOrder("signal", "done") || len(c.pods("rolling")) > 0 {
		t.Errorf("the pod that was terminating: %v", r)
	}
	if waited := c.Record("sidecar").At("signal") - c.Record("debugged").At("done"); waited < 0 || waited > 30*time.Second {
		t.Errorf("the sidecar was signalled %s after the regular container had ended", waited)
	}
	if r := c.Record("hooked"); !r.InOrder("received GET /stop", "signal") {
		t.Errorf("the host-network pod's hook: %v", r)
	}
	c.comeBack("hooked", "debugged")
	requireTerminated()
}

func TestWhatMovesAndWhatStays(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.addPeer()
	c.configure("")
	// A ConfigMap stands for an operator's resource. Like one, it does nothing about a finished pod.
	owner := must(c.api.CoreV1().ConfigMaps("default").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "operator"}}, create))(t)
	c.create(ownedBy(owner, pod("operated", 30)))
	pinned := pod("pinned", 30)
	pinned.Spec.NodeName = "node"
	c.createDeployment(pinned)
	c.createDeployment(databasePod("wrapped", 60, "/bin/sh", "-c", "/workload -name wrapped; exit"))
	c.installStorage()
	c.createJob(withData(pod("retrying", 60, "-need=15s", "-status=1")), corev1.RestartPolicyOnFailure)
	c.waitForVolume("retrying")
	c.waitUntilReady("operated", "pinned", "wrapped")
	requireContains(t, c.Run("gracebridge plan"), "stays: ConfigMap is not in handOverKinds", "stays: its template names this node", "moves once stopped")
	before := slices.Concat(c.pods("operated"), c.pods("pinned"))

	booted := c.bootTime()
	c.Begin(powerOff)
	c.Eventually("the Job has a new pod", func() bool {
		return slices.ContainsFunc(c.pods("retrying"), func(p corev1.Pod) bool { return p.Spec.NodeName == "" })
	})
	replaced := time.Since(booted)
	c.WaitOff()
	r := lastReport(t, c.Node)
	if job := c.Record("retrying"); !job.InOrder("signal", "done") || job.At("done") > replaced || len(c.node().Status.VolumesInUse) > 0 {
		t.Errorf("the Job's pod was replaced at %s: %v; still in use: %v", replaced, job, c.node().Status.VolumesInUse)
	}
	if wrapped := reported(t, r, "wrapped"); !c.Record("wrapped").InOrder("signal", "done") || wrapped.PassedDown == nil {
		t.Errorf("the process behind a shell: %v; %+v", c.Record("wrapped"), wrapped)
	}

	c.comeBack("operated", "pinned", "wrapped")
	for _, p := range before {
		if after := c.pods(p.Spec.Containers[0].Name); len(after) != 1 || after[0].UID != p.UID {
			t.Errorf("%s did not start again in place: %+v", p.Name, after)
		}
	}
	requireContains(t, c.Run("gracebridge report"), "(eviction)", "evicted at", "(volume data)", "free at")
}

func TestTheInhibitorHandsOverAtAPowerOff(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.addPeer()
	c.WriteFiles(patientLogind)
	c.Run("systemctl restart systemd-logind")
	c.configure("inhibit: true")
	waitForInhibitor(c.Node, "gracebridge")
	c.createDeployment(pod("web", 30))
	c.waitUntilReady("web")
	c.Shutdown(powerOff)
	if r := lastReport(t, c.Node); r.Trigger != "inhibitor" || reportedPod(t, r, "web").Eviction == nil || !reportedPod(t, r, "web").HandedOver {
		t.Errorf("%s: %+v", r.Trigger, reportedPod(t, r, "web"))
	}
}

func TestNothingMovesBesideTheOnlyAPIServer(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	//nolint:staticcheck // This is the object that a node may read.
	must(c.api.CoreV1().Endpoints("default").Create(t.Context(), &corev1.Endpoints{
		ObjectMeta: metav1.ObjectMeta{Name: "kubernetes"},
		Subsets:    []corev1.EndpointSubset{{Addresses: []corev1.EndpointAddress{{IP: "10.99.0.1"}}, Ports: []corev1.EndpointPort{{Port: 6443}}}},
	}, create))(t)
	c.addPeer()
	c.configure("")
	c.createDeployment(pod("web", 30))
	c.waitUntilReady("web")
	requireContains(t, c.Run("gracebridge install; gracebridge plan"), "stays: the only API server is on this node")
	c.Run("gracebridge drain --yes --deadline 10m --hand-over")
	if web := c.pods("web"); len(web) != 1 || web[0].Spec.NodeName != "node" || web[0].Status.Phase != corev1.PodRunning || !c.node().Spec.Unschedulable {
		t.Errorf("%+v", web)
	}
	c.Run("gracebridge uninstall")
	if n := c.node(); n.Spec.Unschedulable || c.excluded() || n.Annotations[nodeapi.DrainAnnotation]+n.Annotations[nodeapi.ResultAnnotation] != "" {
		t.Errorf("after uninstall: %+v", n)
	}
}

func TestAPlannedDrainNeverOverridesABudget(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.addPeer()
	c.configure("")
	c.createDeployment(withHook(pod("web", 30), time.Second))
	c.createDeployment(databasePod("wrapped", 60, "/bin/sh", "-c", "/workload -name wrapped; exit"))
	c.waitUntilReady("web", "wrapped")
	c.createBudget("web", 0)

	requireRefusal(t, c.Node, "gracebridge drain --yes --hand-over --timeout 30s", "TimedOut", "The disruption budget web needs 1 healthy pods")
	if web := c.pods("web"); len(web) != 1 || web[0].DeletionTimestamp != nil || c.Record("web").Has("hook") || c.Record("idle").Has("signal") {
		t.Errorf("want web and idle untouched; got %v, %v and %+v", c.Record("web"), c.Record("idle"), web)
	}
	if wrapped := reported(t, lastReport(t, c.Node), "wrapped"); !wrapped.ByKubelet || wrapped.Outcome != report.Finished || wrapped.PassedDown == nil {
		t.Errorf("want kubelet to end the pod behind a shell, with its signal passed down; got %+v", wrapped)
	}
	if n := c.node(); n.Spec.Unschedulable || c.excluded() {
		t.Errorf("the Node is still cordoned: %+v", n.Spec)
	}
	requireProperties(t, c.Node, "kubelet", "ActiveState=active")

	// A shutdown does not wait for a drain that could wait for ever.
	c.waitUntilReady("wrapped")
	c.Run("gracebridge drain --yes --hand-over --wait=false")
	c.Eventually("the drain waits for the budget", func() bool { return strings.Count(c.Journal(), "waiting, as its eviction was refused") == 2 })
	c.Shutdown(powerOff)
	if e := reportedPod(t, lastReport(t, c.Node), "web").Eviction; !c.Record("web").InOrder("hook", "signal", "done") || e == nil || !e.Deleted {
		t.Errorf("want web deleted and ended at the shutdown; got %v and %v", e, c.Record("web"))
	}
}
