package rollout

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/report"
	"gracebridge/internal/testkit/stores"
)

var now = time.Now()

// newNode is in the control plane if its name begins with cp.
func newNode(name string, edits ...func(*corev1.Node, *nodeapi.Availability)) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}}}
	node.Status.NodeInfo.BootID, node.Status.Conditions = "1", []corev1.NodeCondition{
		{Type: corev1.NodeReady, Status: corev1.ConditionTrue}, {Type: nodeapi.Condition, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.NewTime(now)},
	}
	if node.Labels = map[string]string{}; strings.HasPrefix(name, "cp") {
		node.Labels[controlPlaneLabels[0]] = ""
	}
	service := nodeapi.Availability{FormatVersion: 1, RemoteControl: true, BootID: "1", State: nodeapi.InService, HoldPoints: nodeapi.HoldPoints}
	node.Status.Allocatable = corev1.ResourceList{"pods": resource.MustParse("110"), "cpu": resource.MustParse("2")}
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
		if p := judge(reboot, memberOf(node, now), now); fmt.Sprint(p.Step, " ", p.Detail) != want {
			t.Errorf("got %+v, want %q", p, want)
		}
	}
}

type edit = func(*corev1.Node, *nodeapi.Availability)

func inZone(zone string) edit {
	return func(n *corev1.Node, _ *nodeapi.Availability) { n.Labels[corev1.LabelTopologyZone] = zone }
}

func marked(rollout string, began time.Time) edit {
	return func(n *corev1.Node, _ *nodeapi.Availability) {
		n.Annotations[nodeapi.RolloutAnnotation] = *mark{Origin: Origin{Rollout: rollout, Began: began}, BootID: "1"}.encode()
	}
}

func doneBy(rollout string) edit {
	return func(n *corev1.Node, s *nodeapi.Availability) {
		rebooted(n, s)
		n.Annotations[nodeapi.RebootsAnnotation] = *finished(n, mark{Origin: Origin{Rollout: rollout}})[nodeapi.RebootsAnnotation]
	}
}

func viewOf(nodes ...*corev1.Node) *view {
	v := newView(func() time.Time { return now })
	for _, node := range nodes {
		v.nodes.Put(node.Name, memberOf(node, now))
	}
	return v
}

func rebootAll() Task {
	return Task{Action: nodeapi.Reboot, Choice: Choice{Selector: labels.Everything()}}
}

func stepsOf(task Task, v *view) string {
	r, err := preview(task, v, "me")
	if err != nil {
		return err.Error()
	}
	var steps []string
	for _, p := range r.result.Nodes {
		steps = append(steps, p.Node+" "+string(p.Step))
	}
	return strings.Join(steps, ", ")
}

func TestTheOrder(t *testing.T) {
	task := rebootAll()
	task.Skip = []string{"c"}
	v := viewOf(newNode("cp"), newNode("z", cordoned), newNode("a", inZone("2")), newNode("b", inZone("1")), newNode("c"), newNode("d", inZone("1")))
	if got := strings.ReplaceAll(stepsOf(task, v), " waiting", ""); got != "z, b, d, a, cp, c skipped" {
		t.Errorf("got %s, want the drained node first, the zones one after the other, and the control plane last", got)
	}
}

