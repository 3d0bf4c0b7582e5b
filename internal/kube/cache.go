package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/drain/plan"
	"gracebridge/internal/safefile"
)

const maxCacheSize = 16 << 20

// cache is what the daemon keeps of the cluster. It outlives a reboot, since
// the API server may not be there after one. The daemon rebuilds a lost one.
type cache struct {
	Node string `json:"node"`
	// Pods are by the UID that the runtime knows, which a mirror pod does not have.
	Pods map[string]cachedPod `json:"pods"`
	// Announced is the last report whose events were sent.
	Announced string `json:"announced,omitempty"`
}

type cachedPod struct {
	plan.Facts
	Volumes []Volume `json:"volumes,omitempty"`
	// Warned is set once the pod has been told that it asks for too much.
	Warned bool `json:"warned,omitempty"`
}

func cacheFile(paths config.Paths) string { return filepath.Join(paths.StateDir, "pod-facts.json") }

// loadCache returns an empty cache with any error.
func loadCache(paths config.Paths) (cache, error) {
	var c cache
	content, err := safefile.Read(cacheFile(paths), maxCacheSize)
	if errors.Is(err, fs.ErrNotExist) {
		return cache{}, nil
	}
	if err != nil {
		return cache{}, err
	}
	if err := json.Unmarshal(content, &c); err != nil {
		return cache{}, fmt.Errorf("%s is damaged: %w", cacheFile(paths), err)
	}
	return c, nil
}

func (c cache) save(paths config.Paths) error {
	content, err := json.Marshal(c)
	if err != nil || safefile.Holds(cacheFile(paths), content) {
		return err
	}
	if err := os.MkdirAll(paths.StateDir, 0o700); err != nil {
		return err
	}
	return safefile.Write(cacheFile(paths), content, 0o600)
}

// runtimeUID is the UID that kubelet gives the runtime for the pod.
func runtimeUID(pod *corev1.Pod) string {
	if uid, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror {
		return uid
	}
	return string(pod.UID)
}

func factsOf(pod *corev1.Pod) plan.Facts {
	facts := plan.Facts{Labels: pod.Labels, HostIP: pod.Status.HostIP, Role: traitsOf(pod).Role()}
	if owner := metav1.GetControllerOf(pod); owner != nil {
		facts.DaemonSet = owner.Kind == "DaemonSet"
		facts.Controller = config.Kind(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String())
	}
	if pod.DeletionTimestamp != nil && pod.DeletionGracePeriodSeconds != nil {
		facts.Deletion = &plan.Deletion{Grace: grace.Seconds(*pod.DeletionGracePeriodSeconds), Deadline: pod.DeletionTimestamp.Time}
	}
	// Only the API server turns a class into a number, so a manifest may lack one.
	switch {
	case pod.Spec.Priority != nil:
		facts.Priority = *pod.Spec.Priority
	case pod.Spec.PriorityClassName == "system-cluster-critical":
		facts.Priority = config.SystemCritical
	case pod.Spec.PriorityClassName == "system-node-critical":
		facts.Priority = config.SystemCritical + 1000
	}
	for _, c := range pod.Spec.InitContainers {
		if isSidecar(c) {
			facts.Sidecars = append(facts.Sidecars, c.Name)
		}
	}
	for _, c := range pod.Spec.EphemeralContainers {
		facts.Debuggers = append(facts.Debuggers, c.Name)
	}
	facts.Probed = slices.ContainsFunc(pod.Spec.Containers, probed)
	facts.RestartsOnFailure = pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure
	facts.NeverRestarts = pod.Spec.RestartPolicy == corev1.RestartPolicyNever
	return facts
}

func traitsOf(pod *corev1.Pod) plan.Traits {
	traits := plan.Traits{Labels: pod.Labels, HostNetwork: pod.Spec.HostNetwork}
	for _, c := range pod.Spec.Containers {
		traits.Containers = append(traits.Containers, c.Name)
	}
	traits.SharesMounts = slices.ContainsFunc(pod.Spec.Containers, sharesMounts) ||
		slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return isSidecar(c) && sharesMounts(c) })
	for _, volume := range pod.Spec.Volumes {
		if volume.HostPath != nil {
			traits.HostPaths = append(traits.HostPaths, volume.HostPath.Path)
		}
	}
	return traits
}

func isSidecar(c corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

func sharesMounts(c corev1.Container) bool {
	return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool {
		return m.MountPropagation != nil && *m.MountPropagation == corev1.MountPropagationBidirectional
	})
}

func probed(c corev1.Container) bool {
	return slices.ContainsFunc([]*corev1.Probe{c.LivenessProbe, c.StartupProbe}, func(probe *corev1.Probe) bool {
		return probe != nil && (probe.TerminationGracePeriodSeconds != nil || c.Lifecycle != nil && c.Lifecycle.PreStop != nil)
	})
}
