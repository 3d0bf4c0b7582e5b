package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/config"
	"gracebridge/internal/plan"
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
	Volumes []Volume `json:"claimed,omitempty"`
	// Warned is set once the pod has been told that it asks for too much.
	Warned bool `json:"warned,omitempty"`
	// FaultsWritten is when the pod last got its faults.
	FaultsWritten time.Time `json:"faultsWritten,omitzero"`
}

// CacheFile is where the daemon keeps what it knows of the cluster.
func CacheFile(paths config.Paths) string { return filepath.Join(paths.StateDir, "pod-facts.json") }

// loadCache returns an empty cache with any error.
func loadCache(paths config.Paths) (cache, error) {
	var c cache
	content, err := safefile.Read(CacheFile(paths), maxCacheSize)
	if errors.Is(err, fs.ErrNotExist) {
		return cache{}, nil
	}
	if err != nil {
		return cache{}, err
	}
	if err := json.Unmarshal(content, &c); err != nil {
		return cache{}, fmt.Errorf("%s is damaged: %w", CacheFile(paths), err)
	}
	return c, nil
}

func (c cache) save(paths config.Paths) error {
	content, err := json.Marshal(c)
	if err != nil || safefile.Holds(CacheFile(paths), content) {
		return err
	}
	if err := os.MkdirAll(paths.StateDir, 0o700); err != nil {
		return err
	}
	return safefile.Write(CacheFile(paths), content, 0o600)
}

func isMirror(pod *corev1.Pod) bool { return runtimeUID(pod) != string(pod.UID) }

// runtimeUID is the UID that kubelet gives the runtime for the pod.
func runtimeUID(pod *corev1.Pod) string {
	if uid, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror {
		return uid
	}
	return string(pod.UID)
}
