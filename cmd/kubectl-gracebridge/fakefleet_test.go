package main

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"gracebridge/internal/config"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// fakeFleet is nodes that obey at once, with Deployments of three pods that are replaced at once.
type fakeFleet struct {
	*fakeAPI
	// podsOn has the names of each node's pods.
	podsOn map[string][]string
	// why makes a node fail its request with these words, and stalls makes it stay in its drain.
	why, stalls map[string]string
	// kills is how many containers each drain kills.
	kills int
}

func newFakeFleet(nodes, podsEach int) *fakeFleet {
	f := &fakeFleet{fakeAPI: newFakeAPI(), podsOn: map[string][]string{}, why: map[string]string{}, stalls: map[string]string{}}
	f.patched, f.evicted = f.obey, f.replace
	name := func(i int) string { return fmt.Sprintf("n%d", i%nodes) }
	for i := range nodes {
		f.put("nodes", fakeNode(name(i)), watch.Added)
		f.podsOn[name(i)] = nil
	}
	for d := range nodes * podsEach / 3 {
		meta := metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprint("web", d)}
		f.put("deployments", &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: new(int32(3))}}, watch.Added)
		slice := &discoveryv1.EndpointSlice{ObjectMeta: meta}
		slice.Labels = map[string]string{discoveryv1.LabelServiceName: meta.Name}
		for i := range 3 {
			// The pods of a Deployment are far apart.
			uid := f.start(meta.Name, name(d+i*max(nodes/3, 1)))
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{TargetRef: &corev1.ObjectReference{UID: uid}})
		}
		f.put("endpointslices", slice, watch.Added)
	}
	return f
}

func fakeNode(name string) *corev1.Node {
	summary := nodeapi.Summarise("v1", config.Default(), nil, plan.Limits{}, plan.Plan{})
	availability := nodeapi.Availability{FormatVersion: 1, RemoteControl: true, HoldPoints: nodeapi.HoldPoints, BootID: "1", State: nodeapi.InService}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pool": "a"}, Annotations: map[string]string{
		nodeapi.PlanAnnotation: summary.Encode(), nodeapi.AvailabilityAnnotation: availability.Encode(),
	}}}
	node.Status.NodeInfo.BootID, node.Status.NodeInfo.KernelVersion = availability.BootID, "6.1"
	node.Status.Allocatable = corev1.ResourceList{"pods": resource.MustParse("110"), "cpu": resource.MustParse("32")}
	node.Status.Conditions = []corev1.NodeCondition{
		{Type: corev1.NodeReady, Status: corev1.ConditionTrue}, {Type: nodeapi.Condition, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()},
	}
	return node
}

// start makes a pod of about 4 KiB, which is usual.
func (f *fakeFleet) start(deployment, node string) types.UID {
	uid := rand.Text()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: deployment + "-1-" + strings.ToLower(uid[:8]), UID: types.UID(uid),
		Labels:          map[string]string{"app": deployment, appsv1.DefaultDeploymentUniqueLabelKey: "1"},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: deployment + "-1", Controller: new(true)}},
		ManagedFields:   []metav1.ManagedFieldsEntry{{Manager: strings.Repeat("x", 3000)}},
	}}
	pod.Spec.NodeName, pod.Spec.Containers = node, []corev1.Container{{
		Name: "web", Env: slices.Repeat([]corev1.EnvVar{{Name: "SOME_SETTING", Value: "and a value for it"}}, 20),
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse("100m")}},
	}}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	f.podsOn[node] = append(f.podsOn[node], pod.Name)
	f.put("pods", pod, watch.Added)
	return pod.UID
}

// replace schedules the new pod on the emptiest node that is not cordoned.
func (f *fakeFleet) replace(pod *corev1.Pod) {
	f.podsOn[pod.Spec.NodeName] = slices.DeleteFunc(f.podsOn[pod.Spec.NodeName], func(name string) bool { return name == pod.Name })
	f.put("pods", pod, watch.Deleted)
	emptiest := ""
	for name, pods := range f.podsOn {
		if (emptiest == "" || len(pods) < len(f.podsOn[emptiest])) && !f.node(name).Spec.Unschedulable {
			emptiest = name
		}
	}
	f.start(pod.Labels["app"], emptiest)
}

func (f *fakeFleet) node(name string) *corev1.Node {
	return f.collections["nodes"].objects[name].(*corev1.Node)
}

// obey is the node's daemon and its drain.
func (f *fakeFleet) obey(node *corev1.Node) {
	request, err := nodeapi.ParseRequest(node.Annotations[nodeapi.RequestAnnotation])
	state, _ := nodeapi.AvailabilityOf(node)
	if err != nil || state.Answer.ID == request.ID && state.Answer.Status != nodeapi.Accepted {
		return
	}
	state.Answer = nodeapi.Answer{ID: request.ID, Status: nodeapi.Done}
	result, cordoned := nodeapi.ResultFor(&report.Report{FormatVersion: 1, StartedAt: time.Now(), Outcome: report.Completed}), false
	result.Killed = f.kills
	switch {
	case f.why[node.Name] != "":
		state.Answer.Status, state.Answer.Why = nodeapi.Failed, f.why[node.Name]
	case request.Action == nodeapi.Resume:
	case f.stalls[node.Name] != "":
		state.Answer.Status, result.Report.Outcome, cordoned = nodeapi.Accepted, report.Running, true
	case len(request.Holds) > 0:
		state.Answer.Status, result.Report.Outcome, cordoned = nodeapi.Accepted, report.Running, true
		result.Hold = &nodeapi.Hold{Drain: request.DrainID()}
		for _, name := range f.podsOn[node.Name] {
			result.Hold.Offer(string(f.collections["pods"].objects[name].GetUID()), 30*time.Second)
		}
	case request.Action == nodeapi.Drain:
		cordoned = true
	default:
		state.BootID += "1"
		node.Status.NodeInfo.KernelVersion = "6.2"
		delete(node.Labels, nodeapi.RebootRequiredLabel)
	}
	node.Spec.Unschedulable, node.Status.NodeInfo.BootID = cordoned, state.BootID
	node.Annotations[nodeapi.AvailabilityAnnotation], node.Annotations[nodeapi.ResultAnnotation] = state.Encode(), result.Encode()
	if delete(node.Annotations, nodeapi.DrainAnnotation); cordoned {
		node.Annotations[nodeapi.DrainAnnotation] = "{}"
	}
	f.put("nodes", node, watch.Modified)
}
