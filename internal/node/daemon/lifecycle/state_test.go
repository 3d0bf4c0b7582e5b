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
			progress := c.describeReturn(s.pods)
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
		{good + strings.Repeat(" ", 1024), "limit of 1 KiB", false},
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
