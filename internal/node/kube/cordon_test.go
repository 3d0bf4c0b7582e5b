package kube

import (
	"encoding/json"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"gracebridge/internal/nodeapi"
)

func apply(t *testing.T, node *corev1.Node, patch object) *corev1.Node {
	t.Helper()
	before, _ := json.Marshal(node)
	body, _ := json.Marshal(patch)
	after, err := strategicpatch.StrategicMergePatch(before, body, node)
	check(t, err)
	patched := new(corev1.Node)
	check(t, json.Unmarshal(after, patched))
	return patched
}

func setBy(manager, fields string) []metav1.ManagedFieldsEntry {
	entry := metav1.ManagedFieldsEntry{Manager: manager, FieldsV1: new(metav1.FieldsV1)}
	entry.FieldsV1.SetRawString(fields)
	return []metav1.ManagedFieldsEntry{entry}
}

func TestOnlyOurOwnCordonIsLifted(t *testing.T) {
	nothing := func(*corev1.Node) {}
	taint := func(key string) func(*corev1.Node) {
		return func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: key}} }
	}
	for name, c := range map[string]struct {
		before, meanwhile  func(*corev1.Node)
		cordoned, excluded bool
	}{
		"ours": {nothing, func(n *corev1.Node) { n.ManagedFields = setBy(fieldManager, `{"f:spec": {"f:unschedulable": {}}}`) }, false, false},
		"ours, with the value that the first release gave the label": {nothing, func(n *corev1.Node) { n.Labels[corev1.LabelNodeExcludeBalancers] = fieldManager }, false, false},
		"kured's, from before":       {func(n *corev1.Node) { n.Spec.Unschedulable = true }, nothing, true, false},
		"kubeadm's label":            {func(n *corev1.Node) { n.Labels = map[string]string{corev1.LabelNodeExcludeBalancers: ""} }, nothing, false, true},
		"an administrator's, since":  {nothing, func(n *corev1.Node) { n.ManagedFields = setBy("kubectl", `{"f:spec": {"f:unschedulable": {}}}`) }, true, false},
		"cluster-autoscaler's":       {nothing, taint(autoscalerTaint), true, false},
		"Karpenter's label":          {nothing, taint(karpenterTaint), false, true},
		"with a damaged annotation ": {nothing, func(n *corev1.Node) { n.Annotations[nodeapi.DrainAnnotation] = "?" }, true, true},
	} {
		node := new(corev1.Node)
		c.before(node)
		// A second drain, such as a shutdown after a drain by hand, must not forget whose they are.
		for range 2 {
			patch, _ := cordonPatch(node, Cordon{Cause: "poweroff"})
			node = apply(t, node, patch)
		}
		if _, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]; !node.Spec.Unschedulable || !excluded {
			t.Errorf("%s: after the cordon: %+v", name, node)
		}
		c.meanwhile(node)
		node = apply(t, node, uncordonPatch(node))
		if _, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]; node.Spec.Unschedulable != c.cordoned || excluded != c.excluded || nodeapi.HasDrainCordon(node) {
			t.Errorf("%s: %+v", name, node)
		}
	}
}

func TestAutoscalersAreKeptOffANodeThatComesBack(t *testing.T) {
	karpenter, autoscaler := autoscalerGuards[0], autoscalerGuards[1]
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{autoscaler: "true"}}}
	if patch, _ := cordonPatch(node, Cordon{}); apply(t, node, patch).Annotations[karpenter] != "" {
		t.Error("a node that may stay off is guarded")
	}
	patch, excludedAt := cordonPatch(node, Cordon{ComesBack: true})
	node = apply(t, node, patch)
	// The shutdown that follows cordons it again.
	patch, again := cordonPatch(node, Cordon{})
	if node = apply(t, node, patch); node.Annotations[karpenter] != "true" || excludedAt.IsZero() || !again.Equal(excludedAt) {
		t.Errorf("got %v, excluded at %s and then at %s; want the guard, and one time", node.Annotations, excludedAt, again)
	}
	if node = apply(t, node, uncordonPatch(node)); fmt.Sprint(node.Annotations) != "map["+autoscaler+":true]" {
		t.Errorf("got %v, want only the guard that someone else had set", node.Annotations)
	}
}
