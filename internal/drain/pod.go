// Package drain stops a node's pods as kubelet would, in phases and within a budget.
package drain

import (
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
)

// defaultGracePeriod is that of a pod whose spec names none.
const defaultGracePeriod = 30 * time.Second

// Facts are what decides a pod's place in a drain.
type Facts struct {
	Priority  int32             `json:"priority,omitempty"`
	DaemonSet bool              `json:"daemonSet,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	// Sidecars are in the order of their declaration.
	Sidecars      []string `json:"sidecars,omitempty"`
	NeverRestarts bool     `json:"neverRestarts,omitempty"`
}

// FactSource reports false for a pod that it knows nothing of.
type FactSource func(cri.Pod) (Facts, bool)

// Profile is all that a phase's rules look at. Its zero value is an ordinary workload.
type Profile struct {
	Facts
	Namespace string
	Static    bool
}

// Pod is one that has something to stop.
type Pod struct {
	cri.Pod
	Facts
	// Guessed is set where the facts come from the runtime alone, which knows
	// neither priorities nor sidecars.
	Guessed bool
}

// Live picks the pods that have something to stop.
func Live(pods []cri.Pod, known FactSource) []Pod {
	var live []Pod
	for _, pod := range pods {
		if !pod.Ready() && len(pod.Running()) == 0 {
			continue
		}
		facts, ok := known(pod)
		if !ok {
			facts.Labels = pod.GetLabels()
			_, facts.DaemonSet = facts.Labels["pod-template-generation"]
		}
		live = append(live, Pod{pod, facts, !ok})
	}
	return live
}

func (p Pod) profile() Profile {
	return Profile{Facts: p.Facts, Namespace: p.GetMetadata().GetNamespace(), Static: p.Static()}
}

func (p Pod) asked(c *runtimeapi.Container) time.Duration {
	if period, _ := p.GracePeriod(c); period.Known() {
		return period.Duration
	}
	return defaultGracePeriod
}
