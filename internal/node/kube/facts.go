package kube

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"gracebridge/internal/config"
	"gracebridge/internal/plan"
	"gracebridge/internal/safefile"
)

// LoadFacts reads the daemon's cache and the static pods' manifests, and asks
// the API server nothing. With an error, the result has what could be read.
func LoadFacts(c config.Config, paths config.Paths) (plan.FactSource, error) {
	cached, cacheErr := loadCache(paths)
	manifests, manifestErr := readManifests(paths.Host(string(c.Machine().StaticPodPath)))
	return func(pod plan.Ref) (plan.Facts, bool) {
		known, inCache := cached.Pods[pod.UID]
		manifest := manifestOf(pod, manifests)
		if manifest == nil {
			return known.Facts, inCache
		}
		facts := plan.FactsOf(manifest)
		// Its mirror pod has the number of any other class.
		facts.Priority, facts.HostIP = cmp.Or(facts.Priority, known.Priority), known.HostIP
		return facts, true
	}, errors.Join(cacheErr, manifestErr)
}

// manifestOf matches by name. Kubelet names a static pod after its manifest and its node, as in etcd-node1.
func manifestOf(pod plan.Ref, manifests []*corev1.Pod) (best *corev1.Pod) {
	if !pod.Static {
		return nil
	}
	for _, m := range manifests {
		if cmp.Or(m.Namespace, "default") == pod.Namespace && strings.HasPrefix(pod.Name, m.Name+"-") &&
			(best == nil || len(m.Name) > len(best.Name)) {
			best = m
		}
	}
	return best
}

// readManifests reads what kubelet would: a file, or a directory's files but the hidden.
func readManifests(path string) ([]*corev1.Pod, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	files := []string{path}
	if info.IsDir() {
		files, _ = filepath.Glob(filepath.Join(path, "[^.]*"))
	}
	var manifests []*corev1.Pod
	var errs []error
	for _, file := range files {
		if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
			continue
		}
		content, err := safefile.ReadYAML(file)
		pod := new(corev1.Pod)
		// The parser's error could quote an environment value.
		if err == nil && yaml.Unmarshal(content, pod) != nil {
			err = fmt.Errorf("%s is not a pod's manifest", file)
		}
		errs = append(errs, err)
		if err == nil {
			manifests = append(manifests, pod)
		}
	}
	return manifests, errors.Join(errs...)
}
