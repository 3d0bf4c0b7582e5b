package lifecycle

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	// RequestEnded is the uptime at which the last request did, and with it any hold.
	RequestEnded time.Duration `json:"requestEnded,omitempty"`
}

// readyPod is a pod as it was when it was last seen to be ready.
type readyPod struct {
	BootID    string `json:"bootID"`
	Container string `json:"container"`
	// Missing is set if it has not been ready since the node went down.
	Missing bool `json:"missing,omitempty"`
	// Shaky is set if it had crashed shortly before that. Watched is set on any other that has gone down, until it has proved itself.
	Shaky   bool `json:"shaky,omitempty"`
	Watched bool `json:"watched,omitempty"`
}

// observation is the node at one moment.
type observation struct {
	bootID string
	uptime time.Duration
	now    time.Time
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
	if s.BootID != o.bootID {
		s.RequestEnded = o.uptime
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
		was.Watched = was.Watched && !s.hasProvedItself(pod, o)
		switch {
		case plan.IsFinished(pod) || pod.DeletionTimestamp != nil:
		case plan.IsPodReady(pod) && !stale:
			// A pod can be ready again before the daemon has seen it down.
			wentDown := known && was.BootID != now.BootID && !was.Shaky
			now.Watched, now.Shaky = was.Watched || wentDown, failedLately(pod, o.now)
			pods[string(pod.UID)] = now
		case known && (s.Name != nodeapi.InService || was.Missing):
			was.Missing, was.Watched = true, was.Watched || !was.Shaky
			pods[string(pod.UID)] = was
		case was.Watched:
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
func (s state) describeReturn(o observation) (r nodeapi.Return) {
	if s.Name == nodeapi.Drained {
		return r
	}
	for _, pod := range o.pods {
		name, known := pod.Namespace+"/"+pod.Name, s.Pods[string(pod.UID)]
		crash := lastCrash(pod, s.returnBegan(o))
		crashing := known.Watched && !crash.IsZero() && !runsSteadily(pod, o.now)
		if known.Missing || crashing {
			r.Missing = append(r.Missing, name)
		}
		if crashing {
			r.Crashing++
		}
		if crashing && crash.After(r.LastCrash.At) {
			r.LastCrash = nodeapi.Crash{Pod: name, At: crash.UTC()}
		}
	}
	slices.Sort(r.Missing)
	r.Took, r.MissingCount, r.Missing = term.Seconds(s.Took), len(r.Missing), r.Missing[:min(len(r.Missing), namedMissing)]
	return r
}

// abandoned returns the released pods of a node whose last request is long over.
func (s state) abandoned(o observation) []*corev1.Pod {
	if s.Name != nodeapi.InService || o.uptime-s.RequestEnded < nodeapi.ReleasedTime {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(o.pods), func(pod *corev1.Pod) bool {
		_, released := nodeapi.ReleasedOf(pod)
		return !released || metav1.GetControllerOf(pod) != nil || pod.DeletionTimestamp != nil
	})
}
