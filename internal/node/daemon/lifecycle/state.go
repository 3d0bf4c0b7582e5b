package lifecycle

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/node/kube"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/term"
)

const (
	// longestCordon limits the wait for DaemonSet pods. One may itself be waiting for a pod that the cordon keeps away.
	longestCordon = 2 * time.Minute
	// namedMissing keeps the Node's annotation within its size.
	namedMissing = 10
)

// state follows a node out of service and back. It outlives a reboot.
type state struct {
	Name   nodeapi.State `json:"name,omitempty"`
	BootID string        `json:"bootID,omitempty"`
	// Pods are those that have been ready, by UID.
	Pods map[string]readyPod `json:"pods,omitempty"`
	// Began is the uptime at which the return began, and Noticed that at which the daemon first saw it.
	Began   time.Duration `json:"began,omitempty"`
	Noticed time.Duration `json:"noticed,omitempty"`
	Took    time.Duration `json:"took,omitempty"`
}

// readyPod is a pod as it was when it was last seen to be ready.
type readyPod struct {
	BootID    string `json:"bootID"`
	Container string `json:"container"`
	// Missing is set if it has not been ready since the node went down.
	Missing bool `json:"missing,omitempty"`
}

// observation is the node at one moment.
type observation struct {
	bootID string
	uptime time.Duration
	node   *corev1.Node
	pods   []*corev1.Pod
	// drained is set from a drain's start until its node is resumed.
	drained bool
}

// nodeReady passes over a condition that is left from before the boot.
func (o observation) nodeReady() bool {
	return plan.IsReady(o.node) && o.node.Status.NodeInfo.BootID == o.bootID
}

func (o observation) cordoned() bool { return nodeapi.HasDrainCordon(o.node) }

// next is the one place that decides which state the node is in.
func (s state) next(o observation) state {
	switch booted := s.BootID != "" && s.BootID != o.bootID; {
	case o.drained:
		s.Name, s.Took = nodeapi.Drained, 0
	case booted:
		s.Name, s.Began, s.Noticed, s.Took = nodeapi.Returning, 0, o.uptime, 0
	case s.Name == nodeapi.Returning:
	case o.cordoned():
		s.Name, s.Began, s.Noticed, s.Took = nodeapi.Returning, o.uptime, o.uptime, 0
	default:
		s.Name = nodeapi.InService
	}
	s.BootID, s.Pods = o.bootID, s.nextPods(o)
	if s.Name == nodeapi.Returning && o.nodeReady() && !o.cordoned() {
		s.Name, s.Took = nodeapi.InService, max(o.uptime-s.Began, time.Second).Round(time.Second)
	}
	return s
}

func (s state) nextPods(o observation) map[string]readyPod {
	pods := map[string]readyPod{}
	for _, pod := range o.pods {
		was, known := s.Pods[string(pod.UID)]
		now := readyPod{BootID: o.bootID, Container: kube.FirstContainerID(pod)}
		// Until kubelet has reported, the API server has the status from before the boot.
		stale := known && was.BootID != now.BootID && was.Container == now.Container
		switch {
		case plan.IsFinished(pod) || pod.DeletionTimestamp != nil:
		case plan.IsPodReady(pod) && !stale:
			pods[string(pod.UID)] = now
		case known && (s.Name != nodeapi.InService || was.Missing):
			was.Missing = true
			pods[string(pod.UID)] = was
		}
	}
	return pods
}

// mayUncordon reports whether the node can take pods and traffic again. Its DaemonSet pods provide its network and storage.
func (s state) mayUncordon(o observation) bool {
	lacksAgent := slices.ContainsFunc(o.pods, func(pod *corev1.Pod) bool {
		return s.Pods[string(pod.UID)].Missing && plan.FactsOf(pod).DaemonSet
	})
	fit := o.nodeReady() && !lacksAgent
	return s.Name == nodeapi.Returning && o.cordoned() && (fit || o.uptime-s.Noticed >= longestCordon)
}

// describeReturn returns the zero value for a node that is drained.
func (s state) describeReturn(pods []*corev1.Pod) nodeapi.Return {
	var missing []string
	for _, pod := range pods {
		if s.Pods[string(pod.UID)].Missing && s.Name != nodeapi.Drained {
			missing = append(missing, pod.Namespace+"/"+pod.Name)
		}
	}
	slices.Sort(missing)
	return nodeapi.Return{Took: term.Seconds(s.Took), Missing: missing[:min(len(missing), namedMissing)], MissingCount: len(missing)}
}
