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
	cause := cmp.Or(r.Reason, string(r.Shutdown), string(r.Trigger))
	events := []Event{{
		Reason: "DrainStarted", Occasion: r.ID + r.Reason,
		Message: fmt.Sprintf("gracebridge began to drain the node at %s, with a budget of %s. Cause: %s", began, r.Budget, cause),
	}}
	for _, pod := range r.Pods {
		add := func(reason, what string, about ...string) {
			if what != "" {
				events = append(events, Event{
					Namespace: pod.Namespace, Pod: pod.Name, UID: pod.UID,
					Warning: true, Reason: reason, Occasion: r.ID + strings.Join(about, ""),
					Message: fmt.Sprintf("In the drain of its node that began at %s, %s.", began, what),
				})
			}
		}
		add("GracePeriodCutShort", explainEach(pod, whyCutShort))
		// A pod gets each of these events once, so it must have every container.
		if !slices.ContainsFunc(pod.Containers, func(c *report.Container) bool { return c.Outcome == report.Running }) {
			add("GracePeriodOverrun", explainEach(pod, whyLate))
			add("KilledAtShutdown", explainEach(pod, whyKilled))
		}
		for _, c := range pod.Containers {
			// The hook's output may hold secrets. It goes nowhere but here, under kubelet's own reason.
			if c.Hook != nil && c.Hook.Outcome == report.Failed {
				add("FailedPreStopHook", fmt.Sprintf("the preStop hook of container %s failed: %s", c.Name, c.Hook.Error), c.Name)
			}
		}
		if e := pod.Eviction; e != nil && e.Deleted && e.Refusal != "" {
			add("EvictionOverridden", "the pod was "+strings.TrimSuffix(e.String(), "."))
		}
	}
	if r.Outcome != report.Running {
		// A drain that keeps kubelet ends once, and again with the reboot that follows it.
		occasion := fmt.Sprint(r.ID, r.Outcome, r.Stopped())
		troubled := r.Err() != nil || r.SentSIGKILL()+r.Overran() > 0
		events = append(events, Event{Warning: troubled, Reason: "DrainEnded", Occasion: occasion, Message: r.Summary()})
	}
	return events
}

// explainEach joins what there is to say of each container. If that is too long for an event, it still names them all.
func explainEach(pod *report.Pod, explain func(*report.Container) string) string {
	const room = 900
	var names, reasons []string
	for _, c := range pod.Containers {
		if reason := explain(c); reason != "" {
			names, reasons = append(names, c.Name), append(reasons, "container "+c.Name+" "+reason)
		}
	}
	text := strings.Join(reasons, "; ")
	if len(text) > room {
		return "these containers did not end well: " + strings.Join(names, ", ") + "; " + text
	}
	return text
}

func whyCutShort(c *report.Container) string {
	if c.Allowance >= c.Asked {
		return ""
	}
	return fmt.Sprintf("was allowed %s of the %s that it asked for", c.Allowance, c.Asked)
}

func whyLate(c *report.Container) string {
	if !c.Overran {
		return ""
	}
	return "finished late: " + c.Reason + likelyCauses(c)
}

func whyKilled(c *report.Container) string {
	switch c.Outcome {
	case report.Killed, report.Survived:
		return "was sent SIGKILL: " + c.Reason + likelyCauses(c)
	case report.Interrupted:
		return "was still stopping when the drain was cut off"
	default:
		return ""
	}
}

// likelyCauses adds to a container's reason, which has the time that it asked for and got.
func likelyCauses(c *report.Container) (text string) {
	if c.Hook != nil && c.Hook.Outcome == report.Failed {
		text += ", and its preStop hook had failed"
	}
	if c.Hook != nil && c.Hook.Outcome == report.TimedOut {
		text += fmt.Sprintf(", and its preStop hook had not ended after %s", c.Hook.Took)
	}
	if c.IgnoredStopSignal {
		text += ", and its first process ignored its stop signal"
	}
	return text
}
