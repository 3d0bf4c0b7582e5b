package workload

import (
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func deployment(replicas int32, unavailable, surge string) Spec {
	rolling := &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.Parse(unavailable)), MaxSurge: new(intstr.Parse(surge))}
	return SpecOfDeployment(&appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: &replicas, Strategy: appsv1.DeploymentStrategy{RollingUpdate: rolling}}})
}

func byDefault(replicas int32) Spec { return deployment(replicas, "25%", "25%") }

// stateOf takes a letter for each pod: ready, young and ready, starting, on a node that is going down, or Released.
func stateOf(spec Spec, budget *Budget, pods string) State {
	s := State{Spec: spec, Budget: budget, Now: time.Now()}
	for i, letter := range pods {
		p := Pod{UID: types.UID(rune('a' + i)), Ready: letter != 's', Leaving: letter == 'd', Released: letter == 'R'}
		if letter == 'y' {
			p.ReadySince = s.Now
		}
		s.Pods = append(s.Pods, p)
	}
	return s
}

func TestWhenTheFirstPodMayGo(t *testing.T) {
	patient := byDefault(2)
	patient.MinReady = time.Minute
	for name, test := range map[string]struct {
		state State
		want  Action
	}{
		"one of two":                        {stateOf(byDefault(2), nil, "rr"), Evict},
		"the second of two":                 {stateOf(byDefault(2), nil, "rs"), Wait},
		"before its replacement exists":     {stateOf(byDefault(2), nil, "r"), Wait},
		"within minReadySeconds":            {stateOf(patient, nil, "ry"), Wait},
		"while the other's node goes down":  {stateOf(byDefault(2), nil, "rd"), Wait},
		"a pod that is not ready":           {stateOf(byDefault(2), nil, "ss"), Evict},
		"the second of eight":               {stateOf(byDefault(8), nil, "rrrrrrrs"), Evict},
		"the third of eight":                {stateOf(byDefault(8), nil, "rrrrrrss"), Wait},
		"the last, though all may go":       {stateOf(deployment(2, "100%", "0"), nil, "rs"), Wait},
		"the only one":                      {stateOf(byDefault(1), nil, "r"), Release},
		"the only one, with no surge":       {stateOf(deployment(1, "1", "0"), nil, "r"), Evict},
		"released, with no replacement yet": {stateOf(byDefault(1), nil, "Rs"), Wait},
		"released, and replaced":            {stateOf(byDefault(1), nil, "Rr"), Evict},
		"released, of a deleted Deployment": {stateOf(Spec{}, nil, "R"), Evict},
		"one of a quorum":                   {stateOf(OneAtATime(3), nil, "rrr"), Evict},
		"the second of a quorum":            {stateOf(OneAtATime(3), nil, "rrs"), Wait},
		"as a budget allows":                {stateOf(OneAtATime(5), &Budget{Allowed: 1}, "rrrrs"), Evict},
		"which cannot see a node go down":   {stateOf(OneAtATime(5), &Budget{Allowed: 1}, "rrrrd"), Wait},
		"a budget that is never met":        {stateOf(byDefault(3), &Budget{NeverMet: true}, "rrr"), Release},
		"one such pod at a time":            {stateOf(byDefault(2), &Budget{NeverMet: true}, "rRr"), Wait},
	} {
		if got := test.state.Next(test.state.Pods[0], true); got != test.want {
			t.Errorf("%s: got the action %d, want %d", name, got, test.want)
		}
	}
	if s := stateOf(byDefault(1), nil, "r"); s.Next(s.Pods[0], false) != Evict {
		t.Error("a pod whose claim one node at a time can have is released")
	}
}

func TestAPendingReplacementHasTheSchedulersWords(t *testing.T) {
	pending := new(corev1.Pod)
	pending.Name, pending.Status.Conditions = "web-2", []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "Insufficient cpu"}}
	s := State{ID: NewID(Deployment, "a", "web"), Spec: byDefault(1), Pods: []Pod{PodOf(pending)}}
	if got := s.Describe(); !strings.Contains(got, "Deployment a/web, which has 0 of 1 pods ready (web-2: Insufficient cpu)") {
		t.Error(got)
	}
}
