package kube

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"gracebridge/internal/plan"
)

const (
	drainReason  = "NodeShuttingDown"
	drainMessage = "gracebridge is stopping the node's pods"
)

// MarkUnready takes the pod out of its Services, and marks it as disrupted.
func (c *Client) MarkUnready(ctx context.Context, pod plan.Ref, neverRestarts bool) error {
	// The control plane clears the condition from a pod that lives on, unless it has
	// kubelet's reason. Only a pod that cannot restart must keep it through a reboot.
	reason := drainReason
	if neverRestarts {
		reason = corev1.PodReasonTerminationByKubelet
	}
	return c.patchStatus(ctx, pod, object{"conditions": []corev1.PodCondition{
		condition(corev1.PodReady, corev1.ConditionFalse, drainReason),
		condition(corev1.DisruptionTarget, corev1.ConditionTrue, reason),
	}})
}

// Exit is how a container ended.
type Exit struct {
	Code int32
	// Message is its termination message.
	Message string
	// CutOff is set if its work was interrupted, so that even a code of 0 is no success.
	CutOff bool
}

// Finish does what kubelet would for a pod that has stopped for good. It gives the pod
// its final phase, and removes it if it has been deleted. The exits are by container name.
func (c *Client) Finish(ctx context.Context, stopped plan.Ref, exits map[string]Exit) error {
	// An empty patch, for the pod in its reply: its containers' statuses can only be written whole.
	pod := new(corev1.Pod)
	if err := c.patch(ctx, statusOf(stopped), object{}).Into(pod); err != nil || string(pod.UID) != stopped.UID {
		return c.unlessGone(ctx, stopped, err)
	}
	if err := c.patchStatus(ctx, stopped, terminalStatus(pod, exits)); err != nil || pod.DeletionTimestamp == nil {
		return err
	}
	return c.Delete(ctx, stopped, 0)
}

// terminalStatus is kubelet's: Succeeded only if every regular container exited 0, with its work done.
func terminalStatus(pod *corev1.Pod, exits map[string]Exit) object {
	end := func(statuses []corev1.ContainerStatus) (succeeded bool) {
		succeeded = len(statuses) > 0
		for i := range statuses {
			s := &statuses[i]
			if exit, exited := exits[s.Name]; exited {
				s.State, s.Ready, s.Started = corev1.ContainerState{Terminated: terminated(*s, exit)}, false, new(false)
			}
			exitedZero := s.State.Terminated != nil && s.State.Terminated.ExitCode == 0
			succeeded = succeeded && exitedZero && !exits[s.Name].CutOff
		}
		return succeeded
	}
	phase := corev1.PodFailed
	end(pod.Status.InitContainerStatuses)
	if end(pod.Status.ContainerStatuses) {
		phase = corev1.PodSucceeded
	}
	if plan.IsFinished(pod) {
		phase = pod.Status.Phase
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

// terminated returns a container's last state. If the pod has one already, it corrects only the code and adds the message.
func terminated(status corev1.ContainerStatus, exit Exit) *corev1.ContainerStateTerminated {
	state := status.State.Terminated
	if state == nil {
		state = &corev1.ContainerStateTerminated{Reason: "Error", FinishedAt: metav1.Now(), ContainerID: status.ContainerID}
		if exit.Code == 0 && !exit.CutOff {
			state.Reason = "Completed"
		}
	}
	if status.State.Running != nil {
		state.StartedAt = status.State.Running.StartedAt
	}
	state.ExitCode, state.Message = exit.Code, cmp.Or(state.Message, exit.Message)
	return state
}

func condition(kind corev1.PodConditionType, status corev1.ConditionStatus, reason string) corev1.PodCondition {
	return corev1.PodCondition{Type: kind, Status: status, Reason: reason, Message: drainMessage, LastTransitionTime: metav1.Now()}
}

func podNamed(pod plan.Ref) func(*rest.Request) *rest.Request {
	return func(r *rest.Request) *rest.Request { return r.Namespace(pod.Namespace).Resource("pods").Name(pod.Name) }
}

func statusOf(pod plan.Ref) func(*rest.Request) *rest.Request {
	return func(r *rest.Request) *rest.Request { return podNamed(pod)(r).SubResource("status") }
}

// patchStatus does nothing if the pod has gone, or another has taken its name.
func (c *Client) patchStatus(ctx context.Context, pod plan.Ref, status object) error {
	patch := object{"status": status}
	// A static pod's mirror in the API server has another UID.
	if !pod.Static {
		patch["metadata"] = object{"uid": pod.UID}
	}
	return c.unlessGone(ctx, pod, c.patch(ctx, statusOf(pod), patch).Error())
}

func ignoreGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