func TestWhatIsLeftOfARollout(t *testing.T) {
	ours := marked("ours", now.AddDate(0, -1, 0))
	a, b := newNode("a", doneBy("ours")), newNode("b", ours)
	with := func(change func(*Task)) Task {
		task := rebootAll()
		change(&task)
		return task
	}
	named := func(names ...string) Task { return with(func(task *Task) { task.Names = names }) }
	for name, test := range map[string]struct {
		task Task
		view *view
		want string
	}{
		"a month later":            {rebootAll(), viewOf(a, b), "a back, b waiting"},
		"under other names":        {named("b", "a"), viewOf(a, b), "a back, b waiting"},
		"finished with --skip":     {with(func(task *Task) { task.Skip = []string{"b"} }), viewOf(a, b), "a back, b skipped"},
		"a named Node has gone":    {named("a", "b", "c"), viewOf(a, b), "a back, b waiting, c gone"},
		"a mistaken name":          {named("a", "c"), viewOf(a), "the node c was not found"},
		"a mistaken name to skip":  {with(func(task *Task) { task.Skip = []string{"B"} }), viewOf(a, b), "the node B was not found"},
		"with --restart":           {with(func(task *Task) { task.Restart = true }), viewOf(a, b), "a waiting, b waiting"},
		"a rollout that has ended": {rebootAll(), viewOf(a), "a waiting"},
		"a node that it never had": {rebootAll(), viewOf(newNode("a", doneBy("theirs")), b), "a waiting, b waiting"},
		"it is draining":           {rebootAll(), viewOf(newNode("b", ours, answered(nodeapi.Accepted))), "b requested"},
		"its drain has failed":     {rebootAll(), viewOf(newNode("b", ours, answered(nodeapi.Failed))), "b waiting"},
		"it has rebooted unseen":   {rebootAll(), viewOf(newNode("b", ours, rebooted)), "b requested"},
	} {
		if got := stepsOf(test.task, test.view); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestTheRecordOf010OpensWhole(t *testing.T) {
	const stored = `[{"rollout":"b","bootID":"2"},{"rollout":"a","bootID":"1","back":true}]`
	node := newNode("a")
	node.Annotations[nodeapi.RebootsAnnotation] = stored
	stores.RequireKept(t, []byte(stored), recordsOf(node))
}

func TestWhoseTurnItIs(t *testing.T) {
	const chosen, notChosen, underWay, skipped = 0, 1, 2, 3
	draining := func(n *corev1.Node, s *nodeapi.Availability) {
		answered(nodeapi.Accepted)(n, s)
		n.Annotations[nodeapi.RequestAnnotation] = strings.Replace(reboot.Encode(), "reboot", "drain", 1)
	}
	for name, test := range map[string]struct {
		limit       int
		next, other *corev1.Node
		place       int
		waits       bool
	}{
		"all is well":                           {1, newNode("a"), newNode("b"), chosen, false},
		"one is under way":                      {1, newNode("a"), newNode("b"), underWay, true},
		"and two may be":                        {2, newNode("a"), newNode("b"), underWay, false},
		"but not in two zones":                  {2, newNode("a", inZone("1")), newNode("b", inZone("2")), underWay, true},
		"nor beside a dead node of another":     {2, newNode("a", inZone("1")), newNode("b", inZone("2"), silent), chosen, true},
		"one has died":                          {1, newNode("a"), newNode("b", silent), chosen, true},
		"and is skipped":                        {1, newNode("a"), newNode("b", silent), skipped, false},
		"and is not among the chosen":           {1, newNode("a"), newNode("b", silent), notChosen, false},
		"one lacks its database":                {1, newNode("a"), newNode("b", lacksDB), chosen, true},
		"another rollout has left one":          {1, newNode("a"), newNode("b", requested), notChosen, true},
		"which has refused":                     {1, newNode("a"), newNode("b", answered(nodeapi.Refused)), notChosen, false},
		"one of another pool is being drained":  {1, newNode("a"), newNode("b", draining, cordoned), notChosen, false},
		"and one of the control plane has been": {1, newNode("cp1"), newNode("cp2", cordoned), notChosen, false},
		"both are drained":                      {1, newNode("a", cordoned), newNode("b", cordoned), chosen, false},
		"one is off, and the next lacks a pod":  {1, newNode("a", lacksDB), newNode("b", silent), chosen, true},
		"each lacks a pod":                      {1, newNode("a", lacksDB), newNode("b", lacksDB), chosen, false},
		"another was powered off":               {1, newNode("a"), newNode("b", answered(nodeapi.Accepted), cordoned, silent, drainedFor(report.PowerOff)), notChosen, false},
		"two of the control plane":              {2, newNode("cp1"), newNode("cp2"), underWay, true},
		"and one is dead and skipped":           {2, newNode("cp1"), newNode("cp2", silent), skipped, true},
		"the control plane and a worker":        {2, newNode("cp1"), newNode("b"), underWay, true},
	} {
		s := schedule{limit: test.limit, now: now, chosen: map[string]bool{}, underWay: map[string]bool{}}
		s.chosen[test.other.Name] = test.place == chosen || test.place == underWay
		switch test.place {
		case underWay:
			s.underWay[test.other.Name] = true
		case skipped:
			s.Skip = []string{test.other.Name}
		}
		next := memberOf(test.next, now)
		if got := s.waitsFor(next, []*member{next, memberOf(test.other, now)}); (got != "") != test.waits {
			t.Errorf("%s: got %q, want it to wait: %t", name, got, test.waits)
		}
	}
}

func TestAShareOfTheNodes(t *testing.T) {
	for text, want := range map[string]int{"010": 10, "10%": 2, "1%": 1, "0": 0, "0x10": 0, "101%": 0} {
		var s Share
		if err := s.Set(text); (err != nil) != (want == 0) || err == nil && s.of(25) != want {
			t.Errorf("%s: got %d of 25 nodes, and %v; want %d", text, s.of(25), err, want)
		}
	}
}

func TestAClusterGoesOffInOrder(t *testing.T) {
	held := func(n *corev1.Node, _ *nodeapi.Availability) {
		request := reboot
		request.Holds = []nodeapi.HoldPoint{nodeapi.BeforeStorage}
		n.Annotations[nodeapi.RequestAnnotation] = request.Encode()
	}
	v := viewOf(newNode("a", held), newNode("b", held), newNode("cp", held))
	worker, _ := v.nodes.Get("a")
	controlPlane, _ := v.nodes.Get("cp")
	for steps, want := range map[[3]Step]string{
		{Holding, Stopping, Holding}: "waits waits", {Holding, Holding, Stopping}: "waits waits",
		{Holding, Holding, Holding}: "goes waits", {Off, Gone, Holding}: "goes goes", {Off, Failed, Holding}: "stays stays",
	} {
		var order shutdownOrder
		order.update([]Progress{{Node: "a", Step: steps[0]}, {Node: "b", Step: steps[1]}, {Node: "cp", Step: steps[2]}}, v, false)
		does := func(node *member) string {
			others, err := order.waitsFor(node)
			return map[[2]bool]string{{false, false}: "goes", {true, false}: "waits", {false, true}: "stays"}[[2]bool{others != "", err != nil}]
		}
		if got := does(worker) + " " + does(controlPlane); got != want {
			t.Errorf("at %v: the worker and the control plane: got %q, want %q", steps, got, want)
		}
	}
}

func TestKillsThatAnyStopWouldEndIn(t *testing.T) {
	r := &report.Report{Pods: []*report.Pod{
		{Namespace: "a", Containers: []*report.Container{{Outcome: report.Killed, IgnoredStopSignal: true}, {Outcome: report.Killed}}},
		{Namespace: "kube-system", Containers: []*report.Container{{Name: "kube-apiserver", Outcome: report.Killed}, {Name: "etcd", Outcome: report.Killed}}},
	}}
	if got := alwaysKilled(r); got != 2 {
		t.Errorf("got %d, want the one that ignores its signal, and the API server", got)
	}
}
