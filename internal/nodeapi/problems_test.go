package nodeapi

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/plan"
)

func TestWhatAHookIsKnownToSleep(t *testing.T) {
	for command, want := range map[string]int{
		"sleep|30": 30, "/bin/sleep|30s": 30, "/bin/sh|-c|sleep 30": 30, "bash|-ec|sleep 30 && nginx -s quit": 30, "sh|-c|sleep 30; stop": 30, "sh|-c|sleep 30\nstop\n": 30,
		"sh|-c|sleep 30 & stop": 0, "sh|-c|test -e x || sleep 30": 0, "sleep|0.5": 0, "nosleep|30": 0, "": 0,
	} {
		c := corev1.Container{Lifecycle: &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: strings.SplitN(command, "|", 3)}}}}
		if got := HookSleep(c); got != time.Duration(want)*time.Second {
			t.Errorf("%q: got %s, want %ds", command, got, want)
		}
	}
}

func TestAPodsProblems(t *testing.T) {
	pod := new(corev1.Pod)
	codes := func(planned plan.PlannedPod) (codes []string) {
		pod.Annotations = map[string]string{FaultsAnnotation: FaultsIn(planned).Encode()}
		for _, problem := range ProblemsOf(pod, FaultsOf(pod)) {
			codes = append(codes, problem.Code)
		}
		return codes
	}
	if got := codes(plan.PlannedPod{Route: plan.Stays, RouteReason: "its label says so"}); got != nil || pod.Annotations[FaultsAnnotation] != "" {
		t.Errorf("a healthy pod: got %v, and the annotation %q", got, pod.Annotations)
	}
	pod.Spec.Containers = []corev1.Container{{Lifecycle: &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 30}}}}}
	got := codes(plan.PlannedPod{IgnoresStopSignal: []string{"a"}, CutShort: true, LimitedBy: plan.ByBudget, RouteReason: "data", RouteCause: plan.EmptyDirData})
	if want := "[signal-ignored hook-too-long cut-short local-data]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}
