// Package plan decides in which phase each pod stops, and how much time it gets.
// It is pure: it reads no file and no clock.
package plan

import (
	"slices"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
)

// defaultGracePeriod is what Kubernetes gives a pod whose spec names none.
const defaultGracePeriod = 30 * time.Second

// Facts are what a drain needs to know of a pod, and the runtime cannot tell it.
type Facts struct {
	Priority  int32             `json:"priority,omitempty"`
	DaemonSet bool              `json:"daemonSet,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	// Sidecars are in the order of their declaration.
	Sidecars      []string `json:"sidecars,omitempty"`
	NeverRestarts bool     `json:"neverRestarts,omitempty"`
}

// FactSource looks up a pod's facts. It reports false for a pod that it does not know.
type FactSource func(cri.Pod) (Facts, bool)

// Profile is all that a phase's rules look at. Its zero value is an ordinary workload.
type Profile struct {
	Facts
	Namespace string
	Static    bool
}

// Pod is a pod that has a sandbox or a container to stop.
type Pod struct {
	Profile
	Name, UID, SandboxID string
	// Containers are those that are running.
	Containers []Container
	// Guessed is set if the facts come from the runtime alone, which knows
	// neither priorities nor sidecars.
	Guessed bool
}

// Container is a running container.
type Container struct {
	ID, Name string
	// Asked is its grace period.
	Asked time.Duration
	// Turn orders the signals within a pod. It is zero for a regular container, and
	// counts up through the sidecars, from the last declared to the first.
	Turn       int
	HasPreStop bool
	// IgnoresStopSignal is set once its first process has been seen to do so.
	IgnoresStopSignal bool
}

// Live returns the pods in the runtime's list that have something to stop.
func Live(listed []cri.Pod, known FactSource) []Pod {
	var live []Pod
	for _, pod := range listed {
		running := pod.Running()
		if !pod.Ready() && len(running) == 0 {
			continue
		}
		facts, ok := known(pod)
		if !ok {
			facts.Labels = pod.GetLabels()
			_, facts.DaemonSet = facts.Labels["pod-template-generation"]
		}
		meta := pod.GetMetadata()
		found := Pod{
			Profile: Profile{Facts: facts, Namespace: meta.GetNamespace(), Static: pod.Static()},
			Name:    meta.GetName(), UID: meta.GetUid(), SandboxID: pod.GetId(), Guessed: !ok,
		}
		for _, c := range running {
			found.Containers = append(found.Containers, describe(pod, c, facts.Sidecars))
		}
		live = append(live, found)
	}
	return live
}

func describe(pod cri.Pod, c *runtimeapi.Container, sidecars []string) Container {
	hook, unreadable := cri.PreStop(c)
	described := Container{ID: c.GetId(), Name: c.GetMetadata().GetName(), Asked: defaultGracePeriod, HasPreStop: hook != nil || unreadable != nil}
	if period, _ := pod.GracePeriod(c); period.Known() {
		described.Asked = period.Duration
	}
	if i := slices.Index(sidecars, described.Name); i >= 0 {
		described.Turn = len(sidecars) - i
	}
	return described
}

// Asked returns the longest grace period among the pod's containers.
func (p Pod) Asked() (asked time.Duration) {
	for _, c := range p.Containers {
		asked = max(asked, c.Asked)
	}
	return asked
}
