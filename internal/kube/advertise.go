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
)

// GraceLabel is on the Node: the seconds that an ordinary workload is guaranteed at a shutdown.
const GraceLabel = "gracebridge.io/grace-period-seconds"

// sure allows for a slow API server, and for a timeout's rounding down.
func (w *Watcher) sure(pod plan.Profile) time.Duration {
	return max(w.planner.Guarantee(pod, w.Config.ShutdownGracePeriod)-w.Config.APIServerTimeout-time.Second, 0)
}

func (w *Watcher) label(ctx context.Context, client *Client) error {
	if time.Since(w.labelled) < labelInterval {
		return nil
	}
	sure := w.sure(plan.Profile{})
	err := client.setGraceLabel(ctx, new(strconv.FormatInt(int64(sure/time.Second), 10)))
	if err == nil {
		w.labelled = time.Now()
	}
	return err
}

// RemoveGraceLabel withdraws the node's promise.
func (c *Client) RemoveGraceLabel(ctx context.Context) error { return c.setGraceLabel(ctx, nil) }

func (c *Client) setGraceLabel(ctx context.Context, value *string) error {
	return c.patch(ctx, c.thisNode, object{"metadata": object{"labels": object{GraceLabel: value}}}).Error()
}

func (w *Watcher) warnOfTooMuch(ctx context.Context, client *Client, pods []*corev1.Pod) error {
	for _, pod := range pods {
		known := w.cache.Pods[runtimeUID(pod)]
		if known.Warned || pod.Spec.TerminationGracePeriodSeconds == nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		asked := grace.Seconds(*pod.Spec.TerminationGracePeriodSeconds)
		profile := plan.Profile{Facts: known.Facts, Namespace: pod.Namespace, Static: runtimeUID(pod) != string(pod.UID)}
		sure := w.sure(profile)
		if asked <= sure {
			continue
		}
		message := fmt.Sprintf("The pod asks for %s to stop. If node %s shuts down, it is sure of only %s.", asked, client.node, sure.Truncate(time.Second))
		if err := client.warn(ctx, pod.ObjectMeta, "GracePeriodExceedsBudget", "", message); err != nil {
			return err
		}
		known.Warned = true
		w.cache.Pods[runtimeUID(pod)] = known
	}
	return nil
}

// announce tells each pod that the last drain killed it, once.
func (w *Watcher) announce(ctx context.Context, client *Client, pods []*corev1.Pod) error {
	history := journal.HistoryAt(w.Paths)
	ids, err := history.IDs()
	if err != nil || len(ids) == 0 || ids[0] == w.cache.Announced || journal.StoreAt(w.Paths).Draining() {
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
