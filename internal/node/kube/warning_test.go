package kube

import (
	"fmt"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"gracebridge/internal/plan"
)

func TestTheFilesThatShowAWarning(t *testing.T) {
	var pod corev1.Pod
	check(t, yaml.UnmarshalStrict([]byte(`spec:
  volumes:
    - name: a
      downwardAPI:
        items: [{path: all, fieldRef: {fieldPath: metadata.annotations}}, {path: labels, fieldRef: {fieldPath: metadata.labels}}, {path: cpu}]
    - name: b
      projected:
        sources:
          - secret: {name: s}
          - downwardAPI: {items: [{path: why/text, fieldRef: {fieldPath: "metadata.annotations['gracebridge.io/shutdown-reason']"}}]}
    - {name: c, emptyDir: {}}`), &pod))
	const want = "[{kubernetes.io~downward-api/a/all gracebridge.io/shutdown-deadline} {kubernetes.io~projected/b/why/text gracebridge.io/shutdown-reason}]"
	if got := fmt.Sprint(warningFilesOf(&pod)); got != want {
		t.Error(got)
	}
}

func TestARepeatedWarningChangesThePodAndCanBeTakenBack(t *testing.T) {
	first := plan.Warning{Reason: "spot", Begins: time.Unix(1, 0), Deadline: time.Unix(2, 0)}
	repeated := first
	repeated.Repeats++
	var pod corev1.Pod
	pod.Annotations = annotationsOf(repeated)
	if maps.Equal(pod.Annotations, annotationsOf(first)) || !maps.Equal(pod.Annotations, warningOn(&pod)) {
		t.Error(pod.Annotations, warningOn(&pod))
	}
}
