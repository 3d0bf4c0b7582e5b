package kube

import (
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/config"
	"gracebridge/internal/plan"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listed(name, source string) plan.Ref {
	return plan.Ref{Namespace: "default", Name: name, UID: name, Static: source == "file"}
}

func TestFactsNeedNoAPIServer(t *testing.T) {
	paths, c := config.PathsUnder(t.TempDir()), config.Default()
	dir := paths.Host(string(c.Machine().StaticPodPath))
	check(t, os.MkdirAll(dir, 0o755))
	for name, content := range map[string]string{
		"a.yaml":  "metadata: {name: etcd}\nspec: {priorityClassName: system-node-critical}",
		"b.yaml":  "metadata: {name: etcd-events}\nspec: {priorityClassName: custom, initContainers: [{name: once}, {name: side, restartPolicy: Always}]}",
		".a.yaml": "metadata: {name: etcd}\nspec: {priority: 1}",
		"bad":     "spec: {containers: hunter2}",
	} {
		check(t, os.WriteFile(dir+"/"+name, []byte(content), 0o644))
	}
	check(t, cache{Pods: map[string]cachedPod{"etcd-events-node": {Facts: plan.Facts{Priority: 7}}, "etcd-0": {Facts: plan.Facts{Priority: 5}}}}.save(paths))

	facts, err := LoadFacts(c, paths)
	if err == nil || !strings.Contains(err.Error(), "bad is not a pod's manifest") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
	for _, c := range []struct {
		pod  plan.Ref
		want plan.Facts
	}{
		{listed("etcd-node", "file"), plan.Facts{Priority: config.SystemCritical + 1000}},
		{listed("etcd-events-node", "file"), plan.Facts{Priority: 7, Sidecars: []string{"side"}}},
		{listed("etcd-0", "api"), plan.Facts{Priority: 5}},
	} {
		if got, known := facts(c.pod); !known || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v", c.pod.Name, got)
		}
	}

	check(t, os.Truncate(CacheFile(paths), 20))
	facts, err = LoadFacts(c, paths)
	_, cached := facts(listed("etcd-0", "api"))
	if _, static := facts(listed("etcd-node", "file")); cached || !static || err == nil || !strings.Contains(err.Error(), "is damaged") {
		t.Errorf("with a truncated cache: %t, %t, %v", cached, static, err)
	}
}

func TestTerminalPhase(t *testing.T) {
	for name, c := range map[string]struct {
		codes map[string]int32
		want  corev1.PodPhase
	}{
		"all exited 0":             {map[string]int32{"a": 0, "b": 0}, corev1.PodSucceeded},
		"a sidecar does not count": {map[string]int32{"a": 0, "b": 0, "side": 137}, corev1.PodSucceeded},
		"one did not":              {map[string]int32{"a": 0, "b": 1}, corev1.PodFailed},
		"one never ran":            {map[string]int32{"a": 0}, corev1.PodFailed},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{
			ContainerStatuses:     []corev1.ContainerStatus{{Name: "a"}, {Name: "b"}},
			InitContainerStatuses: []corev1.ContainerStatus{{Name: "side"}},
		}}
		exits := map[string]Exit{}
		for name, code := range c.codes {
			exits[name] = Exit{Code: code}
		}
		if got := terminalStatus(pod, exits)["phase"]; got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestTheTrueExitCodeReplacesAStandIn(t *testing.T) {
	started := metav1.Unix(1000, 0)
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: started}}
	pod := &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "main", State: running}}}}
	terminalStatus(pod, map[string]Exit{"main": {CutOff: true}})
	terminalStatus(pod, map[string]Exit{"main": {Code: 3, Message: "saved"}})
	if got := pod.Status.ContainerStatuses[0].State.Terminated; got.ExitCode != 3 || got.Message != "saved" || got.StartedAt != started {
		t.Errorf("got %+v", got)
	}
}

func TestTheEventSaysWhichTimeIsWhich(t *testing.T) {
	const start = "The pod asks for 5m to stop. If node n shuts down with the pods that it has now, the pod gets "
	for want, promises := range map[string][2]plan.Promise{
		start + "2m28s. In the worst case, if the other phases fill up with slow pods, it gets 22s.": {{Time: 148 * time.Second}, {Time: 22 * time.Second}},
		start + "20s. That is all that kubelet's own graceful shutdown allows.":                      {{Time: 20 * time.Second, LimitedBy: plan.ByKubelet}, {Time: 20 * time.Second}},
	} {
		if got := tooMuch("n", 5*time.Minute, promises[0], promises[1]); got != want {
			t.Errorf("got %s", got)
		}
	}
}
