//go:build e2e

package drain

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	webhooksv1 "k8s.io/api/admissionregistration/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/integration/controlplane"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/drain/volume"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

var (
	atPowerOff = kind.Shutdown(kind.Basis{Trigger: report.AtShutdown, Departure: plan.Unplanned}, report.PowerOff, 0, false)
	atReboot   = kind.Shutdown(kind.Basis{Trigger: report.AtShutdown}, report.Reboot, 0, false)
	byHand     = kind.Planned(kind.Basis{Trigger: report.ByHand, Departure: plan.Planned}, kind.Terms{Timeout: 5 * second})
)

func quickPod(name string) fakeContainer {
	return fakeContainer{name: name, grace: 30, need: 2 * second, hook: execHook("1ms")}
}

func slowBy(latency time.Duration) func(*http.Request) int {
	return func(*http.Request) int {
		time.Sleep(latency)
		return 0
	}
}

func (n *realNode) failingFor(d time.Duration, status int) func(*http.Request) int {
	return func(*http.Request) int {
		if n.after(d)() {
			return 0
		}
		return status
	}
}

// TestWithARealControlPlane checks the drain's rules against a real API server and its controllers, on the host's clock.
func TestWithARealControlPlane(t *testing.T) {
	api := controlplane.Start(t, controlplane.Programs(t))
	api.LetNodesListNodes()
	// This runs by itself, as the load of the others would widen the gap between the two power-offs.
	t.Run("nodes that go down together move nothing", func(t *testing.T) { nodesGoDown(1500*time.Millisecond, 0)(t, newRealNode(t, api)) })
	standBy(t, api)
	for name, rule := range map[string]func(*testing.T, *realNode){
		"pods that share a claim stay together":                 podsThatShareAClaimStayTogether,
		"a pod stays if no peer is in its volume's zone":        aPodStaysInItsZone,
		"a budget that cannot be met holds up only its own pod": aBudgetHoldsUpOnlyItsPod,
		"a pod that is pulling its image stays pending":         aPullingPodStaysPending,
		"a pod fails with its reason":                           aPodFailsWithItsReason,
		"a planned drain fails at one budget":                   aPlannedDrainFails("The disruption budget guard needs 1 healthy pods", func(n *realNode) { n.createBudget("guard") }),
		"at two budgets": aPlannedDrainFails("more than one PodDisruptionBudget", func(n *realNode) {
			n.createBudget("a")
			n.createBudget("b")
		}),
		"at a webhook that refuses": aPlannedDrainFails("migration has begun", func(n *realNode) {
			n.createWebhook(admissionv1.AdmissionResponse{Result: &metav1.Status{Code: http.StatusTooManyRequests, Message: "the migration has begun"}})
		}),
		"at a webhook that makes the eviction a dry run": aPlannedDrainFails("kept the pod", func(n *realNode) {
			n.createWebhook(admissionv1.AdmissionResponse{
				Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: []byte(`[{"op": "add", "path": "/deleteOptions/dryRun", "value": ["All"]}]`),
			})
		}),
		"the last of two to go down keeps its pod": nodesGoDown(10*second, 1),
		"a Job that was cut off tries again":       aJobThatWasCutOffTriesAgain,
		"a volume moves":                           aVolumeMoves(func(*realNode) func(*http.Request) int { return nil }),
		"with 1.1 s for each request":              aVolumeMoves(func(*realNode) func(*http.Request) int { return slowBy(1100 * time.Millisecond) }),
		"with the API server away": aVolumeMoves(func(n *realNode) func(*http.Request) int {
			return n.failingFor(5*second, http.StatusServiceUnavailable)
		}),
		"with the API server throttling":                aVolumeMoves(func(n *realNode) func(*http.Request) int { return n.failingFor(5*second, http.StatusTooManyRequests) }),
		"an iSCSI volume is freed":                      anInTreeVolumeIsFreed(corev1.PersistentVolumeSource{ISCSI: &corev1.ISCSIPersistentVolumeSource{TargetPortal: "192.0.2.1", IQN: "iqn.2001-04.com.example:disk", Lun: 3}}),
		"and a Fibre Channel one":                       anInTreeVolumeIsFreed(corev1.PersistentVolumeSource{FC: &corev1.FCVolumeSource{TargetWWNs: []string{"500a0981891b8dc5", "500a0981991b8dc5"}, Lun: new(int32(2))}}),
		"and one with a WWID":                           anInTreeVolumeIsFreed(corev1.PersistentVolumeSource{FC: &corev1.FCVolumeSource{WWIDs: []string{"3600508b400105e210000900000490000"}}}),
		"a slow API server takes no time from 110 pods": aSlowAPIServerKillsNoPod,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rule(t, newRealNode(t, api))
		})
	}
}

