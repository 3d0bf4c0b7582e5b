//go:build e2e

package integration

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/integration/controlplane"
	"gracebridge/internal/config"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// TestANodesCredentialsSuffice makes each of a drain's requests to a real API server. No node runs.
func TestANodesCredentialsSuffice(t *testing.T) {
	c, ctx, root := cluster{name: "node", api: controlplane.Start(t, artifacts.ControlPlane()), t: t}, t.Context(), t.TempDir()
	// The API server tracks who sets a field only on an object that was created with some, as kubelet's Node is.
	meta, pods := metav1.ObjectMeta{Name: c.name, Labels: map[string]string{corev1.LabelHostname: c.name}}, c.api.CoreV1().Pods("default")
	must(c.api.CoreV1().Nodes().Create(ctx, &corev1.Node{ObjectMeta: meta}, create))(t)
	must(c.api.CoordinationV1().Leases(corev1.NamespaceNodeLease).Create(ctx, &coordinationv1.Lease{ObjectMeta: meta}, create))(t)
	writeKubeconfig(t, root, c.api, c.name)
	client := must(kube.Connect(config.Config{NodeName: c.name}, config.PathsUnder(root)))(t)
	run := func(name string) plan.Ref {
		must(pods.Create(ctx, pod(name, 30), create))(t)
		check(t, pods.Bind(ctx, &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: name}, Target: corev1.ObjectReference{Name: c.name}}, create))
		p := must(pods.Get(ctx, name, get))(t)
		p.Status.Phase, p.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		p.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: name, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
		must(pods.UpdateStatus(ctx, p, metav1.UpdateOptions{}))(t)
		return plan.Ref{Namespace: "default", Name: name, UID: string(p.UID)}
	}
	web, job, stays := run("web"), run("job"), run("stays")

	must(client.Cordon(ctx, kube.Cordon{Cause: "poweroff"}))(t)
	check(t, client.RenewLease(ctx))
	if view := must(client.Look(ctx))(t); len(view.Pods) != 3 || view.Pods[web.UID].Facts.Pin != "" || !c.node().Spec.Unschedulable || !c.excluded() {
		t.Errorf("%+v\n%+v", view, c.node())
	}

	check(t, client.Evict(ctx, web, 40*time.Second))
	if p := c.pods("web")[0]; *p.DeletionGracePeriodSeconds != 40 {
		t.Errorf("after its eviction: %+v", p.ObjectMeta)
	}
	check(t, client.Finish(ctx, web, nil))
	// No request may reach a pod that has taken the name, as a StatefulSet's does.
	for _, replace := range []func(){func() {}, func() { c.create(pod("web", 30)) }} {
		replace()
		check(t, client.Evict(ctx, web, time.Second))
		check(t, client.Delete(ctx, web, 0))
		check(t, client.MarkUnready(ctx, web, false))
		check(t, client.Finish(ctx, web, nil))
	}
	if p := c.pods("web"); len(p) != 1 || p[0].DeletionTimestamp != nil || p[0].Status.Phase != corev1.PodPending {
		t.Errorf("the replacement: %+v", p)
	}

	check(t, client.Finish(ctx, job, map[string]kube.Exit{"job": {Code: 7, Message: "saved"}}))
	if s := c.pods("job")[0].Status; s.Phase != corev1.PodFailed || s.Reason != "Terminated" || s.ContainerStatuses[0].State.Terminated.Message != "saved" {
		t.Errorf("%+v", s)
	}
	check(t, client.WithdrawPromise(ctx))
	check(t, client.Publish(ctx, nodeapi.ResultFor(new(report.Report))))
	check(t, client.SendEvent(ctx, kube.Event{Reason: "DrainEnded"}))
	check(t, client.SignOff(ctx))
	if len(c.events("DrainEnded")) != 1 || len(c.node().Status.Conditions) != 2 {
		t.Errorf("%+v", c.node())
	}
	if holds(c.pods(stays.Name)[0], corev1.PodReady) || c.readiness().Message != "node is shutting down" {
		t.Errorf("after the sign-off: %+v", c.readiness())
	}

	check(t, client.Uncordon(ctx))
	if c.node().Spec.Unschedulable || c.excluded() || must(client.Cordoned(ctx))(t) {
		t.Errorf("our own cordon was not lifted: %+v", c.node())
	}
	must(client.Cordon(ctx, kube.Cordon{Cause: "reboot", ComesBack: true}))(t)
	check(t, c.kubectl("uncordon", c.name).Run())
	check(t, c.kubectl("cordon", c.name).Run())
	check(t, client.RemoveMarks(ctx))
	if !c.node().Spec.Unschedulable || c.excluded() || c.node().Annotations[nodeapi.ResultAnnotation] != "" || len(c.node().Status.Conditions) != 1 {
		t.Errorf("with an administrator's cordon: %+v", c.node())
	}
}
