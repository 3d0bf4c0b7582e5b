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
		pod := planner.For(occasion).Plan(pods, time.Hour, Limits{Platform: Platform{Time: term.Seconds(time.Minute)}}).ByUID()["a"]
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
