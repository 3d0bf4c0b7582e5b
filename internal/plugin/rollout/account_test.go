package rollout

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/workload"
)

func TestHowAWorkloadHasFared(t *testing.T) {
	at := func(seconds int) time.Time { return now.Add(time.Duration(seconds) * time.Second) }
	ready := func(node string, since int) workload.Pod {
		return workload.Pod{Node: node, Ready: true, ReadySince: at(since)}
	}
	released := workload.Pod{Node: "a", Ready: true, ReadySince: at(-9), Released: true}
	type looks = map[int][]workload.Pod
	for name, test := range map[string]struct {
		looks looks
		want  string
	}{
		"its replacement starts first": {looks{1: {released}, 5: {released, ready("b", 5)}, 6: {ready("b", 5)}}, "1 0s"},
		"one of two moves":             {looks{1: {ready("b", -9)}, 9: {ready("b", -9), ready("b", 9)}}, "1 0s"},
		"its only pod moves":           {looks{1: {ready("a", -9)}, 2: nil, 9: nil, 12: {ready("b", 11)}, 20: {ready("b", 11)}}, "0 10s"},
		"it came back unwatched":       {looks{1: {ready("a", -9)}, 2: nil, 900: {ready("b", 31)}}, "0 30s"},
		"it restarted unwatched":       {looks{1: {ready("a", -9)}, 900: {ready("a", 61)}, 901: {ready("a", 61)}}, "0 1m"},
	} {
		r, since := readiness{Fewest: 2}, at(0)
		for second := range 1000 {
			if pods, looked := test.looks[second]; looked {
				r, since = r.observe(workload.State{Pods: pods, Now: at(second)}, "a", since), at(second)
			}
		}
		// The turns of two nodes have seen the same.
		seen := entry{Workloads: map[workload.ID]readiness{"web": r}}
		if w := workloadsOf([]entry{seen, seen})[0]; fmt.Sprint(w.FewestReady, " ", w.WithNone) != test.want {
			t.Errorf("%s: got %+v, want %s", name, w, test.want)
		}
	}
}

func TestAnEntryFitsOnTheNode(t *testing.T) {
	var e entry
	e.Node.Pods.Moved = slices.Repeat([]string{strings.Repeat("a", 300)}, 500)
	node := newNode("a")
	node.Annotations[nodeapi.TurnAnnotation] = *e.encode()
	if pods := entryOf(node).Node.Pods; len(pods.Moved) == 0 || len(pods.Moved)+pods.Omitted != 500 {
		t.Errorf("got %d names and %d omitted, want some of the 500, and the rest counted", len(pods.Moved), pods.Omitted)
	}
}

func TestARebootBeforeTheUpgradeDoesNotCount(t *testing.T) {
	task := rebootAll()
	task.Commands = Commands{BeforeReboot: "upgrade"}
	m := mark{Origin: Origin{Rollout: "ours"}, Hooks: []Hook{BeforeReboot}, BootID: "1"}
	for want, commands := range map[string][]CommandResult{
		"a waiting":   {{Hook: BeforeReboot, Attempts: 1, Status: 255}},
		"a requested": {{Hook: BeforeReboot, Attempts: 1}},
	} {
		node := newNode("a", rebooted, func(n *corev1.Node, _ *nodeapi.Availability) {
			n.Annotations[nodeapi.RolloutAnnotation] = *m.encode()
			n.Annotations[nodeapi.TurnAnnotation] = *entry{Origin: m.Origin, Node: Progress{Account: Account{Commands: commands}}}.encode()
		})
		if got := stepsOf(task, viewOf(node)); got != want {
			t.Errorf("after %+v: got %q, want %q", commands, got, want)
		}
	}
}
