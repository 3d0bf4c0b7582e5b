package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/term"
)

func TestRoutes(t *testing.T) {
	c := config.Default()
	c.HandOverKinds = []config.Kind{"CloneSet"}
	planner, _ := NewPlanner(c)
	move, stay := map[string]string{RouteLabel: "move"}, map[string]string{RouteLabel: "stay"}
	for _, test := range []struct {
		facts Facts
		want  Route
		why   string
	}{
		{Facts{Controller: "ReplicaSet.apps"}, Moves, ""},
		{Facts{Controller: "StatefulSet.apps"}, Moves, ""},
		{Facts{Controller: "ReplicationController"}, Moves, ""},
		{Facts{Controller: "CloneSet.apps.kruise.io"}, Moves, ""},
		{Facts{Controller: "Cluster.postgresql.cnpg.io"}, Moves, ""},
		{Facts{Controller: "Cluster.example.com"}, Stays, "Cluster is not in handOverKinds"},
		{Facts{Controller: "Cluster.example.com", Pin: LocalVolume, Labels: move}, Moves, ""},
		{Facts{Controller: "ReplicaSet.apps", Pin: LocalVolume}, Stays, "it has a local volume"},
		{Facts{Controller: "ReplicaSet.apps", Labels: stay}, Stays, "its label says so"},
		{Facts{Controller: "ReplicaSet.apps", Labels: move, BesideOnlyAPIServer: true}, Stays, "the only API server is on this node"},
		{Facts{Controller: "DaemonSet.apps", DaemonSet: true, Labels: move}, Stays, "DaemonSet"},
		{Facts{Labels: move}, Stays, "no controller"},
		{Facts{Controller: "Job.batch", RestartsOnFailure: true}, MovesOnceStopped, "restartPolicy OnFailure"},
		{Facts{Controller: "StrimziPodSet.core.strimzi.io"}, Moves, ""},
		{Facts{Controller: "VirtualMachineInstance.kubevirt.io", NeverRestarts: true, Scratch: []string{"private"}}, Moves, ""},
		{Facts{Controller: "VirtualMachineInstance.kubevirt.io", NeverRestarts: true, Labels: stay}, Ends, "restartPolicy Never"},
		{Facts{Controller: "Job.batch", NeverRestarts: true}, Ends, "restartPolicy Never"},
		{Facts{Controller: "Job.batch", NeverRestarts: true, Labels: move}, Moves, ""},
		{Facts{NeverRestarts: true, Labels: move}, Ends, "restartPolicy Never"},
		{Facts{NeverRestarts: true, Labels: stay}, Ends, "restartPolicy Never"},
	} {
		if route, reason := planner.Route(Pod{Profile: Profile{Facts: test.facts}}, slices.Values([]Pod{}), Unplanned); route != test.want || reason.String() != test.why {
			t.Errorf("%+v: got %s: %s, want %s: %s", test.facts, route, reason.String(), test.want, test.why)
		}
	}
}

func TestAPlanForEachOccasion(t *testing.T) {
	planner, _ := NewPlanner(config.Default())
	pods := []Pod{{UID: "a", Profile: Profile{Facts: Facts{Controller: "ReplicaSet.apps", Peer: NoPeer}}, Containers: []Container{{Asked: 5 * time.Minute}}}}
	for occasion, want := range map[Occasion]string{
		PowerOff: "stays (no other Node could take it), cut short true", Reboot: "stays (a reboot moves no pods), cut short false", Maintenance: "moves (), cut short false",
	} {
		pod := planner.For(occasion).Plan(pods, nil, time.Hour, Limits{Platform: Platform{Time: term.Seconds(time.Minute)}}).ByUID()["a"]
		if got := fmt.Sprintf("%s (%s), cut short %t", pod.Route, pod.RouteReason, pod.CutShort); got != want {
			t.Errorf("%s: got %q, want %q", occasion, got, want)
		}
	}
}

