package rollout

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/plugin/workload"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

// addPods takes pods as NODE/KIND. All belong to the Deployment web and are behind its Service, unless their kind says otherwise.
func (v *view) addPods(specs ...string) *view {
	slice, replicas := endpointSlice{service: "a/web"}, int32(0)
	for i, spec := range specs {
		node, kind, _ := strings.Cut(spec, "/")
		object := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: fmt.Sprint("pod", i), UID: types.UID(fmt.Sprint(i))}}
		object.Labels, object.Spec.NodeName = map[string]string{"pod-template-hash": "1"}, node
		object.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web-1", Controller: new(true)}}
		object.Spec.Containers = []corev1.Container{{Name: kind, VolumeMounts: []corev1.VolumeMount{{Name: "v"}}}}
		object.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		if change := podKinds[kind]; change != nil {
			change(object)
		}
		row, _ := podOf(object)
		if v.pods.Put(row.key(), row); row.workload == "Deployment a/web" {
			replicas++
		}
		if row.workload == "Deployment a/web" && row.Ready && kind != "worker" {
			slice.ready = append(slice.ready, row.UID)
		}
	}
	quarter := new(intstr.FromString("25%"))
	strategy := appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxUnavailable: quarter, MaxSurge: quarter}}
	v.specs[workload.Deployment].Put("a/web", workload.SpecOfDeployment(&appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: &replicas, Strategy: strategy}}))
	v.slices.Put("a/web", slice)
	return v
}

func withVolume(source corev1.VolumeSource) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: source}} }
}

var podKinds = map[string]func(*corev1.Pod){
	"bare":    func(p *corev1.Pod) { p.OwnerReferences = nil },
	"data":    withVolume(corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/srv"}}),
	"claim":   withVolume(corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "disk"}}),
	"unready": func(p *corev1.Pod) { p.Status.Conditions = nil },
	"big": func(p *corev1.Pod) {
		p.Spec.Containers[0].Resources.Requests = corev1.ResourceList{"cpu": resource.MustParse("1500m")}
	},
	"job": func(p *corev1.Pod) {
		p.OwnerReferences[0].APIVersion, p.OwnerReferences[0].Kind, p.Spec.RestartPolicy = "batch/v1", "Job", corev1.RestartPolicyNever
	},
	"deaf": func(p *corev1.Pod) {
		p.Annotations = map[string]string{nodeapi.FaultsAnnotation: nodeapi.FaultsIn(plan.PlannedPod{IgnoresStopSignal: []string{"deaf"}}).Encode()}
	},
	"etcd": func(p *corev1.Pod) {
		p.OwnerReferences, p.Status.Conditions, p.Annotations = nil, nil, map[string]string{corev1.MirrorPodAnnotationKey: ""}
	},
}

func (v *view) addBudget(allowed int32) *view {
	object := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "guard"}}
	object.Spec.Selector, object.Status.DisruptionsAllowed = &metav1.LabelSelector{}, allowed
	row, _ := budgetOf(object)
	v.budgets.Put(row.Name, row)
	return v
}

// inspectFirst checks the node a or cp1, while the node "leaving" goes down.
func inspectFirst(task Task, v *view) *inspection {
	node, found := v.nodes.Get("a")
	if !found {
		node, _ = v.nodes.Get("cp1")
	}
	return task.inspect(node, newSurvey(v, v.nodes.All(), func(m *member) bool { return m.Name == "leaving" }))
}

func beside(edits ...edit) *view {
	return viewOf(newNode("a", edits...), newNode("b"), newNode("leaving"))
}

