package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

// demandOf returns the pods that a drain would have to stop, and what they ask for.
func (w *Watcher) demandOf(pods []*corev1.Pod) ([]*corev1.Pod, plan.Demand) {
	pods = slices.DeleteFunc(slices.Clone(pods), plan.IsFinished)
	described := make([]plan.Pod, len(pods))
	for i, pod := range pods {
		described[i] = plan.FromAPI(pod)
	}
	return pods, w.planner.Demand(described)
}

// warnOfTooMuch tells each pod, once, if a shutdown could give it less than it asks for.
func (w *Watcher) warnOfTooMuch(ctx context.Context, client *Client, pods []*corev1.Pod, assessment Assessment) error {
	if !assessment.Drains {
		return nil
	}
	pods, demand := w.demandOf(pods)
	budget := w.Config.ShutdownGracePeriod
	for _, pod := range pods {
		described := plan.FromAPI(pod)
		profile, asked := described.Profile, described.Asked()
		known, worst := w.cache.Pods[runtimeUID(pod)], w.planner.Guarantee(profile, budget, assessment.Limits)
		if known.Warned || asked <= worst.Time {
			continue
		}
		message := tooMuch(client.node, asked, w.planner.Promise(profile, demand, budget, assessment.Limits), worst)
		event := Event{
			Namespace: pod.Namespace, Pod: pod.Name, UID: runtimeUID(pod),
			Warning: true, Reason: "GracePeriodExceedsBudget", Message: message,
		}
		if err := client.SendEvent(ctx, event); err != nil {
			return err
		}
		known.Warned = true
		w.cache.Pods[runtimeUID(pod)] = known
	}
	return nil
}

func tooMuch(node string, asked time.Duration, today, worst plan.Promise) string {
	message := fmt.Sprintf("The pod asks for %s to stop. If node %s shuts down with the pods that it has now, the pod gets %s.",
		term.Seconds(asked), node, term.Seconds(min(asked, today.Time)))
	if today.LimitedBy == plan.ByKubelet && today.Time < asked {
		message += " That is all that kubelet's own graceful shutdown allows."
	}
	if today.LimitedBy == plan.ByPlatform && today.Time < asked {
		message += " That is because the platform may cut the power soon after its warning."
	}
	if worst.Time < today.Time {
		message += fmt.Sprintf(" In the worst case, if the other phases fill up with slow pods, it gets %s.", term.Seconds(worst.Time))
	}
	return message
}

// resendEvents sends the last drain's events once more, in case the drain could not reach the API server.
func (w *Watcher) resendEvents(ctx context.Context, client *Client) error {
	ids, err := w.Reports.IDs()
	if err != nil || len(ids) == 0 || ids[0] == w.cache.Announced || w.Draining() {
		return err
	}
	last, err := w.Reports.LastToStopPods()
	// The events of an earlier drain may have expired, and must not be sent again.
	if announced := slices.Index(ids, w.cache.Announced); err != nil || announced >= 0 && slices.Index(ids, last.ID) >= announced {
		w.cache.Announced = ids[0]
		if errors.Is(err, report.ErrNone) {
			return nil
		}
		return err
	}
	for _, event := range EventsOf(last) {
		if err := client.SendEvent(ctx, event); err != nil {
			return err
		}
	}
	w.cache.Announced = ids[0]
	return nil
}
