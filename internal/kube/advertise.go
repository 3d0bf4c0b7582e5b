package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gracebridge/grace"
	"gracebridge/internal/drain/journal"
	"gracebridge/internal/drain/plan"
	"gracebridge/internal/drain/report"
	"gracebridge/internal/term"
)

// GraceLabel is on the Node: the seconds that an ordinary workload is guaranteed at a shutdown.
const GraceLabel = "gracebridge.io/grace-period-seconds"

// PendingAnnotation is on the Node while containers from before the install lack their settings.
const PendingAnnotation = "gracebridge.io/pending"

// Standing is what the node can promise at the moment.
type Standing struct {
	// Known is false until the daemon has been able to look once.
	Known bool
	// Protected is false if a shutdown would not drain the node.
	Protected bool
	// AwaitsReload is set if containers are unprotected until a reload that liveReload forbids.
	AwaitsReload bool
	Limits       plan.Limits
}

// promise holds the values of GraceLabel and PendingAnnotation. An empty one is not on the Node.
type promise struct{ seconds, pending string }

func (w *Watcher) promise(standing Standing) (p promise) {
	if !standing.Protected {
		return p
	}
	guarantee := w.planner.Guarantee(plan.Profile{}, w.Config.ShutdownGracePeriod, standing.Limits)
	if p.seconds = strconv.FormatInt(int64(guarantee.Time/time.Second), 10); standing.AwaitsReload {
		p.pending = "protected from the next boot or reload"
	}
	return p
}

func (w *Watcher) labelIsDue(standing Standing) bool {
	return standing.Known && (w.promise(standing) != w.labelledWith || time.Since(w.labelled) > labelInterval)
}

func (w *Watcher) label(ctx context.Context, client *Client, standing Standing) error {
	if !w.labelIsDue(standing) {
		return nil
	}
	err := client.advertise(ctx, w.promise(standing))
	if err == nil {
		w.labelled, w.labelledWith = time.Now(), w.promise(standing)
	}
	return err
}

// RemoveGraceLabel withdraws the node's promise.
func (c *Client) RemoveGraceLabel(ctx context.Context) error { return c.advertise(ctx, promise{}) }

func (c *Client) advertise(ctx context.Context, p promise) error {
	// In a patch, null removes the key.
	orNull := func(value string) *string {
		if value == "" {
			return nil
		}
		return &value
	}
	return c.patch(ctx, c.thisNode, object{"metadata": object{
		"labels": object{GraceLabel: orNull(p.seconds)}, "annotations": object{PendingAnnotation: orNull(p.pending)},
	}}).Error()
}

func profileOf(pod *corev1.Pod) plan.Profile {
	return plan.Profile{Facts: factsOf(pod), Namespace: pod.Namespace, Static: runtimeUID(pod) != string(pod.UID)}
}

func askedBy(pod *corev1.Pod) time.Duration {
	return grace.Seconds(*pod.Spec.TerminationGracePeriodSeconds)
}

func (w *Watcher) phaseOf(pod *corev1.Pod) string {
	return w.planner.Phases()[w.planner.PhaseOf(profileOf(pod))]
}

// demandOf returns the pods that a drain would have to stop, and what they ask for.
func (w *Watcher) demandOf(pods []*corev1.Pod) ([]*corev1.Pod, plan.Demand) {
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return pod.Spec.TerminationGracePeriodSeconds == nil || finished(pod)
	})
	demand := plan.Demand{}
	for _, pod := range pods {
		demand.Add(w.phaseOf(pod), askedBy(pod))
	}
	return pods, demand
}

// warnOfTooMuch tells each pod, once, if a shutdown could give it less than it asks for.
func (w *Watcher) warnOfTooMuch(ctx context.Context, client *Client, pods []*corev1.Pod, standing Standing) error {
	if !standing.Protected {
		return nil
	}
	pods, demand := w.demandOf(pods)
	budget := w.Config.ShutdownGracePeriod
	for _, pod := range pods {
		profile, asked := profileOf(pod), askedBy(pod)
		known, worst := w.cache.Pods[runtimeUID(pod)], w.planner.Guarantee(profile, budget, standing.Limits)
		if known.Warned || asked <= worst.Time {
			continue
		}
		message := tooMuch(client.node, asked, w.planner.Promise(profile, demand, budget, standing.Limits), worst)
		if err := client.warn(ctx, pod.ObjectMeta, "GracePeriodExceedsBudget", "", message); err != nil {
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

// announce tells each pod that the last drain killed it, once.
func (w *Watcher) announce(ctx context.Context, client *Client, pods []*corev1.Pod) error {
	history := journal.HistoryAt(w.Paths)
	ids, err := history.IDs()
	if err != nil || len(ids) == 0 || ids[0] == w.cache.Announced || w.draining() {
		return err
	}
	last, err := history.LastToStopPods()
	// The events of an earlier drain may have expired, and must not be sent again.
	if announced := slices.Index(ids, w.cache.Announced); err != nil || announced >= 0 && slices.Index(ids, last.ID) >= announced {
		if w.cache.Announced = ids[0]; errors.Is(err, report.ErrNone) {
			return nil
		}
		return err
	}
	apiUIDs := map[string]types.UID{}
	for _, pod := range pods {
		apiUIDs[runtimeUID(pod)] = pod.UID
	}
	for _, pod := range last.Pods {
		if why := whyKilled(pod); why != "" {
			meta := metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: cmp.Or(apiUIDs[pod.UID], types.UID(pod.UID))}
			message := fmt.Sprintf("When node %s was drained at %s, %s.", client.node, last.StartedAt.Format(time.RFC3339), why)
			if err := client.warn(ctx, meta, "KilledAtShutdown", last.ID, message); err != nil {
				return err
			}
		}
	}
	w.cache.Announced = ids[0]
	return nil
}
