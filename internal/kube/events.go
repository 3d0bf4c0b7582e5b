package kube

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/drain/report"
)

// warn sends a Warning event about a pod. Its name comes from the occasion, so
// sending it again adds nothing.
func (c *Client) warn(ctx context.Context, pod metav1.ObjectMeta, reason, occasion, message string) error {
	now := metav1.Now()
	id := sha256.Sum256([]byte(string(pod.UID) + reason + occasion))
	err := c.rest.Post().Namespace(pod.Namespace).Resource("events").Body(&corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", strings.TrimRight(fmt.Sprintf("%.200s", pod.Name), ".-"), id[:8])},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Type:           corev1.EventTypeWarning,
		Reason:         reason,
		Message:        message,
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

// whyKilled explains each container that did not finish. It returns "" if all did.
func whyKilled(pod *report.Pod) string {
	var reasons []string
	for _, c := range pod.Containers {
		switch c.Outcome {
		case report.Killed, report.Survived:
			reasons = append(reasons, fmt.Sprintf("container %s was sent SIGKILL: %s", c.Name, c.Reason))
		case report.Interrupted:
			reasons = append(reasons, fmt.Sprintf("container %s was still stopping when the drain was cut off", c.Name))
		}
	}
	return strings.Join(reasons, "; ")
}
