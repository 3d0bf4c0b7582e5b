package lifecycle

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gracebridge/internal/nodeapi"
)

// observationOf takes words: the boot's ID, then "drained", "cordoned", "ready@BOOT" for the Node, and NAME=CONTAINER for a pod, whose container is "-" if it is not ready.
func observationOf(uptime time.Duration, words string) observation {
	fields := strings.Fields(words)
	s := observation{bootID: fields[0], uptime: uptime, node: new(corev1.Node)}
	for _, word := range fields[1:] {
		name, container, isPod := strings.Cut(word, "=")
		switch boot, ready := strings.CutPrefix(word, "ready@"); {
		case word == "drained" || word == "cordoned":
			s.drained, s.node.Annotations = word == "drained", map[string]string{nodeapi.DrainAnnotation: "{}"}
		case ready:
			s.node.Status.NodeInfo.BootID, s.node.Status.Conditions = boot, []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		case isPod:
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: name, UID: types.UID(name)}}
			if name == "agent" {
				pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}
			}
			if container != "-" {
				pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
				pod.Status.ContainerStatuses = []corev1.ContainerStatus{{ContainerID: container}}
			}
			s.pods = append(s.pods, pod)
		}
	}
	return s
}

func TestANodeComesBack(t *testing.T) {
	type moment struct {
		seconds     int
		words, want string
	}
	for name, moments := range map[string][]moment{
		"from a reboot": {
			{900, "1 ready@1 agent=a db=a broken=-", "inService 0s []"},
			{950, "1 drained agent=- db=- broken=-", "drained 0s []"},
			{20, "2 cordoned agent=- db=- broken=-", "returning 0s [a/agent a/db]"},
			{30, "2 cordoned ready@2 agent=- db=- broken=-", "returning 0s [a/agent a/db]"},
			{40, "2 cordoned ready@2 agent=b db=- broken=-", "uncordon"},
			{41, "2 ready@2 agent=b db=- broken=-", "inService 41s [a/db]"},
			{500, "2 ready@2 agent=b db=- broken=-", "inService 41s [a/db]"},
			{510, "2 ready@2 agent=b db=b broken=-", "inService 41s []"},
			{600, "2 ready@2 agent=b db=- broken=-", "inService 41s []"},
		},
		"without its agent, after two minutes": {
			{900, "1 ready@1 agent=a", "inService 0s []"},
			{200, "2 cordoned ready@2 agent=-", "returning 0s [a/agent]"},
			{319, "2 cordoned ready@2 agent=-", "returning 0s [a/agent]"},
			{320, "2 cordoned ready@2 agent=-", "uncordon"},
		},
		"from a crash, which has left every status as it was": {
			{900, "1 ready@1 db=a", "inService 0s []"},
			{20, "2 ready@1 db=a", "returning 0s [a/db]"},
			{30, "2 ready@2 db=a", "inService 30s [a/db]"},
			{40, "2 ready@2 db=b", "inService 30s []"},
		},
		"from a drain, without the pod that moved": {
			{900, "1 ready@1 db=a web=a", "inService 0s []"},
			{950, "1 drained db=-", "drained 0s []"},
			{5000, "1 cordoned db=-", "returning 0s [a/db]"},
			{5010, "1 cordoned ready@1 db=b", "uncordon"},
			{5011, "1 ready@1 db=b", "inService 11s []"},
		},
	} {
		var c state
		for _, m := range moments {
			s := observationOf(time.Duration(m.seconds)*time.Second, m.words)
			// The daemon may be restarted at any moment.
			stored, _ := json.Marshal(c.next(s))
			c = state{}
			_ = json.Unmarshal(stored, &c)
			progress := c.describeReturn(s)
			got := fmt.Sprint(c.Name, " ", progress.Took, " ", progress.Missing)
			if c.mayUncordon(s) {
				got = "uncordon"
			}
			if got != m.want {
				t.Errorf("%s, at %q: got %q, want %q", name, m.words, got, m.want)
			}
		}
	}
}

func TestARequestRunsOnce(t *testing.T) {
	now := time.Now()
	request := func(id, boot string, life time.Duration) string {
		return nodeapi.Request{FormatVersion: 1, ID: id, Action: nodeapi.Reboot, BootID: boot, Expires: now.Add(life)}.Encode()
	}
	good := request("a", "1", time.Minute)
	if r, accepted := (requests{}).consider(good, false, "1", now); accepted != nil || !strings.Contains(r.Answer.Why, "remoteControl is off") {
		t.Errorf("without remoteControl: got %+v", r.Answer)
	}
	var r requests
	for _, step := range []struct {
		text, want string
		runs       bool
	}{
		{good, "accepted", true},
		{good, "accepted", false},
		{request("b", "0", time.Minute), "another boot", false},
		{good, "served before", false},
		{request("a", "1", 2*time.Minute), "served before", false},
		{request("c", "1", -time.Second), "has expired", false},
		{request("c", "1", time.Hour), "more than 15m from now", false},
		{request("c\n", "1", time.Minute), "needs an id", false},
		{"reboot", "not JSON", false},
		{request("c", "1", time.Minute) + "{}", "not JSON", false},
		{"[]", "needs an id", false},
		{strings.Replace(good, "reboot", "kexec", 1), "expected reboot, poweroff", false},
		{strings.Replace(good, `"formatVersion":1`, `"formatVersion":2`, 1), "format version 2", false},
		{strings.Replace(good, "}", `,"onlyIfSafe":true}`, 1), `unknown field "onlyIfSafe"`, false},
		{strings.Replace(good, "}", `,"timeoutSeconds":-1}`, 1), "negative time", false},
		{good + strings.Repeat(" ", 2048), "limit of 2 KiB", false},
		{strings.Replace(good, "}", `,"reason":"`+strings.Repeat("a", 257)+`"}`, 1), "more than 256 bytes", false},
		{request("c", "1", time.Minute), "accepted", true},
	} {
		var accepted *nodeapi.Request
		r, accepted = r.consider(step.text, true, "1", now)
		if got := fmt.Sprint(r.Answer.Status, " ", r.Answer.Why); !strings.Contains(got, step.want) || (accepted != nil) != step.runs {
			t.Errorf("%.200s: got %q and runs %t, want %q and %t", step.text, got, accepted != nil, step.want, step.runs)
		}
	}
}