func TestWhatStandsInTheWay(t *testing.T) {
	plain, inPlace, forced := rebootAll(), rebootAll(), rebootAll()
	inPlace.InPlace, forced.InPlace, forced.Force = true, true, true
	// The node has published that its pods select it, as Rook's do.
	pinned := func(n *corev1.Node, _ *nodeapi.Availability) {
		inputs := &nodeapi.Inputs{Pinned: map[plan.Pin][]string{plan.SelectsNode: {"a/pod0", "a/pod1"}}}
		n.Annotations[nodeapi.PlanAnnotation] = nodeapi.Summary{FormatVersion: 1, Inputs: inputs}.Encode()
	}
	unprotected := func(since time.Duration) edit {
		return func(n *corev1.Node, _ *nodeapi.Availability) {
			n.Status.Conditions[1].Status, n.Status.Conditions[1].LastTransitionTime = "False", metav1.NewTime(now.Add(-since))
		}
	}
	for name, test := range map[string]struct {
		task Task
		view *view
		want string
	}{
		"nothing":                            {plain, beside().addPods("a/web", "b/web"), "[]"},
		"a spent budget":                     {plain, beside().addPods("a/web", "b/web").addBudget(0), "[budget note]"},
		"the only replica":                   {plain, beside().addPods("a/web"), "[]"},
		"the only replica, with a disk":      {plain, beside().addPods("a/claim"), "[last-replica outage]"},
		"both replicas":                      {plain, beside().addPods("a/web", "a/web"), "[]"},
		"both, which share a disk":           {plain, beside().addPods("a/claim", "a/claim"), "[last-replica outage]"},
		"both, in place, with no Service":    {inPlace, beside().addPods("a/worker", "a/worker"), "[workload outage]"},
		"two of three, in place":             {inPlace, beside().addPods("a/web", "a/web", "b/web"), "[workload outage]"},
		"both, stopped within a budget":      {inPlace, beside().addPods("a/web", "a/web", "b/web").addBudget(1), "[budget blocks]"},
		"both, evicted to wait for the node": {plain, beside(pinned).addPods("a/data", "a/data", "b/web").addBudget(1), "[]"},
		"both, on a node that is alone":      {plain, viewOf(newNode("a"), newNode("b", silent)).addPods("a/web", "a/web").addBudget(1), "[lone-node outage last-replica outage]"},
		"with --force":                       {forced, beside().addPods("a/web", "a/web", "b/web").addBudget(1), "[budget note]"},
		"the other stops with its node":      {inPlace, beside().addPods("a/web", "leaving/web"), "[last-replica outage]"},
		"another node's pod fits only here":  {plain, viewOf(newNode("a"), newNode("b", cordoned, func(n *corev1.Node, _ *nodeapi.Availability) { n.Spec.Unschedulable = true }), newNode("leaving")).addPods("leaving/web"), "[refuge waits]"},
		"the other is not ready":             {plain, beside().addPods("a/web", "b/unready"), "[workload note]"},
		"two nodes in one budget":            {inPlace, beside().addPods("a/web", "leaving/web", "b/web").addBudget(1), "[budget blocks]"},
		"that has room for both":             {inPlace, beside().addPods("a/web", "leaving/web", "b/web").addBudget(2), "[]"},
		"local data":                         {plain, beside().addPods("a/data", "b/web"), "[local-data note]"},
		"a pod that a drain leaves":          {Task{Action: nodeapi.Drain}, beside().addPods("a/bare").addBudget(0), "[]"},
		"the only peer is full":              {plain, beside().addPods("a/big", "b/big"), "[room note]"},
		"and has room for one of two":        {plain, beside().addPods("a/big", "a/big"), "[room note]"},
		"a running Job":                      {plain, beside().addPods("a/job"), "[job note]"},
		"a container that ignores SIGTERM":   {plain, beside().addPods("a/deaf"), "[signal-ignored note]"},
		"another etcd is not ready":          {plain, viewOf(newNode("cp1"), newNode("cp2")).addPods("cp2/etcd"), "[quorum waits]"},
		"its own etcd is not ready":          {plain, viewOf(newNode("cp1"), newNode("cp2")).addPods("cp1/etcd"), "[]"},
		"someone else's cordon":              {plain, beside(func(n *corev1.Node, _ *nodeapi.Availability) { n.Spec.Unschedulable = true }), "[cordon note]"},
		"a node that is off":                 {plain, beside(silent), "[state blocks]"},
		"a node that is unprotected":         {plain, beside(unprotected(time.Hour)), "[unprotected blocks]"},
		"as its runtime has just restarted":  {plain, beside(unprotected(5 * time.Second)), "[unprotected waits]"},
		"a node with no remoteControl":       {forced, beside(func(_ *corev1.Node, s *nodeapi.Availability) { s.RemoteControl = false }), "[remote-control blocks]"},
		"a node with an older daemon":        {forced, beside(func(_ *corev1.Node, s *nodeapi.Availability) { s.HoldPoints = nil }), "[version blocks]"},
	} {
		var got []string
		for _, f := range inspectFirst(test.task, test.view).findings {
			got = append(got, f.Check+" "+map[bool]string{false: string(f.Severity), true: "waits"}[f.passes])
		}
		if fmt.Sprint(got) != test.want {
			t.Errorf("%s: got %v, want %s", name, got, test.want)
		}
	}
}

