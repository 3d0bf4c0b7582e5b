// Package plan decides in which phase each pod stops, and how much time it gets.
// It is pure: it reads no file and no clock.
package plan

import (
	"slices"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/internal/config"
)

// defaultGracePeriod is what Kubernetes gives a pod whose spec names none.
const defaultGracePeriod = 30 * time.Second

// Facts are what a drain needs to know of a pod, and the runtime cannot tell it.
type Facts struct {
	Priority  int32             `json:"priority,omitempty"`
	DaemonSet bool              `json:"daemonSet,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	Role      config.Role       `json:"role,omitempty"`
	// Sidecars are in the order of their declaration.
	Sidecars []string `json:"sidecars,omitempty"`
	// Debuggers are its ephemeral containers, as kubectl debug adds them.
	Debuggers         []string `json:"debuggers,omitempty"`
	NeverRestarts     bool     `json:"neverRestarts,omitempty"`
	RestartsOnFailure bool     `json:"restartsOnFailure,omitempty"`
	Ready             bool     `json:"ready,omitempty"`
	// DoNotDisrupt is set if it has one of the marks with which a pod asks other tools to let it finish.
	DoNotDisrupt bool `json:"doNotDisrupt,omitempty"`
	// ReadsWarning is set if the downward API shows it the annotations that warn of a drain.
	ReadsWarning bool `json:"readsWarning,omitempty"`
	// HostIP is the node's address, which a pod on the host's network shares.
	HostIP string `json:"hostIP,omitempty"`

	Controller config.Kind `json:"controller,omitempty"`
	// Pinned says why a replacement would come back to this node, or could run on no other.
	Pinned              string    `json:"tie,omitempty"`
	BesideOnlyAPIServer bool      `json:"besideOnlyAPIServer,omitempty"`
	Deletion            *Deletion `json:"deletion,omitempty"`
	// HostPaths names the volumes whose data would stay behind if it moved, and Scratch those whose data would be deleted.
	HostPaths []string `json:"hostPaths,omitempty"`
	Scratch   []string `json:"scratch,omitempty"`
	// EmptyScratch has those that WithoutEmptyVolumes has taken out of Scratch.
	EmptyScratch []string `json:"-"`
	HasSibling   bool     `json:"hasSibling,omitempty"`
	Peer         Peer     `json:"peer,omitempty"`
}

// RunsToCompletion reports whether the pod is meant to end by itself, as a Job's does.
func (f Facts) RunsToCompletion() bool { return f.NeverRestarts || f.RestartsOnFailure }

// Deletion is a request to delete a pod, whose grace period replaces the pod's own.
type Deletion struct {
	Grace time.Duration `json:"grace"`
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
	// Asked is its grace period, or that of its deletion if the pod is terminating.
	Asked time.Duration
	// Turn orders the signals within a pod. It is zero for a regular container, and
	// counts up through the sidecars, from the last declared to the first.
	Turn int
	// Debugger is set for an ephemeral container. No sidecar waits for one.
	Debugger   bool
	HasPreStop bool
	// RunsToCompletion is set if its exit status says whether its pod's work is done.
	RunsToCompletion bool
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
			facts = guess(pod)
		}
		// A pod that is still pulling its image has done nothing that it could not do again.
		if !slices.ContainsFunc(pod.Containers, hasStarted) {
			facts.NeverRestarts, facts.RestartsOnFailure = false, false
		}
		meta := pod.GetMetadata()
		found := Pod{
			Profile: Profile{Facts: facts, Namespace: meta.GetNamespace(), Static: pod.Static()},
			Name:    meta.GetName(), UID: meta.GetUid(), SandboxID: pod.GetId(), Guessed: !ok,
		}
		for _, c := range running {
			found.Containers = append(found.Containers, describe(pod, c, facts))
		}
		live = append(live, found)
	}
	return live
}

func hasStarted(c *runtimeapi.Container) bool {
	return c.GetState() != runtimeapi.ContainerState_CONTAINER_CREATED
}

// guess returns the facts that the runtime's own record of a pod shows.
func guess(pod cri.Pod) Facts {
	traits := Traits{Labels: pod.GetLabels()}
	for _, c := range pod.Running() {
		traits.Containers = append(traits.Containers, c.GetMetadata().GetName())
	}
	_, daemonSet := traits.Labels["pod-template-generation"]
	return Facts{Labels: traits.Labels, DaemonSet: daemonSet, Role: traits.Role()}
}

func describe(pod cri.Pod, c *runtimeapi.Container, facts Facts) Container {
	hook, unreadable := cri.PreStop(c)
	described := Container{ID: c.GetId(), Name: c.GetMetadata().GetName(), Asked: defaultGracePeriod, HasPreStop: hook != nil || unreadable != nil}
	if period, _ := pod.GracePeriod(c); period.Known() {
		described.Asked = period.Duration
	}
	if facts.Deletion != nil {
		described.Asked = facts.Deletion.Grace
	}
	if i := slices.Index(facts.Sidecars, described.Name); i >= 0 {
		described.Turn = len(facts.Sidecars) - i
	}
	described.Debugger = slices.Contains(facts.Debuggers, described.Name)
	described.RunsToCompletion = described.Regular() && facts.RunsToCompletion()
	return described
}

// Regular reports whether the container is neither a sidecar nor a debugger.
func (c Container) Regular() bool { return c.Turn == 0 && !c.Debugger }

// Asked returns the longest grace period among the pod's containers.
func (p Pod) Asked() (asked time.Duration) {
	for _, c := range p.Containers {
		asked = max(asked, c.Asked)
	}
	return asked
}
