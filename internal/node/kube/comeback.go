package kube

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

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

// comeback follows a node out of service and back. It outlives a reboot.
type comeback struct {
	BootID string `json:"bootID,omitempty"`
	// Pods are those that have been ready, by UID.
	Pods map[string]readyPod `json:"pods,omitempty"`
	// Returning is set from a boot or a resume until the node is ready and its cordon lifted.
	Returning bool `json:"returning,omitempty"`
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

// sight is the node at one moment.
type sight struct {
	bootID string
	uptime time.Duration
	node   *corev1.Node
	pods   []*corev1.Pod
	// drained is set from a drain's start until its node is resumed.
	drained bool
}

// nodeReady passes over a condition that is left from before the boot.
func (s sight) nodeReady() bool {
	return plan.IsReady(s.node) && s.node.Status.NodeInfo.BootID == s.bootID
}

func (c comeback) next(s sight) comeback {
	switch {
	case s.drained:
		c.Returning, c.Took = false, 0
	case c.BootID != "" && c.BootID != s.bootID:
		c.Returning, c.Began, c.Noticed, c.Took = true, 0, s.uptime, 0
	case announced(s.node) && !c.Returning:
		c.Returning, c.Began, c.Noticed, c.Took = true, s.uptime, s.uptime, 0
	}
	before := c.Pods
	c.BootID, c.Pods = s.bootID, map[string]readyPod{}
	for _, pod := range s.pods {
		was, known := before[string(pod.UID)]
		now := readyPod{BootID: s.bootID, Container: firstContainerID(pod)}
		// Until kubelet has reported, the API server has the status from before the boot.
		stale := known && was.BootID != now.BootID && was.Container == now.Container
		switch {
		case plan.IsFinished(pod) || pod.DeletionTimestamp != nil:
		case plan.IsPodReady(pod) && !stale:
			c.Pods[string(pod.UID)] = now
		case known && (s.drained || c.Returning || was.Missing):
			was.Missing = true
			c.Pods[string(pod.UID)] = was
		}
	}
	if c.Returning && s.nodeReady() && !announced(s.node) {
		c.Returning, c.Took = false, max(s.uptime-c.Began, time.Second).Round(time.Second)
	}
	return c
}

func firstContainerID(pod *corev1.Pod) string {
	if len(pod.Status.ContainerStatuses) == 0 {
		return ""
	}
	return pod.Status.ContainerStatuses[0].ContainerID
}

// mayUncordon reports whether the node can take pods and traffic again. Its DaemonSet pods provide its network and storage.
func (c comeback) mayUncordon(s sight) bool {
	lacksAgent := slices.ContainsFunc(s.pods, func(pod *corev1.Pod) bool { return c.Pods[string(pod.UID)].Missing && plan.FactsOf(pod).DaemonSet })
	return c.Returning && announced(s.node) && (s.nodeReady() && !lacksAgent || s.uptime-c.Noticed >= longestCordon)
}

func (c comeback) describe(s sight) (nodeapi.State, nodeapi.Return) {
	if s.drained {
		return nodeapi.Drained, nodeapi.Return{}
	}
	var missing []string
	for _, pod := range s.pods {
		if c.Pods[string(pod.UID)].Missing {
			missing = append(missing, pod.Namespace+"/"+pod.Name)
		}
	}
	slices.Sort(missing)
	progress := nodeapi.Return{Took: term.Seconds(c.Took), Missing: missing[:min(len(missing), namedMissing)], MissingCount: len(missing)}
	if c.Returning {
		return nodeapi.Returning, progress
	}
	return nodeapi.InService, progress
}
