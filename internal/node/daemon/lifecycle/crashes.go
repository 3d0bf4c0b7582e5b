package lifecycle

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/nodeapi"
)

// A pod with no probe is ready as soon as it starts, so readiness alone does not show that it has survived a reboot.
const (
	// steadyTime is how long a container that has crashed must then run.
	steadyTime = time.Minute
	// trialTime is how long a pod is watched after the return, and after each crash. It outlasts kubelet's longest back-off.
	trialTime = 10 * time.Minute
)

func (s state) returnBegan(o observation) time.Time { return o.now.Add(s.Began - o.uptime) }

// exitsOf returns the latest exits of the pod's regular containers.
func exitsOf(pod *corev1.Pod) (exits []*corev1.ContainerStateTerminated) {
	for _, c := range pod.Status.ContainerStatuses {
		exits = append(exits, c.State.Terminated, c.LastTerminationState.Terminated)
	}
	return slices.DeleteFunc(exits, func(exit *corev1.ContainerStateTerminated) bool { return exit == nil })
}

// lastCrash returns when a container that had started since that time last exited, or zero. A Job's may exit.
func lastCrash(pod *corev1.Pod, since time.Time) (at time.Time) {
	for _, exit := range exitsOf(pod) {
		finished := exit.ExitCode == 0 && pod.Spec.RestartPolicy != corev1.RestartPolicyAlways
		if exit.StartedAt.After(since) && exit.FinishedAt.After(at) && !finished {
			at = exit.FinishedAt.Time
		}
	}
	return at
}

// failedLately passes over the exit that the node's last shutdown caused, if that was a clean one.
func failedLately(pod *corev1.Pod, now time.Time) bool {
	return slices.ContainsFunc(exitsOf(pod), func(exit *corev1.ContainerStateTerminated) bool {
		return exit.ExitCode != 0 && now.Sub(exit.FinishedAt.Time) < trialTime
	})
}

func runsSteadily(pod *corev1.Pod, now time.Time) bool {
	return !slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return c.State.Running == nil || now.Sub(c.State.Running.StartedAt.Time) < steadyTime
	})
}

func (s state) hasProvedItself(pod *corev1.Pod, o observation) bool {
	sinceReturn, sinceCrash := o.uptime-s.Noticed, o.now.Sub(lastCrash(pod, s.returnBegan(o)))
	return s.Name == nodeapi.InService && min(sinceReturn, sinceCrash) > trialTime
}