func aBudgetHoldsUpOnlyItsPod(t *testing.T, n *realNode) {
	n.runReplicas(quickPod("web"), 1)
	n.runBare(quickPod("bare"), corev1.RestartPolicyAlways)
	n.createBudget("guard")
	var evictions atomic.Int32
	r := n.drain(atPowerOff, func(r *http.Request) int {
		if strings.HasSuffix(r.URL.Path, "/eviction") && evictions.Add(1) == 3 {
			return http.StatusServiceUnavailable
		}
		return 0
	})
	requireClean(t, r)
	n.requireOrder(t, "signal bare", "sandbox bare", "hook web", "signal web")
	if e := n.reported(r, "web").Eviction; !e.Deleted || time.Duration(*e.Accepted-e.Began) < 20*second || len(n.eventsFor("EvictionOverridden")) != 1 {
		t.Errorf("want web deleted after 20s, with an event; got %q and %v", e, n.eventsFor("EvictionOverridden"))
	}
	if web, bare := n.pods("web"), n.pods("bare")[0]; len(web) != 1 || web[0].Spec.NodeName != "" || bare.Status.Phase != corev1.PodRunning {
		t.Errorf("want only web's replacement, and bare still Running; got %d pods of web, and bare %s", len(web), bare.Status.Phase)
	}
}

func aPullingPodStaysPending(t *testing.T, n *realNode) {
	template := templateOf(fakeContainer{name: "job"})
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	must(n.api.BatchV1().Jobs(n.name).Create(t.Context(), &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "job"}, Spec: batchv1.JobSpec{Template: template}}, create))(t)
	n.bind("job", 1)
	n.runBare(quickPod("bare"), corev1.RestartPolicyAlways)
	requireClean(t, n.drain(atReboot, nil))
	if job := n.pods("job"); len(job) != 1 || job[0].Status.Phase != corev1.PodPending || job[0].DeletionTimestamp != nil {
		t.Errorf("want the one pod, still Pending; got %+v", job)
	}
	for _, condition := range n.pods("job")[0].Status.Conditions {
		if condition.Reason == corev1.PodReasonTerminationByKubelet {
			t.Errorf("the pod has a condition that would excuse a later failure: %+v", condition)
		}
	}
}

func aPodFailsWithItsReason(t *testing.T, n *realNode) {
	n.runBare(fakeContainer{name: "once", grace: 60, code: 143}, corev1.RestartPolicyNever)
	n.runBare(fakeContainer{name: "slow", grace: 60, need: 10 * second}, corev1.RestartPolicyNever)
	changes := must(n.api.CoreV1().Pods(n.name).Watch(t.Context(), metav1.ListOptions{LabelSelector: "app=once", TimeoutSeconds: new(int64(120))}))(t)
	defer changes.Stop()
	drained := make(chan *report.Report)
	go func() { drained <- n.drain(atReboot, nil) }()
	defer func() { requireClean(t, <-drained) }()
	for change := range changes.ResultChan() {
		status := change.Object.(*corev1.Pod).Status
		if status.Phase != corev1.PodFailed {
			continue
		}
		end := status.ContainerStatuses[0].State.Terminated
		if status.Reason != "Terminated" || !strings.Contains(status.Message, "imminent node shutdown") || end == nil || end.ExitCode != 143 {
			t.Errorf("want the reason, the message and the exit code with the first Failed; got %+v", status)
		}
		if phase := n.pods("slow")[0].Status.Phase; phase != corev1.PodRunning {
			t.Errorf("the pod waited for the slow one, which is %s", phase)
		}
		return
	}
	t.Error("the pod never failed")
}

func aPlannedDrainFails(want string, guard func(*realNode)) func(*testing.T, *realNode) {
	return func(t *testing.T, n *realNode) {
		n.runReplicas(quickPod("web"), 1)
		guard(n)
		r := n.drain(byHand, nil, func(d *Drain) { d.Kubelet = noKubelet{startsPods: true} })
		n.requireNo(t, "hook", "signal")
		if err := r.Err(); r.Outcome != report.TimedOut || !strings.Contains(err.Error(), want) {
			t.Errorf("want TimedOut and %q; got %s: %v", want, r.Outcome, err)
		}
		if web, node := n.pods("web"), n.node(); len(web) != 1 || web[0].DeletionTimestamp != nil || node.Spec.Unschedulable || node.Annotations[nodeapi.DrainAnnotation] != "" {
			t.Errorf("want the pod and the Node as they were; got %+v and %+v", web, node)
		}
	}
}

// createWebhook has a server on the host's loopback answer every eviction in the node's namespace.
func (n *realNode) createWebhook(response admissionv1.AdmissionResponse) {
	var asked atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(r.Body).Decode(&review) == nil {
			review.Response = new(response)
			review.Response.UID = review.Request.UID
			asked.Store(true)
			_ = json.NewEncoder(w).Encode(review)
		}
	}))
	n.t.Cleanup(server.Close)
	must(n.api.AdmissionregistrationV1().MutatingWebhookConfigurations().Create(n.t.Context(), &webhooksv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: n.name},
		Webhooks: []webhooksv1.MutatingWebhook{{
			Name: "evictions.test.gracebridge.io", SideEffects: new(webhooksv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
			ClientConfig:      webhooksv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: n.name}},
			Rules: []webhooksv1.RuleWithOperations{{
				Operations: []webhooksv1.OperationType{webhooksv1.Create},
				Rule:       webhooksv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods/eviction"}},
			}},
		}},
	}, create))(n.t)
	n.eventually("the webhook is in force", func() bool {
		_ = n.client.MayEvict(n.t.Context(), n.refs["web"])
		return asked.Load()
	})
}

