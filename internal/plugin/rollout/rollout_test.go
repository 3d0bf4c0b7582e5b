package rollout

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

var now = time.Now()

// newNode is in the control plane if its name begins with cp.
func newNode(name string, edits ...func(*corev1.Node, *nodeapi.Availability)) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}}}
	node.Status.NodeInfo.BootID, node.Status.Conditions = "1", []corev1.NodeCondition{
		{Type: corev1.NodeReady, Status: corev1.ConditionTrue}, {Type: nodeapi.Condition, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.NewTime(now)},
	}
	if strings.HasPrefix(name, "cp") {
		node.Labels = map[string]string{controlPlaneLabels[0]: ""}
	}
	service := nodeapi.Availability{FormatVersion: 1, RemoteControl: true, BootID: "1", State: nodeapi.InService}
	for _, edit := range edits {
		edit(node, &service)
	}
	node.Annotations[nodeapi.AvailabilityAnnotation] = service.Encode()
	return node
}

var reboot = nodeapi.Request{FormatVersion: 1, ID: "r", Action: nodeapi.Reboot, BootID: "1", Expires: now.Add(time.Minute).UTC().Truncate(time.Second)}

func silent(n *corev1.Node, _ *nodeapi.Availability) {
	n.Status.Conditions[0].Status = corev1.ConditionUnknown
}
func cordoned(n *corev1.Node, _ *nodeapi.Availability) { n.Annotations[nodeapi.DrainAnnotation] = "{}" }
func requested(n *corev1.Node, _ *nodeapi.Availability) {
	n.Annotations[nodeapi.RequestAnnotation] = reboot.Encode()
}
func rebooted(n *corev1.Node, s *nodeapi.Availability) { n.Status.NodeInfo.BootID, s.BootID = "2", "2" }
func lacksDB(_ *corev1.Node, s *nodeapi.Availability) {
	s.Return = nodeapi.Return{Took: 1, Missing: []string{"a/db"}, MissingCount: 1}
}

func answered(status nodeapi.Status) func(*corev1.Node, *nodeapi.Availability) {
	return func(n *corev1.Node, s *nodeapi.Availability) {
		requested(n, s)
		s.Answer = nodeapi.Answer{ID: reboot.ID, Status: status, Why: "its reason"}
	}
}

func drainedFor(shutdown report.Shutdown) func(*corev1.Node, *nodeapi.Availability) {
	return func(n *corev1.Node, _ *nodeapi.Availability) {
		n.Annotations[nodeapi.ResultAnnotation] = nodeapi.ResultFor(&report.Report{FormatVersion: 1, Outcome: report.Completed, Shutdown: shutdown}).Encode()
	}
}

func TestANodeIsOffOnlyWithProof(t *testing.T) {
	for name, test := range map[string]struct {
		node          *corev1.Node
		accepted, off bool
	}{
		"it has reported its power-off":     {newNode("a", cordoned, silent, drainedFor(report.PowerOff)), false, true},
		"it fell silent after our drain":    {newNode("a", cordoned, silent, drainedFor("")), true, true},
		"it was drained by hand":            {newNode("a", cordoned, silent, drainedFor("")), false, false},
		"its kubelet has died":              {newNode("a", silent, drainedFor(report.PowerOff)), true, false},
		"it is on again, and not ready yet": {newNode("a", cordoned, silent, drainedFor(report.PowerOff), func(_ *corev1.Node, s *nodeapi.Availability) { s.State = nodeapi.Returning }), false, false},
		"it is rebooting":                   {newNode("a", cordoned, silent, drainedFor(report.Reboot)), false, false},
		"its result is of an earlier drain": {newNode("a", cordoned, drainedFor(report.PowerOff)), true, false},
	} {
		if got := hasPoweredOff(test.node, test.accepted); got != test.off {
			t.Errorf("%s: got %t, want %t", name, got, test.off)
		}
	}
}

func TestTheOrder(t *testing.T) {
	nodes, err := Task{Selector: labels.Everything(), Skip: []string{"c"}}.choose([]*corev1.Node{newNode("cp"), newNode("z", cordoned), newNode("d"), newNode("c"), newNode("b")}, now)
	var names []string
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	if got := fmt.Sprint(names, err); got != "[z b d cp] <nil>" {
		t.Errorf("got %s, want the drained node first and the control plane last", got)
	}
}

