package kube

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
)

// faultsInterval is the least time between two writes of a pod's faults.
const faultsInterval = time.Hour

// faultsAreDue lets a pod be cleared at once, so that a fault which has passed fails no check.
func faultsAreDue(has, wanted string, written, now time.Time) bool {
	return has != wanted && (wanted == "" || now.Sub(written).Abs() >= faultsInterval)
}

// publishFaults uses an annotation, which lasts as long as its pod. An event would expire.
func (w *Watcher) publishFaults(ctx context.Context, client *Client, pods []*corev1.Pod, assessment Assessment) error {
	for _, pod := range pods {
		uid := string(pod.UID)
		wanted, judged := assessment.Faults[uid]
		known := w.cache.Pods[uid]
		due := judged && faultsAreDue(pod.Annotations[nodeapi.FaultsAnnotation], wanted, known.FaultsWritten, time.Now())
		if !due || pod.DeletionTimestamp != nil {
			continue
		}
		if err := client.setFaults(ctx, pod, wanted); err != nil {
			return err
		}
		if wanted != "" {
			known.FaultsWritten = time.Now().UTC().Truncate(time.Second)
			w.cache.Pods[uid] = known
		}
	}
	return nil
}

func (c *Client) setFaults(ctx context.Context, pod *corev1.Pod, faults string) error {
	ref := plan.Ref{Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID)}
	return c.annotatePod(ctx, ref, object{nodeapi.FaultsAnnotation: orNull(faults)})
}

// removePodMarks is for an uninstall, after which nothing else would.
func (c *Client) removePodMarks(ctx context.Context) error {
	pods, err := c.listPods(ctx)
	errs := []error{err, c.setWarnings(ctx, pods, noWarning)}
	for _, pod := range pods {
		if pod.Annotations[nodeapi.FaultsAnnotation] != "" {
			errs = append(errs, c.setFaults(ctx, pod, ""))
		}
	}
	return errors.Join(errs...)
}