func (n *realNode) requireDetached() {
	n.t.Helper()
	if inUse := n.node().Status.VolumesInUse; len(inUse) > 0 {
		n.t.Fatalf("still in use after the drain: %v", inUse)
	}
	n.eventually("the control plane has detached the volume", func() bool { return len(n.node().Status.VolumesAttached) == 0 })
}

func aVolumeMoves(fault func(*realNode) func(*http.Request) int) func(*testing.T, *realNode) {
	return func(t *testing.T, n *realNode) {
		n.runReplicas(quickPod("db"), 1, n.createVolume(n.csiVolume()))
		n.runBare(fakeContainer{name: "bare", grace: 1800, need: 2 * second}, corev1.RestartPolicyAlways)
		n.attach()
		n.publish(n.name, "db")
		r := n.drain(atPowerOff, fault(n))
		requireClean(t, r)
		n.requireDetached()
		if e := n.reported(r, "db").Eviction; e.Accepted == nil || e.Deleted || !n.reported(r, "db").HandedOver {
			t.Errorf("want db evicted and handed over; got %q", e)
		}
	}
}

// inTreeVolume is a node on which one pod has one iSCSI or Fibre Channel volume, whose name in volumesInUse is not on the disk.
type inTreeVolume struct{ *realNode }

func (n inTreeVolume) List() ([]volume.Volume, error) {
	all, err := n.fakeNode.List()
	for i := range all {
		all[i].PodUID, all[i].Name, all[i].ID = n.refs["db"].UID, n.name, "iscsi 8:32"
	}
	return all, err
}

func anInTreeVolumeIsFreed(source corev1.PersistentVolumeSource) func(*testing.T, *realNode) {
	return func(t *testing.T, n *realNode) {
		n.runReplicas(quickPod("db"), 1, n.createVolume(source))
		n.attach()
		n.mounts["/db"] = "db"
		requireClean(t, n.drain(atPowerOff, nil, func(d *Drain) { d.Volumes = inTreeVolume{n} }))
		n.requireOrder(t, "sandbox db", "unmount /db")
		n.requireDetached()
	}
}

func aSlowAPIServerKillsNoPod(t *testing.T, n *realNode) {
	n.runReplicas(fakeContainer{name: "web", grace: 30, need: 22 * second}, 110)
	r := n.drain(kind.Immediate(kind.Basis{Trigger: report.ByNotice}), slowBy(1400*time.Millisecond), n.powerCut(0, 30*second))
	requireClean(t, r)
	if r.Count(report.Finished) != 110 {
		t.Errorf("got %s, want 110 finished", r.Summary())
	}
	for _, pod := range r.Pods {
		if pod.Eviction == nil || pod.Eviction.Accepted == nil {
			t.Fatalf("%s was not evicted", pod)
		}
	}
}

// standBy adds a Node that stays ready, so that pods may move however many of the others have gone down.
func standBy(t *testing.T, api *controlplane.ControlPlane) {
	peer := newRealNode(t, api)
	peer.eventually("the Node has no taint", func() bool { return len(peer.node().Spec.Taints) == 0 })
	go func() {
		for wait.For(t.Context(), 5*second) {
			// The next heartbeat makes up for one that fails.
			_ = peer.client.RenewLease(t.Context())
		}
	}()
}

func (n *realNode) csiVolume() corev1.PersistentVolumeSource {
	return corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: fakeDriver, VolumeHandle: n.name}}
}

func (n *realNode) requireStayed(r *report.Report, names ...string) {
	n.t.Helper()
	requireClean(n.t, r)
	for _, name := range names {
		if pods := n.pods(name); len(pods) != 1 || string(pods[0].UID) != n.refs[name].UID || pods[0].DeletionTimestamp != nil {
			n.t.Errorf("want %s to stay; got %v", name, n.reported(r, name).Eviction)
		}
	}
}

func podsThatShareAClaimStayTogether(_ *testing.T, n *realNode) {
	claim := n.createVolume(n.csiVolume())
	n.runReplicas(quickPod("free"), 1, claim)
	n.selector = map[string]string{corev1.LabelHostname: n.name}
	n.runReplicas(quickPod("pinned"), 1, claim)
	n.requireStayed(n.drain(atPowerOff, nil), "free", "pinned")
}

func aPodStaysInItsZone(_ *testing.T, n *realNode) {
	n.zone = "north"
	n.runReplicas(quickPod("db"), 1, n.createVolume(n.csiVolume()))
	n.requireStayed(n.drain(atPowerOff, nil), "db")
}
