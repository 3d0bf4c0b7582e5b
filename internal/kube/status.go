package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"gracebridge/internal/drain/journal"
)

const (
	drainReason  = "NodeShuttingDown"
	drainMessage = "gracebridge is stopping the node's pods"
)

// MarkNotReady lasts until kubelet next reports the node's status.
func (c *Client) MarkNotReady(ctx context.Context, cause string) error {
	now := metav1.Now()
	return c.patch(ctx, func(r *rest.Request) *rest.Request { return c.thisNode(r).SubResource("status") },
		object{"status": object{"conditions": []corev1.NodeCondition{{
			Type: corev1.NodeReady, Status: corev1.ConditionFalse, Reason: drainReason, Message: drainMessage + " (" + cause + ")",
			LastHeartbeatTime: now, LastTransitionTime: now,
		}}}}).Error()
}

// Withdraw takes the pod out of its Services, and marks it as disrupted.
func (c *Client) Withdraw(ctx context.Context, pod journal.Pod) error {
	// The control plane clears the condition from a pod that lives on, unless it has
	// kubelet's reason. Only a pod that cannot restart must keep it through a reboot.
	reason := drainReason
	if pod.NeverRestarts {
		reason = corev1.PodReasonTerminationByKubelet
	}
	// A static pod's mirror in the API server has another UID.
	uid := pod.UID
	if pod.Static {
		uid = ""
	}
	_, err := c.patchPod(ctx, pod.Namespace, pod.Name, uid, object{"conditions": []corev1.PodCondition{
		condition(corev1.PodReady, corev1.ConditionFalse, drainReason),
		condition(corev1.DisruptionTarget, corev1.ConditionTrue, reason),
	}})
	return ignoreGone(err)
}

// HandOver marks a stopped pod as terminal if a controller will then replace it.
func (c *Client) HandOver(ctx context.Context, stopped journal.Pod, exitCodes map[string]int32) (bool, error) {
	// An empty patch, for the pod in its reply: its containers' statuses can only be
	// written whole.
	pod, err := c.patchPod(ctx, stopped.Namespace, stopped.Name, "", object{})
	if err != nil || string(pod.UID) != stopped.UID || !replaceable(pod) {
		return false, ignoreGone(err)
	}
	_, err = c.patchPod(ctx, stopped.Namespace, stopped.Name, stopped.UID, terminalStatus(pod, exitCodes))
	return err == nil, ignoreGone(err)
}

func replaceable(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	return !ended && owner != nil && owner.Kind != "DaemonSet" && owner.Kind != "Node"
}

// terminalStatus is kubelet's: Succeeded only if every regular container exited 0.
func terminalStatus(pod *corev1.Pod, exitCodes map[string]int32) object {
	end := func(statuses []corev1.ContainerStatus) (succeeded bool) {
		succeeded = len(statuses) > 0
		for i := range statuses {
			s := &statuses[i]
			if code, exited := exitCodes[s.Name]; exited && s.State.Terminated == nil {
				terminated := &corev1.ContainerStateTerminated{ExitCode: code, Reason: "Error", FinishedAt: metav1.Now(), ContainerID: s.ContainerID}
				if code == 0 {
					terminated.Reason = "Completed"
				}
				if s.State.Running != nil {
					terminated.StartedAt = s.State.Running.StartedAt
				}
				s.State, s.Ready, s.Started = corev1.ContainerState{Terminated: terminated}, false, new(false)
			}
			succeeded = succeeded && s.State.Terminated != nil && s.State.Terminated.ExitCode == 0
		}
		return succeeded
	}
	phase := corev1.PodFailed
	if end(pod.Status.InitContainerStatuses); end(pod.Status.ContainerStatuses) {
		phase = corev1.PodSucceeded
	}
	return object{
		"phase":                 phase,
		"reason":                "Terminated",
		"message":               "Pod was terminated in response to imminent node shutdown.",
		"containerStatuses":     pod.Status.ContainerStatuses,
		"initContainerStatuses": pod.Status.InitContainerStatuses,
		"conditions": []corev1.PodCondition{
			condition(corev1.PodReady, corev1.ConditionFalse, drainReason),
			condition(corev1.ContainersReady, corev1.ConditionFalse, drainReason),
			condition(corev1.DisruptionTarget, corev1.ConditionTrue, corev1.PodReasonTerminationByKubelet),
		},
	}
}

func condition(kind corev1.PodConditionType, status corev1.ConditionStatus, reason string) corev1.PodCondition {
	return corev1.PodCondition{Type: kind, Status: status, Reason: reason, Message: drainMessage, LastTransitionTime: metav1.Now()}
}

// patchPod fails, given a UID, if another pod has taken the name.
func (c *Client) patchPod(ctx context.Context, namespace, name, uid string, status object) (*corev1.Pod, error) {
	patch := object{"status": status}
	if uid != "" {
		patch["metadata"] = object{"uid": uid}
	}
	pod := new(corev1.Pod)
	return pod, c.patch(ctx, func(r *rest.Request) *rest.Request {
		return r.Namespace(namespace).Resource("pods").Name(name).SubResource("status")
	}, patch).Into(pod)
}

func ignoreGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
