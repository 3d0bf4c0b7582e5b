//go:build e2e

package drain

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gracebridge/integration/controlplane"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/report"
)

// TestANodesCredentialsSuffice makes each of a drain's requests, one by one, to a real API server.
func TestANodesCredentialsSuffice(t *testing.T) {
	api := controlplane.StartAPIServer(t, controlplane.Programs(t))
	for name, requests := range map[string]func(*testing.T, *realNode){
		"an eviction":    requestsOfAnEviction,
		"a pod's finish": requestsOfAFinish,
		"the sign-off":   requestsOfTheSignOff,
		"the cordon":     requestsOfTheCordon,
	} {
		t.Run(name, func(t *testing.T) { requests(t, newRealNode(t, api)) })
	}
}

func requestsOfAnEviction(t *testing.T, n *realNode) {
	ctx, client := t.Context(), n.client
	n.runBare(quickPod("web"), corev1.RestartPolicyAlways)
	web := n.refs["web"]
	n.eventually("the node sees the pod", func() bool { return len(must(client.Look(ctx))(t).Pods) == 1 })
	if pin := must(client.Look(ctx))(t).Pods[web.UID].Facts.Pin; pin != "" {
		t.Errorf("a pod that a scheduler has bound is pinned: %s", pin)
	}
	must(0, client.Evict(ctx, web, 40*time.Second))(t)
	if pod := n.pods("web")[0]; *pod.DeletionGracePeriodSeconds != 40 {
		t.Errorf("after its eviction: %+v", pod.ObjectMeta)
	}
	must(0, client.Finish(ctx, web, nil))(t)

	requestAll := func() {
		must(0, client.Evict(ctx, web, time.Second))(t)
		must(0, client.Delete(ctx, web, 0))(t)
		must(0, client.MarkUnready(ctx, web, false))(t)
		must(0, client.Finish(ctx, web, nil))(t)
	}
	requestAll()
	// No request may reach a pod that has taken the name, as a StatefulSet's does.
	template := templateOf(quickPod("web"))
	template.Name = web.Name
	must(n.api.CoreV1().Pods(n.name).Create(ctx, &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, create))(t)
	requestAll()
	if pods := n.pods("web"); len(pods) != 1 || pods[0].DeletionTimestamp != nil || pods[0].Status.Phase != corev1.PodPending {
		t.Errorf("the replacement: %+v", pods)
	}
}

func requestsOfAFinish(t *testing.T, n *realNode) {
	n.runBare(quickPod("job"), corev1.RestartPolicyAlways)
	must(0, n.client.Finish(t.Context(), n.refs["job"], map[string]kube.Exit{"job": {Code: 7, Message: "saved"}}))(t)
	status := n.pods("job")[0].Status
	if status.Phase != corev1.PodFailed || status.Reason != "Terminated" || status.ContainerStatuses[0].State.Terminated.Message != "saved" {
		t.Errorf("%+v", status)
	}
}

func requestsOfTheSignOff(t *testing.T, n *realNode) {
	ctx, client := t.Context(), n.client
	n.runBare(quickPod("stays"), corev1.RestartPolicyAlways)
	n.eventually("the node sees the pod", func() bool { return len(must(client.Look(ctx))(t).Pods) == 1 })
	must(0, client.RenewLease(ctx))(t)
	must(0, client.WithdrawPromise(ctx))(t)
	must(0, client.Publish(ctx, nodeapi.ResultFor(new(report.Report))))(t)
	must(0, client.SendEvent(ctx, kube.Event{Reason: "DrainEnded"}))(t)
	must(0, client.SignOff(ctx))(t)

	events := must(n.api.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "reason=DrainEnded"}))(t).Items
	conditions := n.node().Status.Conditions
	signedOff := slices.ContainsFunc(conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Message == "node is shutting down"
	})
	if len(events) != 1 || len(conditions) != 2 || !signedOff {
		t.Errorf("got %d events, and the conditions %+v", len(events), conditions)
	}
	for _, c := range n.pods("stays")[0].Status.Conditions {
		if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue {
			t.Error("the pod is still ready")
		}
	}

	must(0, client.RemoveMarks(ctx))(t)
	if node := n.node(); node.Annotations[nodeapi.ResultAnnotation] != "" || len(node.Status.Conditions) != 1 {
		t.Errorf("marks are left: %+v", node)
	}
}

func requestsOfTheCordon(t *testing.T, n *realNode) {
	ctx, client := t.Context(), n.client
	require := func(when string, wantCordoned, wantExcluded bool) {
		t.Helper()
		node := n.node()
		if _, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]; node.Spec.Unschedulable != wantCordoned || excluded != wantExcluded {
			t.Errorf("%s: %+v", when, node)
		}
	}
	must(client.Cordon(ctx, kube.Cordon{Cause: "poweroff"}))(t)
	require("under our cordon", true, true)
	must(0, client.Uncordon(ctx))(t)
	require("after our cordon", false, false)
	if must(client.Cordoned(ctx))(t) {
		t.Error("our cordon is said to be left")
	}

	must(client.Cordon(ctx, kube.Cordon{Cause: "reboot", ComesBack: true}))(t)
	// These are the patches of kubectl uncordon and kubectl cordon.
	for _, value := range []string{"null", "true"} {
		patch := fmt.Appendf(nil, `{"spec": {"unschedulable": %s}}`, value)
		must(n.api.CoreV1().Nodes().Patch(ctx, n.name, types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldManager: "kubectl"}))(t)
	}
	must(0, client.RemoveMarks(ctx))(t)
	require("under an administrator's cordon", true, false)
}