func TestWhoseTurnItIs(t *testing.T) {
	one, two := Task{MaxUnavailable: 1}, Task{MaxUnavailable: 2}
	whole, skipping := Task{Options: nodeapi.Options{Immediate: true}}, Task{MaxUnavailable: 1, Skip: []string{"b", "cp2"}}
	chosen := func(node *corev1.Node) candidate { return candidateOf(node, true, false, now) }
	other := func(node *corev1.Node) candidate { return candidateOf(node, false, false, now) }
	followed := func(node *corev1.Node) candidate { return candidateOf(node, true, true, now) }
	for name, test := range map[string]struct {
		task  Task
		next  *corev1.Node
		other candidate
		waits bool
	}{
		"all is well":                          {one, newNode("a"), chosen(newNode("b")), false},
		"one is under way":                     {one, newNode("a"), followed(newNode("b")), true},
		"and two may be":                       {two, newNode("a"), followed(newNode("b")), false},
		"one has died":                         {one, newNode("a"), chosen(newNode("b", silent)), true},
		"and is skipped":                       {skipping, newNode("a"), other(newNode("b", silent)), false},
		"and is not among the chosen":          {one, newNode("a"), other(newNode("b", silent)), false},
		"one lacks its database":               {one, newNode("a"), chosen(newNode("b", lacksDB)), true},
		"another rollout has left one":         {one, newNode("a"), other(newNode("b", requested)), true},
		"which has refused":                    {one, newNode("a"), other(newNode("b", answered(nodeapi.Refused))), false},
		"both are drained":                     {one, newNode("a", cordoned), chosen(newNode("b", cordoned)), false},
		"one is off, and the next lacks a pod": {one, newNode("a", lacksDB), chosen(newNode("b", silent)), true},
		"each lacks a pod":                     {one, newNode("a", lacksDB), chosen(newNode("b", lacksDB)), false},
		"another was powered off":              {one, newNode("a"), other(newNode("b", answered(nodeapi.Accepted), cordoned, silent, drainedFor(report.PowerOff))), false},
		"two of the control plane":             {two, newNode("cp1"), followed(newNode("cp2")), true},
		"and one is dead and skipped":          {skipping, newNode("cp1"), other(newNode("cp2", silent)), true},
		"all workers go off together":          {whole, newNode("a"), followed(newNode("b")), false},
		"the control plane waits for them":     {whole, newNode("cp1"), followed(newNode("b")), true},
		"and then it goes off together too":    {whole, newNode("cp1"), followed(newNode("cp2")), false},
	} {
		next := chosen(test.next)
		if got := test.task.waitsFor(next, []candidate{next, test.other}); (got != "") != test.waits {
			t.Errorf("%s: got %q, want it to wait: %t", name, got, test.waits)
		}
	}
}

func TestHowFarANodeHasGot(t *testing.T) {
	for want, node := range map[string]*corev1.Node{
		"requested its daemon's answer":             newNode("a", requested),
		"failed someone has replaced its request":   newNode("a"),
		"failed it refused the request: its reason": newNode("a", answered(nodeapi.Refused)),
		"failed its reason":                         newNode("a", answered(nodeapi.Failed)),
		"asking ":                                   newNode("a", answered(nodeapi.Accepted)),
		"goingDown ":                                newNode("a", answered(nodeapi.Accepted), silent),
		"returning a/db":                            newNode("a", rebooted, lacksDB),
		"returning the node, which is off":          newNode("a", rebooted, silent),
		"back ":                                     newNode("a", rebooted),
	} {
		if p := judge(reboot, node, now); fmt.Sprint(p.Step, " ", p.Detail) != want {
			t.Errorf("got %+v, want %q", p, want)
		}
	}
}

func TestAContinuedRolloutAsksNoNodeTwice(t *testing.T) {
	marked := func(m mark) func(*corev1.Node, *nodeapi.Availability) {
		return func(n *corev1.Node, _ *nodeapi.Availability) {
			n.Annotations[nodeapi.RebootsAnnotation] = *withMark(n, m)
		}
	}
	ours := marked(mark{Rollout: "ours", BootID: "1"})
	for name, test := range map[string]struct {
		node     *corev1.Node
		followed bool
		ended    Step
	}{
		"it was not asked":             {newNode("a"), false, ""},
		"it is draining":               {newNode("a", ours, answered(nodeapi.Accepted)), true, ""},
		"its drain has failed":         {newNode("a", ours, answered(nodeapi.Failed)), false, ""},
		"it has rebooted unseen":       {newNode("a", ours, rebooted), true, ""},
		"it was seen to be back":       {newNode("a", marked(mark{Rollout: "ours", BootID: "1", Back: true}), rebooted), false, Back},
		"another rollout came between": {newNode("a", ours, marked(mark{Rollout: "theirs", BootID: "2"}), rebooted), true, ""},
		"only another has rebooted it": {newNode("a", marked(mark{Rollout: "theirs", BootID: "1", Back: true}), rebooted), false, ""},
	} {
		request, ended := Task{Action: nodeapi.Reboot}.begun("ours", test.node, now)
		if (request != nil) != test.followed || ended != test.ended {
			t.Errorf("%s: got the request %+v and the step %q; want a request: %t, and %q", name, request, ended, test.followed, test.ended)
		}
	}
}

