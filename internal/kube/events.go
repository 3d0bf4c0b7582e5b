package kube

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

// Event is about a pod, or about the Node if Pod is empty.
type Event struct {
	// UID is the one that the runtime knows. kubectl looks for that one too, for a static pod.
	Namespace, Pod, UID string
	Warning             bool
	Reason, Message     string
	// Occasion tells apart the events that have the same subject and reason.
	Occasion string
}

// Key is the same for an event that is sent again.
func (e Event) Key() string { return e.UID + " " + e.Reason + " " + e.Occasion }

// SendEvent sends an event. Its name comes from its key, so sending it again adds nothing.
func (c *Client) SendEvent(ctx context.Context, e Event) error {
	subject := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: e.Namespace, Name: e.Pod, UID: types.UID(e.UID)}
	if e.Pod == "" {
		// Kubelet gives the Node's name as its UID, and kubectl describe looks for that.
		subject = corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: c.node, UID: types.UID(c.node)}
	}
	kind, now, id := corev1.EventTypeNormal, metav1.Now(), sha256.Sum256([]byte(c.node+" "+e.Key()))
	if e.Warning {
		kind = corev1.EventTypeWarning
	}
	err := c.rest.Post().Namespace(cmp.Or(e.Namespace, metav1.NamespaceDefault)).Resource("events").Body(&corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", strings.TrimRight(fmt.Sprintf("%.200s", subject.Name), ".-"), id[:8])},
		InvolvedObject: subject,
		Type:           kind,
		Reason:         e.Reason,
		Message:        fmt.Sprintf("%.1024s", term.Clean(e.Message)),
		Source:         corev1.EventSource{Component: "gracebridge", Host: c.node},
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}).Do(ctx).Error()
	if apierrors.IsAlreadyExists(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return ignoreGone(err)
}

// EventsOf returns the events of a drain, as far as it has got.
func EventsOf(r *report.Report) []Event {
	began := r.StartedAt.Format(time.RFC3339)
	events := []Event{{Reason: "DrainStarted", Occasion: r.ID, Message: fmt.Sprintf("gracebridge began to drain the node at %s, with a budget of %s. Cause: %s",
		began, r.Budget, cmp.Or(r.Reason, string(r.Shutdown), string(r.Trigger)))}}
	for _, pod := range r.Pods {
		add := func(reason, what string) {
			if what != "" {
				events = append(events, Event{
					Namespace: pod.Namespace, Pod: pod.Name, UID: pod.UID, Warning: true, Reason: reason, Occasion: r.ID,
					Message: fmt.Sprintf("In the drain of its node that began at %s, %s.", began, what),
				})
			}
		}
		add("GracePeriodCutShort", whyCutShort(pod))
		add("GracePeriodOverrun", whyLate(pod))
		add("KilledAtShutdown", whyKilled(pod))
		if e := pod.Eviction; e != nil && e.Deleted && e.Refusal != "" {
			add("EvictionOverridden", "the pod was "+strings.TrimSuffix(e.String(), "."))
		}
	}
	if r.Outcome != report.Running {
		events = append(events, Event{Warning: r.Err() != nil || r.SentSIGKILL()+r.Overran() > 0, Reason: "DrainEnded", Occasion: r.ID + string(r.Outcome), Message: r.Summary()})
	}
	return events
}

func whyCutShort(pod *report.Pod) string {
	i := slices.IndexFunc(pod.Containers, func(c *report.Container) bool { return c.Allowance < c.Asked })
	if i < 0 {
		return ""
	}
	c := pod.Containers[i]
	return fmt.Sprintf("container %s was allowed %s of the %s that it asked for", c.Name, c.Allowance, c.Asked)
}

func whyLate(pod *report.Pod) string {
	i := slices.IndexFunc(pod.Containers, func(c *report.Container) bool { return c.Overran })
	if i < 0 {
		return ""
	}
	return fmt.Sprintf("container %s finished late: %s", pod.Containers[i].Name, pod.Containers[i].Reason)
}

// whyKilled explains each container that did not finish. It returns "" if all did, or if one is still stopping.
func whyKilled(pod *report.Pod) string {
	var reasons []string
	for _, c := range pod.Containers {
		switch c.Outcome {
		case report.Running:
			return ""
		case report.Killed, report.Survived:
			reasons = append(reasons, fmt.Sprintf("container %s was sent SIGKILL: %s", c.Name, c.Reason))
		case report.Interrupted:
			reasons = append(reasons, fmt.Sprintf("container %s was still stopping when the drain was cut off", c.Name))
		}
	}
	return strings.Join(reasons, "; ")
}
