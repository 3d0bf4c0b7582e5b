package plan

import (
	"testing"
	"time"

	"gracebridge/cri"
	"gracebridge/internal/config"
)

func TestRoutes(t *testing.T) {
	c := config.Default()
	c.HandOverKinds = []config.Kind{"CloneSet", "Cluster.postgresql.cnpg.io"}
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
		{Facts{Controller: "Cluster.example.com", Pinned: "it is tied", Labels: move}, Moves, ""},
		{Facts{Controller: "ReplicaSet.apps", Pinned: "it is tied"}, Stays, "it is tied"},
		{Facts{Controller: "ReplicaSet.apps", Labels: stay}, Stays, "its label says so"},
		{Facts{Controller: "ReplicaSet.apps", Labels: move, BesideOnlyAPIServer: true}, Stays, "the only API server is on this node"},
		{Facts{Controller: "DaemonSet.apps", DaemonSet: true, Labels: move}, Stays, "DaemonSet"},
		{Facts{Labels: move}, Stays, "no controller"},
		{Facts{Controller: "Job.batch", RestartsOnFailure: true}, MovesOnceStopped, "restartPolicy OnFailure"},
		{Facts{NeverRestarts: true, Labels: stay}, Ends, "restartPolicy Never"},
	} {
		if route, reason := planner.Route(Pod{Profile: Profile{Facts: test.facts}}, Unplanned); route != test.want || reason.Why != test.why {
			t.Errorf("%+v: got %s: %s, want %s: %s", test.facts, route, reason.Why, test.want, test.why)
		}
	}
}

func TestADeletionReplacesThePodsGracePeriod(t *testing.T) {
	planner, _ := NewPlanner(config.Default())
	facts := func(cri.Pod) (Facts, bool) { return Facts{Deletion: &Deletion{Grace: 90 * time.Second}}, true }
	pod := Live([]cri.Pod{listedPod("rolling", "api", 5, nil)}, facts)[0]
	if route, _ := planner.Route(pod, Unplanned); pod.Asked() != 90*time.Second || route != Terminating {
		t.Errorf("got %s and the route %s, want 1m30s and %s", pod.Asked(), route, Terminating)
	}
}