func TestAServerThatAJobMayNeedIsLeftToTheNode(t *testing.T) {
	for pods, want := range map[[2]string]string{{"a/bare", "a/nfs-server"}: "the replacement starts first", {"a/job", "a/nfs-server"}: "down with the node"} {
		if got := inspectFirst(rebootAll(), beside().addPods(pods[:]...)).moves(); len(got) != 1 || got[0].How != want {
			t.Errorf("%v: got %v, want %q", pods, got, want)
		}
	}
}

func TestWhatANodeLacksAfterItsTurn(t *testing.T) {
	having := func(gpus, memory string) edit {
		return func(n *corev1.Node, _ *nodeapi.Availability) {
			n.Status.Allocatable["nvidia.com/gpu"], n.Status.Allocatable["memory"] = resource.MustParse(gpus), resource.MustParse(memory)
		}
	}
	before := inspectFirst(rebootAll(), beside(having("8", "100Gi")).addPods("a/web", "b/web")).baseline()
	for want, after := range map[string]*view{
		"":                            beside(having("8", "99Gi")).addPods("b/web", "b/web"),
		"of which it has 7 and had 8": beside(having("7", "100Gi")).addPods("b/web", "b/web"),
		"its memory":                  beside(having("8", "50Gi")).addPods("b/web", "b/web"),
		"which has 1 of 2 pods ready": beside(having("8", "100Gi")).addPods("b/web", "b/unready"),
	} {
		node, _ := after.nodes.Get("a")
		if got := before.lacks(node, after, 0); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	scaledDown := beside(having("8", "100Gi")).addPods("b/web")
	if node, _ := scaledDown.nodes.Get("a"); before.lacks(node, scaledDown, 0) != "" {
		t.Error("a workload that has been scaled down is waited for")
	}
}

func TestWhenACrashStopsARollout(t *testing.T) {
	healthy := nodeapi.Node{State: nodeapi.InService, Ready: true}
	at := func(seconds int) time.Time { return now.Add(time.Duration(seconds) * time.Second) }
	crashedAt := func(seconds int) nodeapi.Node {
		seen := healthy
		seen.Return = nodeapi.Return{Missing: []string{"a/agent"}, MissingCount: 1, Crashing: 1, LastCrash: nodeapi.Crash{Pod: "a/agent", At: at(seconds)}}
		return seen
	}
	type moment struct {
		seconds     int
		seen        nodeapi.Node
		lacks, want string
	}
	for name, moments := range map[string][]moment{
		"the canary stays healthy": {{0, healthy, "", "waits"}, {59, healthy, "", "waits"}, {60, healthy, "", "passes"}},
		"a pod crashes after 20 s": {{0, healthy, "", "waits"}, {20, crashedAt(20), "", "fails"}},
		"a pod crashes until its database is back": {
			{0, crashedAt(0), "db", "waits"}, {90, crashedAt(90), "db", "waits"}, {100, crashedAt(90), "", "waits"},
			{103, crashedAt(103), "", "waits"}, {200, healthy, "", "waits"}, {260, healthy, "", "passes"},
		},
	} {
		proof := trial{length: canaryTime}
		for _, m := range moments {
			waitingFor, err := proof.look(m.seen, m.lacks, at(m.seconds))
			if got := map[[2]bool]string{{false, false}: "passes", {true, false}: "waits", {false, true}: "fails"}[[2]bool{waitingFor != "", err != nil}]; got != m.want {
				t.Errorf("%s, at %d s: it %s, want %q", name, m.seconds, got, m.want)
			}
		}
	}
}

func TestTheEstimateGoesByTheLastDrains(t *testing.T) {
	took := func(drain time.Duration) edit {
		return func(n *corev1.Node, s *nodeapi.Availability) {
			r := &report.Report{FormatVersion: 1, Outcome: report.Completed, Took: term.Seconds(drain)}
			n.Annotations[nodeapi.ResultAnnotation], s.Return.Took = nodeapi.ResultFor(r).Encode(), term.Seconds(time.Minute)
		}
	}
	task := rebootAll()
	task.MaxUnavailable.Count = 2
	r, err := preview(task, viewOf(newNode("a", took(time.Minute)), newNode("b", took(2*time.Minute)), newNode("c", took(9*time.Hour)), newNode("cp")), "me")
	// The canary and its minute, two workers together, and the control plane.
	if want := 3*3*time.Minute + time.Minute; err != nil || time.Duration(r.result.Estimate) != want {
		t.Errorf("got %s, %v; want %s", r.result.Estimate, err, want)
	}
}