func TestMarksThatAskNotToBeDisrupted(t *testing.T) {
	for mark, want := range map[string]bool{
		"karpenter.sh/do-not-disrupt=true": true, "karpenter.sh/do-not-disrupt=false": false,
		DisposableAnnotation + "=false": true, DisposableAnnotation + "=true": false, "cluster.x-k8s.io/drain=wait-completed": true,
	} {
		key, value, _ := strings.Cut(mark, "=")
		marks := map[string]string{key: value}
		if got := FactsOf(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: marks, Labels: marks}}).DoNotDisrupt; got != want {
			t.Errorf("%s: got %t, want %t", mark, got, want)
		}
	}
}

func TestADeletionReplacesThePodsGracePeriod(t *testing.T) {
	planner, _ := NewPlanner(config.Default())
	facts := func(Ref) (Facts, bool) { return Facts{Deletion: &Deletion{Grace: 90 * time.Second}}, true }
	pod := Live([]cri.Pod{listedPod("rolling", "api", 5, nil)}, facts)[0]
	if route, _ := planner.Route(pod, nil, Unplanned); pod.Asked() != 90*time.Second || route != Terminating {
		t.Errorf("got %s and the route %s, want 1m30s and %s", pod.Asked(), route, Terminating)
	}
}

func TestWhatAPlannedDrainEvicts(t *testing.T) {
	planner, _ := NewPlanner(config.Default())
	const set, data = "ReplicaSet.apps", "data"
	for name, test := range map[string]struct {
		facts              Facts
		planned, unplanned Route
	}{
		"a pod of an unknown operator":    {Facts{Controller: "Cluster.example.com"}, Moves, Stays},
		"one that selects the node":       {Facts{Controller: set, Pin: SelectsNode}, Moves, Stays},
		"one with a local volume":         {Facts{Controller: set, Pin: LocalVolume}, Moves, Stays},
		"one beside the only API server":  {Facts{Controller: set, BesideOnlyAPIServer: true}, Moves, Stays},
		"unless it may be the only node":  {Facts{Controller: set, BesideOnlyAPIServer: true, OtherNode: PeersHidden}, Stays, Stays},
		"Rook's OSD":                      {Facts{Controller: set, Pin: SelectsNode, HostPaths: []string{data}}, Moves, Stays},
		"one that would leave a hostPath": {Facts{Controller: set, HostPaths: []string{data}}, Stays, Stays},
		"one that would lose an emptyDir": {Facts{Controller: set, Pin: SelectsNode, Scratch: []string{data}}, Stays, Stays},
		"one that tolerates the cordon":   {Facts{Controller: set, Pin: ToleratesCordon}, Stays, Stays},
		"one that names the node":         {Facts{Controller: set, Pin: NamesNode}, Stays, Stays},
		"a step of a workflow":            {Facts{Controller: "Workflow.argoproj.io", NeverRestarts: true}, Ends, Ends},
		"Longhorn's share-manager":        {Facts{Controller: "ShareManager.longhorn.io", NeverRestarts: true, Role: config.NFS}, Moves, Ends},
		"any on a node that is alone":     {Facts{Controller: set, OtherNode: NoPeer}, Stays, Moves},
	} {
		pod := Ref{}.With(test.facts)
		planned, _ := planner.Route(pod, nil, Planned)
		unplanned, _ := planner.Route(pod, nil, Unplanned)
		if planned != test.planned || unplanned != test.unplanned {
			t.Errorf("%s: got %s, and %s at a power-off; want %s and %s", name, planned, unplanned, test.planned, test.unplanned)
		}
	}
}

