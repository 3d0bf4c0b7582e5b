package drain

import (
	"context"
	"sync"
	"time"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/wait"
)

// kubeletCleanup allows for kubelet to stop a sandbox, and for its status update every 10 s.
const kubeletCleanup = 30 * time.Second

// leaveToKubelet waits for a running kubelet to end a deleted pod and release its volumes, and makes
// the last call. It reports whether kubelet has done all that in time.
func (p *phase) leaveToKubelet(ctx context.Context, uid string) bool {
	if !p.Journal.KubeletRuns() || !p.Journal.Pod(uid).Deleted {
		return false
	}
	p.Journal.RecordPod(uid, func(pod *journal.Pod) {
		allowance := p.stopper.Allow(pod.Asked())
		given := &journal.Time{Began: p.Journal.Now(), Allowance: allowance, Kubelet: max(allowance, pod.Eviction.Grace)}
		for i, c := range pod.Containers {
			if c.Time == nil {
				pod.Containers[i].ByKubelet, pod.Containers[i].Time = true, given
			}
		}
	})
	p.Journal.WriteNow()
	p.watchContainers(ctx, p.Journal.Pod(uid))
	if !p.Journal.Pod(uid).Exited() || !p.awaitRelease(ctx, uid) {
		return false
	}
	p.Journal.RecordPod(uid, func(pod *journal.Pod) { pod.SandboxesStopped = len(pod.Sandboxes) })
	p.api.recordConclusion(uid)
	return true
}

func (p *phase) watchContainers(ctx context.Context, pod journal.Pod) {
	var watching sync.WaitGroup
	ended := map[string]<-chan struct{}{}
	for _, c := range pod.Containers {
		if c.Exited() || c.Time == nil {
			continue
		}
		target := p.target(pod, c, ended)
		ended[c.ID] = goDone(&watching, func() {
			// An earlier process may have begun to stop it through the runtime.
			if c.ByKubelet {
				p.stopper.Watch(ctx, c, target, min(c.Time.Allowance, p.Planner.BeforeLastCall(c.Time.Kubelet)))
			} else {
				p.stopper.StopContainer(ctx, c, target)
			}
		})
	}
	watching.Wait()
}

// awaitRelease waits for kubelet to remove a pod whose containers have exited, and to report its volumes as unused.
func (p *phase) awaitRelease(ctx context.Context, uid string) bool {
	ctx, cancel := context.WithDeadline(ctx, earlier(time.Now().Add(p.VolumeTimeout+kubeletCleanup), p.window.deadline))
	defer cancel()
	for waiting := true; waiting && p.api.answering(); waiting = wait.For(ctx, checkInterval) {
		if p.releasedByKubelet(uid) {
			return true
		}
	}
	return false
}

func (p *phase) releasedByKubelet(uid string) bool {
	view := p.api.view()
	now, present := view.Pods[uid]
	// Kubelet's last act is to delete the pod with no grace. A finalizer may keep it after that.
	onlyFinalizers := now.Facts.Finished && now.Facts.Deletion != nil && now.Facts.Deletion.Grace == 0
	removed := view.Pods != nil && (!present || onlyFinalizers)
	released := removed
	for _, volume := range p.routes.lastSeen(uid).Volumes {
		free := removed && !view.Holds(volume)
		released = released && free
		p.Journal.Change(func(s *journal.State) {
			s.Attachment(uid, volume.Name)
			if free {
				s.Free(uid, volume.Name, p.Journal.Now())
			}
		})
	}
	return released
}
