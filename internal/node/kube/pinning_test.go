package kube

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"gracebridge/internal/plan"
)

func TestPins(t *testing.T) {
	affinity := func(terms string) string {
		return "spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: " + terms + "}}}}"
	}
	claim := "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: c}}]}"
	client := &Client{node: "n1", volumes: map[string][]Volume{"local": {{Local: true}}, "remote": {{Name: "pv"}}}}
	for manifest, want := range map[string]plan.Pin{
		"spec: {tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists}, {operator: Exists, effect: NoExecute}]}": "",
		"spec: {tolerations: [{operator: Exists}]}":                                                          "it tolerates a cordon",
		"spec: {nodeSelector: {kubernetes.io/hostname: host}}":                                               "it selects only this node",
		affinity("[{matchExpressions: [{key: topolvm.io/node, operator: In, values: [n1]}]}]"):               "it selects only this node",
		affinity("[{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [n1, n2]}]}]"):    "",
		affinity("[{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [zone]}]}]"): "",
		`metadata: {managedFields: [{manager: m, fieldsV1: {"f:spec": {"f:nodeName": {}}}}]}`:                "its template names this node",
		"metadata: {uid: local}\n" + claim:                                                                   "it has a local volume",
		"metadata: {uid: remote}\n" + claim:                                                                  "",
		"metadata: {uid: unread}\n" + claim:                                                                  "its volumes are not known",
	} {
		pod := new(corev1.Pod)
		check(t, yaml.UnmarshalStrict([]byte(manifest), pod))
		// The daemon must come to the same result from the little that it keeps of a pod.
		kept, _ := slim(pod)
		if whole, slimmed := client.factsOf(pod).Pin, client.factsOf(kept.(*corev1.Pod)).Pin; whole != want || slimmed != want {
			t.Errorf("%s: got %q and %q", manifest, whole, slimmed)
		}
	}
}

func TestTheOnlyAPIServer(t *testing.T) {
	node := &corev1.Node{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Address: "10.0.0.1"}}}}
	static := new(corev1.Pod)
	static.Labels, static.Annotations = map[string]string{"component": "kube-apiserver"}, map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
	for _, c := range []struct {
		pods    []*corev1.Pod
		servers []string
		want    bool
	}{
		{nil, nil, false},
		{nil, []string{"10.0.0.2"}, false},
		{nil, []string{"10.0.0.1"}, true},
		{[]*corev1.Pod{static}, []string{"192.168.0.1"}, true},
		{[]*corev1.Pod{static}, []string{"10.0.0.1", "10.0.0.2"}, false},
	} {
		if got := hasOnlyAPIServer(node, c.pods, c.servers); got != c.want {
			t.Errorf("%v with %d pods: got %t", c.servers, len(c.pods), got)
		}
	}
}

func TestWhichVolumesKubeletStillHolds(t *testing.T) {
	view := View{
		VolumesInUse: map[string]bool{"shared": true, "own": true},
		Pods:         map[string]SeenPod{"stays": {Volumes: []Volume{{Attachment: "shared"}}}, "job": {Facts: plan.Facts{Finished: true}, Volumes: []Volume{{Attachment: "own"}}}},
	}
	for attachment, want := range map[string]bool{"own": true, "": true, "shared": false, "released": false} {
		if got := view.Holds(Volume{Attachment: attachment}); got != want {
			t.Errorf("%q: got %t", attachment, got)
		}
	}
	delete(view.VolumesInUse, "own")
	if view.Holds(Volume{}) {
		t.Error("a volume without a name is held, although every name is accounted for")
	}
}