func TestPodsThatShareAClaimMoveOrStayTogether(t *testing.T) {
	planner, _ := NewPlanner(config.Default())
	user := func(pin Pin, claims ...string) Facts {
		return Facts{Controller: "ReplicaSet.apps", Pin: pin, Claims: claims}
	}
	for name, test := range map[string]struct {
		pods               []Facts
		planned, unplanned string
	}{
		"both can leave":        {[]Facts{user("", "a"), user("", "a")}, "[moves moves]", "[moves moves]"},
		"one selects the node":  {[]Facts{user("", "a"), user(SelectsNode, "a")}, "[stays stays]", "[stays stays]"},
		"both wait for it":      {[]Facts{user(LocalVolume, "a"), user(LocalVolume, "a")}, "[moves moves]", "[stays stays]"},
		"through a third":       {[]Facts{user("", "a"), {Claims: []string{"b"}}, user("", "a", "b")}, "[stays stays stays]", "[stays stays stays]"},
		"the claims differ":     {[]Facts{user("", "a"), {Claims: []string{"b"}}}, "[moves stays]", "[moves stays]"},
		"the other cannot stay": {[]Facts{user("", "a"), {Claims: []string{"a"}, NeverRestarts: true}}, "[moves ends]", "[moves ends]"},
	} {
		var pods []Pod
		for i, facts := range test.pods {
			pods = append(pods, Ref{UID: fmt.Sprint(i)}.With(facts))
		}
		for departure, want := range map[Departure]string{Planned: test.planned, Unplanned: test.unplanned} {
			var got []Route
			for _, pod := range pods {
				route, _ := planner.Route(pod, slices.Values(pods), departure)
				got = append(got, route)
			}
			if fmt.Sprint(got) != want {
				t.Errorf("%s, %s: got %s, want %s", name, departure, got, want)
			}
		}
	}
}

func TestAnEmptyEmptyDirIsDataUnlessItIsTemporary(t *testing.T) {
	for mounts, want := range map[string]bool{
		"/data": true, "/tmp /data": true, "/tmpfiles": true, "/var/lib/redis": true, "/tmp/../data": true,
		"/tmp": false, "/tmp/ /var/cache/nginx": false, "/var/run/app /run /var/tmp": false, "": false,
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Volumes: []corev1.Volume{{Name: "v"}}}}
		pod.Spec.Volumes[0].EmptyDir = &corev1.EmptyDirVolumeSource{}
		for path := range strings.FieldsSeq(mounts) {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{VolumeMounts: []corev1.VolumeMount{{Name: "v", MountPath: path}}})
		}
		isData := func(empty bool) bool {
			return len(FromAPI(pod).WithData(func(string, string) bool { return empty }).Scratch) > 0
		}
		if isData(true) != want || !isData(false) {
			t.Errorf("at %q: it is data while empty: %t, and with a file: %t; want %t and true", mounts, isData(true), isData(false), want)
		}
	}
}

func TestWhichNodeCanStandIn(t *testing.T) {
	node := func(name string, ready corev1.ConditionStatus, taints ...corev1.Taint) *corev1.Node {
		conditions := []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{Taints: taints}, Status: corev1.NodeStatus{Conditions: conditions}}
	}
	gpu := corev1.Taint{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}
	own, cordoned := node("own", "True", gpu), node("cordoned", "True")
	cordoned.Spec.Unschedulable = true
	for other, want := range map[*corev1.Node]bool{
		own: false, cordoned: false, node("unready", "False"): false,
		node("control-plane", "True", corev1.Taint{Key: "control-plane", Effect: corev1.TaintEffectNoSchedule}): false,
		node("reluctant", "True", corev1.Taint{Key: "spot", Effect: corev1.TaintEffectPreferNoSchedule}):        true,
		node("alike", "True", gpu): true,
	} {
		if got := StandsIn(other, own); got != want {
			t.Errorf("%s: got %t, want %t", other.Name, got, want)
		}
	}
}

func TestLonghornsServersAreNoJobsAndStopInOrder(t *testing.T) {
	planner, _ := NewPlanner(config.Default())
	var phases []string
	for _, component := range []string{"share-manager", "instance-manager"} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{longhornLabel: component}}}
		pod.Spec.RestartPolicy = corev1.RestartPolicyNever
		if FactsOf(pod).RunsToCompletion() {
			t.Errorf("the %s is taken for a Job", component)
		}
		phases = append(phases, planner.Phases()[planner.PhaseOf(FromAPI(pod).Profile)])
	}
	if fmt.Sprint(phases) != "[nfs storage]" {
		t.Errorf("got the phases %s, want nfs and then storage", phases)
	}
}