func TestADaemonWithoutItsMemoryRepeatsNoRequest(t *testing.T) {
	request := nodeapi.Request{FormatVersion: 1, ID: "a", Action: nodeapi.Reboot, BootID: "1", Expires: time.Now().Add(time.Minute)}
	failed := nodeapi.Answer{ID: request.ID, Status: nodeapi.Failed}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{
		nodeapi.RequestAnnotation:      request.Encode(),
		nodeapi.AvailabilityAnnotation: nodeapi.Availability{FormatVersion: 1, Answer: failed}.Encode(),
	}}}
	if r, accepted := (requests{}).recall(node).consider(request.Encode(), true, "1", time.Now()); accepted != nil || r.Answer != failed {
		t.Errorf("got the answer %+v, want the earlier one", r.Answer)
	}
}

func TestAPodThatCrashesAfterTheBootIsMissing(t *testing.T) {
	boot := time.Now()
	at := func(seconds int) metav1.Time { return metav1.NewTime(boot.Add(time.Duration(seconds) * time.Second)) }
	// A moment has the agent's container running since a time, and the one before it as having run from one time to another.
	type moment struct{ now, since, began, ended int }
	for name, test := range map[string]struct {
		before, after moment
		missing       bool
	}{
		"it keeps running":             {moment{0, -900, -5000, -4000}, moment{70, 30, -900, -10}, false},
		"it crashes 20 s after":        {moment{0, -900, -5000, -4000}, moment{70, 51, 30, 50}, true},
		"and then runs for a minute":   {moment{0, -900, -5000, -4000}, moment{112, 51, 30, 50}, false},
		"it crashes a day later":       {moment{0, -900, -5000, -4000}, moment{86400, 86399, 30, 86398}, false},
		"it crashed before the reboot": {moment{0, -10, -40, -20}, moment{70, 51, 30, 50}, false},
	} {
		observe := func(words string, uptime int, m moment) observation {
			o := observationOf(time.Duration(uptime)*time.Second, words)
			o.now = at(m.now).Time
			status := &o.pods[0].Status.ContainerStatuses[0]
			status.State.Running = &corev1.ContainerStateRunning{StartedAt: at(m.since)}
			status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 1, StartedAt: at(m.began), FinishedAt: at(m.ended)}
			return o
		}
		s := state{}.next(observe("1 ready@1 agent=a", 9000, test.before))
		s = s.next(observe("2 ready@2 agent=b", 31, moment{31, 30, -900, -10}))
		s = s.next(observe("2 ready@2 agent=b", test.after.now-5, moment{test.after.now - 5, 30, -900, -10}))
		last := observe("2 ready@2 agent=c", test.after.now, test.after)
		got := s.next(last).describeReturn(last)
		if (got.MissingCount == 1) != test.missing || (got.LastCrash.Pod == "a/agent") != test.missing {
			t.Errorf("%s: got %+v, want it missing: %t", name, got, test.missing)
		}
	}
}

func TestOnlyTheHoldsOfARequestCanChange(t *testing.T) {
	now := time.Now()
	first := nodeapi.Request{FormatVersion: 1, ID: "a", Action: nodeapi.Drain, BootID: "1", Expires: now.Add(time.Minute)}
	first.Holds = []nodeapi.HoldPoint{nodeapi.AfterCordon}
	var r requests
	r, accepted := r.consider(first.Encode(), true, "1", now)
	r.Active = accepted
	renewed := first
	renewed.Renewals, renewed.Action, renewed.Holds = 1, nodeapi.PowerOff, nodeapi.HoldPoints
	if got, changed := r.amended(renewed.Encode()); !changed || got.Action != nodeapi.Drain || len(got.Holds) != 1 {
		t.Errorf("got %+v, want the same request, renewed", got)
	}
	if _, changed := r.amended(first.Encode()); changed {
		t.Error("a hold renews itself")
	}
	// The request itself has expired by now.
	if later, accepted := r.consider(renewed.Encode(), true, "1", now.Add(time.Hour)); accepted != nil || later.Answer != r.Answer {
		t.Errorf("got the answer %+v to a renewal, want %+v", later.Answer, r.Answer)
	}
}