// surveyOf takes pods as NODE/KIND, all of one Service. A budget that allows a negative number does not exist.
func surveyOf(allowed int32, pods ...string) survey {
	s := survey{now: now, pods: map[string][]*corev1.Pod{}, endpoints: map[string]map[types.UID]bool{"a/web": {}}}
	for i, spec := range pods {
		node, kind, _ := strings.Cut(spec, "/")
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: fmt.Sprint("pod", i), UID: types.UID(fmt.Sprint(i))}}
		pod.Spec.NodeName = node
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		if kind != "bare" {
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Controller: new(true)}}
		}
		if kind == "data" {
			pod.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/srv"}}}}
			pod.Spec.Containers = []corev1.Container{{VolumeMounts: []corev1.VolumeMount{{Name: "v"}}}}
		}
		if node == "leaving" {
			s.leaving = []*corev1.Node{newNode(node)}
		}
		s.pods[node], s.endpoints["a/web"][pod.UID] = append(s.pods[node], pod), true
	}
	if allowed >= 0 {
		budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "guard"}}
		budget.Spec.Selector, budget.Status.DisruptionsAllowed = &metav1.LabelSelector{}, allowed
		s.budgets = append(s.budgets, budget)
	}
	return s
}

func TestWhatStandsInTheWay(t *testing.T) {
	plain := Task{Action: nodeapi.Reboot}
	inPlace, forced := Task{Action: nodeapi.Reboot, Options: nodeapi.Options{InPlace: true}}, Task{Action: nodeapi.Reboot, Options: nodeapi.Options{InPlace: true, Force: true}}
	a := newNode("a")
	alone := func(s survey) survey {
		s.nodes = []*corev1.Node{a, newNode("b", silent)}
		return s
	}
	// The node has published that its pods select it, as Rook's do.
	pinned := newNode("a", func(n *corev1.Node, _ *nodeapi.Availability) {
		inputs := &nodeapi.Inputs{Pinned: map[plan.Pin][]string{plan.SelectsNode: {"a/pod0", "a/pod1"}}}
		n.Annotations[nodeapi.PlanAnnotation] = nodeapi.Summary{FormatVersion: 1, Inputs: inputs}.Encode()
	})
	for name, test := range map[string]struct {
		task   Task
		node   *corev1.Node
		survey survey
		want   string
	}{
		"nothing":                            {plain, a, surveyOf(1, "a/web", "b/web"), "[]"},
		"a spent budget":                     {plain, a, surveyOf(0, "a/web", "b/web"), "[budget note]"},
		"the only replica":                   {plain, a, surveyOf(-1, "a/web"), "[last-replica outage]"},
		"both replicas":                      {plain, a, surveyOf(-1, "a/web", "a/web"), "[last-replica outage]"},
		"both, paced by a budget":            {plain, a, surveyOf(1, "a/web", "a/web"), "[]"},
		"both, stopped in place":             {inPlace, a, surveyOf(1, "a/web", "a/web", "b/web"), "[budget blocks]"},
		"both, evicted to wait for the node": {plain, pinned, surveyOf(1, "a/data", "a/data", "b/web"), "[]"},
		"both, on a node that is alone":      {plain, a, alone(surveyOf(1, "a/web", "a/web")), "[lone-node outage last-replica outage]"},
		"with --force":                       {forced, a, surveyOf(1, "a/web", "a/web", "b/web"), "[budget note]"},
		"the other is leaving":               {plain, a, surveyOf(-1, "a/web", "leaving/web"), "[last-replica outage]"},
		"two nodes in one budget":            {inPlace, a, surveyOf(1, "a/web", "leaving/web", "b/web"), "[budget blocks]"},
		"that has room for both":             {inPlace, a, surveyOf(2, "a/web", "leaving/web", "b/web"), "[]"},
		"local data":                         {plain, a, surveyOf(-1, "a/data", "b/web"), "[local-data note]"},
		"a pod that a drain leaves":          {Task{Action: nodeapi.Drain}, a, surveyOf(0, "a/bare"), "[]"},
		"a node that is off":                 {plain, newNode("a", silent), surveyOf(-1), "[state blocks]"},
		"a node that is unprotected":         {plain, newNode("a", func(n *corev1.Node, _ *nodeapi.Availability) { n.Status.Conditions[1].Status = "False" }), surveyOf(-1), "[unprotected blocks]"},
		"a node with no remoteControl":       {forced, newNode("a", func(_ *corev1.Node, s *nodeapi.Availability) { s.RemoteControl = false }), surveyOf(-1), "[remote-control blocks]"},
	} {
		var got []string
		for _, f := range test.task.inspect(test.node, test.survey) {
			got = append(got, f.Check+" "+string(f.Severity))
		}
		if fmt.Sprint(got) != test.want {
			t.Errorf("%s: got %v, want %s", name, got, test.want)
		}
	}
}

func TestARolloutThatWasGivenUpIsNotContinued(t *testing.T) {
	record := fmt.Sprintf(`{"id": "a", "active": %q}`, now.Format(time.RFC3339))
	if soon, late := parseUnfinished(record, now.Add(23*time.Hour)), parseUnfinished(record, now.Add(25*time.Hour)); soon.ID != "a" || late.ID != "" {
		t.Errorf("got %+v after 23 hours, and %+v after 25; want only the first", soon, late)
	}
}
