package kube

import (
	"bytes"
	"context"
	"maps"
	"path"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/plan"
)

// These annotations tell a pod that its node is going down. They hold the fields of a plan.Warning.
const (
	ReasonAnnotation   = "gracebridge.io/shutdown-reason"
	BeginsAnnotation   = "gracebridge.io/shutdown-begins"
	DeadlineAnnotation = "gracebridge.io/shutdown-deadline"
	RepeatsAnnotation  = "gracebridge.io/shutdown-repeats"
)

var warningAnnotations = []string{ReasonAnnotation, BeginsAnnotation, DeadlineAnnotation, RepeatsAnnotation}

// annotationsOf returns none for the zero warning.
func annotationsOf(w plan.Warning) map[string]string {
	if w.Begins.IsZero() {
		return nil
	}
	annotations := map[string]string{
		ReasonAnnotation:   w.Reason,
		BeginsAnnotation:   w.Begins.UTC().Format(time.RFC3339),
		DeadlineAnnotation: w.Deadline.UTC().Format(time.RFC3339),
	}
	if w.Repeats > 0 {
		annotations[RepeatsAnnotation] = strconv.Itoa(w.Repeats)
	}
	return annotations
}

// warningOn returns the pod's annotations, less all that are not a warning's.
func warningOn(pod *corev1.Pod) map[string]string {
	kept := maps.Clone(pod.Annotations)
	maps.DeleteFunc(kept, func(key, _ string) bool { return !slices.Contains(warningAnnotations, key) })
	return kept
}

// Warn annotates a pod. The zero warning takes the annotations off.
func (c *Client) Warn(ctx context.Context, pod plan.Ref, warning plan.Warning) error {
	annotations := object{}
	for _, key := range warningAnnotations {
		annotations[key] = nil
	}
	for key, value := range annotationsOf(warning) {
		annotations[key] = value
	}
	return c.annotatePod(ctx, pod, annotations)
}

// annotatePod writes the pod's status, which is all that a node may write. That is allowed to change its annotations too.
func (c *Client) annotatePod(ctx context.Context, pod plan.Ref, annotations object) error {
	change := object{"metadata": object{"uid": pod.UID, "annotations": annotations}}
	return c.unlessGone(ctx, pod, c.patch(ctx, statusOf(pod), change).Error())
}

// setWarnings gives each pod the warning that it should have, unless it has it.
func (c *Client) setWarnings(ctx context.Context, pods []*corev1.Pod, warningFor func(*corev1.Pod) plan.Warning) (err error) {
	for _, pod := range pods {
		// Kubelet does not read a static pod back from the API server.
		if warning := warningFor(pod); runtimeUID(pod) == string(pod.UID) && !maps.Equal(warningOn(pod), annotationsOf(warning)) {
			if failed := c.Warn(ctx, plan.Ref{Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID)}, warning); err == nil {
				err = failed
			}
		}
	}
	return err
}

func noWarning(*corev1.Pod) plan.Warning { return plan.Warning{} }

// warnOfEnding tells the pods of a drain that is planned, and takes the warnings back once none is.
// From a drain's start until the node is back, the warnings are that drain's.
func (w *Watcher) warnOfEnding(ctx context.Context, client *Client, pods []*corev1.Pod) error {
	ending := w.Ending()
	planned := !ending.Begins.IsZero()
	warned := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return len(warningOn(pod)) > 0 })
	hasBegun := planned && ending.Begins.Before(time.Now())
	if !planned && !warned || hasBegun || w.Drained(ctx) {
		return nil
	}
	if !planned {
		return client.setWarnings(ctx, pods, noWarning)
	}
	pods, demand := w.demandOf(pods)
	return client.setWarnings(ctx, pods, func(pod *corev1.Pod) plan.Warning {
		described := plan.FromAPI(pod)
		return w.planner.Warn(ending, demand, w.planner.Phases()[w.planner.PhaseOf(described.Profile)], described.Asked())
	})
}

// WarningFile is a file in which the downward API shows a pod its warning.
type WarningFile struct {
	// Path is below the pod's volumes in kubelet's root.
	Path string
	// Annotation changes with the warning, and has its value in the file.
	Annotation string
}

func warningFilesOf(pod *corev1.Pod) (files []WarningFile) {
	for _, volume := range pod.Spec.Volumes {
		files = append(files, warningFilesIn(volume)...)
	}
	return files
}

func warningFilesIn(volume corev1.Volume) (files []WarningFile) {
	add := func(dir string, items []corev1.DownwardAPIVolumeFile) {
		for _, item := range items {
			for _, key := range warningAnnotations {
				if item.FieldRef != nil && showsAnnotation(item.FieldRef.FieldPath, key) {
					files = append(files, WarningFile{Path: path.Join(dir, item.Path), Annotation: key})
				}
			}
		}
	}
	if volume.DownwardAPI != nil {
		add("kubernetes.io~downward-api/"+volume.Name, volume.DownwardAPI.Items)
	}
	if volume.Projected != nil {
		for _, source := range volume.Projected.Sources {
			if source.DownwardAPI != nil {
				add("kubernetes.io~projected/"+volume.Name, source.DownwardAPI.Items)
			}
		}
	}
	return files
}

// Shows reports whether kubelet has written the warning to each of these files.
func Shows(files []WarningFile, warning plan.Warning, read func(path string) []byte) bool {
	return !slices.ContainsFunc(files, func(file WarningFile) bool {
		return !bytes.Contains(read(file.Path), []byte(annotationsOf(warning)[file.Annotation]))
	})
}

// showsAnnotation counts a file that has all the annotations once, as the deadline's.
func showsAnnotation(fieldPath, key string) bool {
	return fieldPath == "metadata.annotations['"+key+"']" || fieldPath == "metadata.annotations" && key == DeadlineAnnotation
}
