// Package workload says what a pod belongs to, and when that can spare it. It is pure.
package workload

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
)

// ID names a workload, as in "Deployment shop/web".
type ID string

// The kinds whose own objects say how many pods they should have.
const (
	Deployment  = "Deployment"
	StatefulSet = "StatefulSet"
)

// NewID takes a kind with its API group, unless that is apps.
func NewID(kind, namespace, name string) ID { return ID(kind + " " + namespace + "/" + name) }

// Split returns the kind, and NAMESPACE/NAME.
func (id ID) Split() (kind, key string) {
	kind, key, _ = strings.Cut(string(id), " ")
	return kind, key
}

// Name leaves out the kind and the namespace.
func (id ID) Name() string { return string(id[strings.LastIndex(string(id), "/")+1:]) }

// Of returns "" for a pod that has no controller, belongs to its node, or is meant to end.
func Of(pod *corev1.Pod) ID {
	if released, found := nodeapi.ReleasedOf(pod); found {
		return NewID(Deployment, pod.Namespace, released.Deployment)
	}
	described := plan.FromAPI(pod)
	if described.Controller == "" || described.Static || described.DaemonSet || described.RunsToCompletion() {
		return ""
	}
	kind, owner := strings.TrimSuffix(string(described.Controller), ".apps"), metav1.GetControllerOf(pod).Name
	hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
	if deployment, found := strings.CutSuffix(owner, "-"+hash); found && kind == "ReplicaSet" {
		return NewID(Deployment, pod.Namespace, deployment)
	}
	return NewID(kind, pod.Namespace, owner)
}

// Pod is what a workload's pace depends on.
type Pod struct {
	UID        types.UID
	Name, Node string
	Ready      bool
	ReadySince time.Time
	// Leaving is set if it has been Deleted, or is about to go down with its node.
	Leaving, Deleted bool
	// Released is set if its ReplicaSet has been made to let go of it.
	Released bool
	// Trouble is the scheduler's or kubelet's reason why it is not ready.
	Trouble string
}

// PodOf describes a pod that has not finished.
func PodOf(pod *corev1.Pod) Pod {
	p := Pod{UID: pod.UID, Name: pod.Name, Node: pod.Spec.NodeName, Deleted: pod.DeletionTimestamp != nil}
	p.Leaving = p.Deleted
	_, p.Released = nodeapi.ReleasedOf(pod)
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue {
			p.Ready, p.ReadySince = true, c.LastTransitionTime.Time
		}
	}
	if !p.Ready {
		p.Trouble = fmt.Sprintf("%.300s", troubleOf(pod))
	}
	return p
}

func troubleOf(pod *corev1.Pod) string {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			return cmp.Or(c.Message, c.Reason)
		}
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := c.State.Waiting; waiting != nil && waiting.Message != "" {
			return waiting.Reason + ": " + waiting.Message
		}
		if exit := c.State.Terminated; exit != nil && exit.ExitCode != 0 {
			return fmt.Sprintf("its container %s has exited with the status %d", c.Name, exit.ExitCode)
		}
	}
	return ""
}

// Spec is how a workload's own rolling update goes.
type Spec struct {
	Replicas int
	// Pace is how many of its pods may be unavailable at once. It is at least one.
	Pace     int
	MinReady time.Duration
	// Surges is set if it starts a new pod before it ends an old one.
	Surges bool
	// Trouble is its controller's reason why it cannot create a pod.
	Trouble string
}

// OneAtATime is the Spec of any kind but a Deployment.
func OneAtATime(replicas int) Spec { return Spec{Replicas: replicas, Pace: 1} }

// SpecOfDeployment rounds as the Deployment's controller does.
func SpecOfDeployment(d *appsv1.Deployment) Spec {
	spec := OneAtATime(int(*cmp.Or(d.Spec.Replicas, new(int32(1)))))
	spec.MinReady = time.Duration(d.Spec.MinReadySeconds) * time.Second
	if rolling := d.Spec.Strategy.RollingUpdate; rolling != nil {
		// The API server has validated these.
		unavailable, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxUnavailable, spec.Replicas, false)
		surge, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxSurge, spec.Replicas, true)
		spec.Pace, spec.Surges = max(unavailable, 1), surge > 0
	}
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
			spec.Trouble = fmt.Sprintf("%.300s", c.Message)
		}
	}
	return spec
}

// SpecOfStatefulSet goes one pod at a time, as most hold a quorum.
func SpecOfStatefulSet(s *appsv1.StatefulSet) Spec {
	spec := OneAtATime(int(*cmp.Or(s.Spec.Replicas, new(int32(1)))))
	spec.MinReady = time.Duration(s.Spec.MinReadySeconds) * time.Second
	return spec
}
