// Package plan decides in which phase each pod stops, and how much time it gets.
// It is pure: it reads no file and no clock.
package plan

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/config"
)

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
	Finished          bool     `json:"finished,omitempty"`
	// DoNotDisrupt is set if it has one of the marks with which a pod asks other tools to let it finish.
	DoNotDisrupt bool `json:"doNotDisrupt,omitempty"`
	// ReadsWarning is set if the downward API shows it the annotations that warn of a drain.
	ReadsWarning bool `json:"readsWarning,omitempty"`
	// HostIP is the node's address, which a pod on the host's network shares.
	HostIP string `json:"hostIP,omitempty"`

	Controller    config.Kind `json:"controller,omitempty"`
	ControllerUID string      `json:"controllerUID,omitempty"`
	Deletion      *Deletion   `json:"deletion,omitempty"`
	Pin           Pin         `json:"pin,omitempty"`
	Peer          Peer        `json:"peer,omitempty"`
	// OtherNode says whether any other Node is in service, whether or not it fits the pod.
	OtherNode Peer `json:"otherNode,omitempty"`
	// Claims are those that one node at a time can have, as NAMESPACE/NAME. VolumeAffinity says which nodes can reach its volumes.
	Claims              []string              `json:"claims,omitempty"`
	VolumeAffinity      []corev1.NodeSelector `json:"volumeAffinity,omitempty"`
	BesideOnlyAPIServer bool                  `json:"besideOnlyAPIServer,omitempty"`
	// HostPaths names the volumes whose data would stay behind if it moved, and Scratch those whose data would be deleted.
	HostPaths []string `json:"hostPaths,omitempty"`
	Scratch   []string `json:"scratch,omitempty"`
	// Temporary names the volumes that count as Scratch only while they hold a file.
	Temporary []string `json:"temporary,omitempty"`
}

// RunsToCompletion reports whether the pod is meant to end by itself, as a Job's does. The
// operators of storage and of virtual machines give a restart policy like a Job's to their servers.
func (f Facts) RunsToCompletion() bool {
	server := f.Controller != JobKind && (f.Role != "" || slices.Contains(runsServices, f.Controller))
	return (f.NeverRestarts || f.RestartsOnFailure) && !server
}

// Deletion is a request to delete a pod, whose grace period replaces the pod's own.
type Deletion struct {
	Grace time.Duration `json:"grace"`
}

// Ref names a pod. Its UID is the one that the runtime knows, which a static pod's mirror does not have.
type Ref struct {
	Namespace, Name, UID string
	Static               bool
}

// With returns the pod that has these facts.
func (r Ref) With(facts Facts) Pod {
	return Pod{Profile: Profile{Facts: facts, Namespace: r.Namespace, Static: r.Static}, Name: r.Name, UID: r.UID}
}

// FactSource looks up a pod's facts. It reports false for a pod that it does not know.
type FactSource func(Ref) (Facts, bool)

// Profile is all that a phase's rules look at. Its zero value is an ordinary workload.
type Profile struct {
	Facts
	Namespace string
	Static    bool
}

// Pod is a pod that has a sandbox or a container to stop.
type Pod struct {
	Profile
	Name, UID string
	// Sandboxes has the IDs of those that are up or have a running container. Containers are those that are running.
	Sandboxes  []string
	Containers []Container
	// Unstarted is set if none of its containers has ever run.
	Unstarted bool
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
	// PassesDown is set if its first process is known to catch its stop signal only in order to ignore it.
	PassesDown bool
	// IgnoresStopSignal is set once its first process has been seen to do so.
	IgnoresStopSignal bool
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
