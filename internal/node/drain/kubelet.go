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
// the last call. It reports false if kubelet has not done all that in time.
func (p *phase) leaveToKubelet(ctx context.Context, sandboxID string) bool {
	pod := p.journal.Pod(sandboxID)
	allowance := p.stopper.Allow(pod.Asked())
	p.journal.LeaveToKubelet(sandboxID, allowance, max(allowance, pod.EvictionGrace()))
	p.watchContainers(ctx, p.journal.Pod(sandboxID))
	if !p.journal.Pod(sandboxID).Exited() || !p.awaitRelease(ctx, pod.UID) {
		return false
	}
	p.journal.SandboxStopped(sandboxID, nil)
	p.journal.Concluded(sandboxID)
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
				p.stopper.Watch(ctx, c, target, min(c.Time.Allowance, p.planner.BeforeLastCall(c.Time.Kubelet)))
			} else {
				p.stopper.StopContainer(ctx, c, target)
			}
		})
	}
	watching.Wait()
}

// awaitRelease waits for kubelet to remove a pod whose containers have exited, and to report its volumes as unused.
func (p *phase) awaitRelease(ctx context.Context, uid string) bool {
	ctx, cancel := context.WithDeadline(ctx, earlier(time.Now().Add(p.releaseWait), p.window.Deadline))
	defer cancel()
	for p.api.answering() && !p.journal.Serving().Aborting {
		if p.releasedByKubelet(uid) {
			return true
		}
		if !wait.For(ctx, checkInterval) {
			break
		}
	}
	return false
}

func (p *phase) releasedByKubelet(uid string) bool {
	view, seen := p.api.view(), p.api.lastSeen(uid)
	now, present := view.Pods[uid]
	// Kubelet's last act is to delete the pod with no grace. A finalizer may keep it after that.
	removed := view.Pods != nil && (!present || now.Finished && now.Facts.Deletion != nil && now.Facts.Deletion.Grace == 0)
	released := removed
	for _, volume := range seen.Volumes {
		p.journal.AddAttachment(journal.Attachment{PodUID: uid, Volume: volume.Name})
		if removed && !view.Holds(volume) {
			p.journal.Freed(uid, volume.Name)
		} else {
			released = false
		}
	}
	return released
}
