package drain

import (
	"context"
	"slices"
	"time"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/plan"
)

// progress is how far a pod has got with kubelet running.
type progress int

const (
	// handedOver means that kubelet has ended it, and released its volumes.
	handedOver progress = iota
	// ending means that kubelet is ending its containers, which needs no API server.
	ending
	// awaitingCluster means that its next step needs the API server.
	awaitingCluster
	// stuck means that the drain must end it without kubelet.
	stuck
)

// throughKubelet takes one pod's next step. Its containers must have ended by latest.
func (p *phase) throughKubelet(ctx context.Context, next journal.Pod, latest time.Time) progress {
	if p.waitsForKubeletToStop(next) {
		return stuck
	}
	switch route := p.cluster.route(next); route {
	case plan.Ends, plan.MovesOnceStopped:
		if !p.cluster.usable() {
			return awaitingCluster
		}
		// Kubelet would start a sidecar again, and stops it by itself after the last regular container.
		regular := regularOnly(next)
		if p.stopContainers(ctx, regular); !allExited(regular.Containers) {
			return awaitingUnless(slices.ContainsFunc(regular.Containers, func(c journal.Container) bool { return c.End != nil && !c.Exited() }))
		}
		// Kubelet reports a pod that has succeeded. It would restart one that has failed.
		if route == plan.MovesOnceStopped && !succeeded(regular.Containers) {
			return awaitingUnless(!p.evicting(ctx, next, time.Time{}))
		}
	case plan.Moves:
		return awaitingUnless(!p.evicting(ctx, next, latest.Add(-p.need(next))))
	}
	if !allExited(next.Containers) {
		return p.watchContainers(ctx, next)
	}
	return p.awaitRelease(next)
}

func awaitingUnless(failed bool) progress {
	if failed {
		return stuck
	}
	return awaitingCluster
}

func regularOnly(next journal.Pod) journal.Pod {
	next.Containers = slices.DeleteFunc(slices.Clone(next.Containers), func(c journal.Container) bool { return !c.Regular() })
	return next
}

func allExited(containers []journal.Container) bool {
	return !slices.ContainsFunc(containers, func(c journal.Container) bool { return !c.Exited() })
}

func succeeded(exited []journal.Container) bool {
	return len(exited) > 0 && !slices.ContainsFunc(exited, func(c journal.Container) bool { return c.End.ExitCode == nil || *c.End.ExitCode != 0 })
}

func watchTask(containerID string) string { return "watch " + containerID }

// watchContainers follows the containers that kubelet is ending.
func (p *phase) watchContainers(ctx context.Context, next journal.Pod) progress {
	state := ending
	for _, c := range next.Containers {
		switch {
		case c.Exited() || p.work.running(c.ID) || p.work.running(watchTask(c.ID)):
		case p.work.started(c.ID) || p.work.started(watchTask(c.ID)):
			if !p.journal.Container(c.ID).Exited() {
				state = stuck
			}
		default:
			p.journal.LeaveToKubelet(c.ID, p.stopper.Allow(c.Asked))
			// An earlier process may have signalled it through the runtime.
			times := p.journal.Container(c.ID).Time
			if times.Kubelet == 0 {
				p.stopContainers(ctx, journal.Pod{SandboxID: next.SandboxID, Containers: []journal.Container{c}})
				continue
			}
			target, lastCall := p.target(next, c), min(times.Allowance, p.planner.BeforeLastCall(times.Kubelet))
			p.work.start(ctx, watchTask(c.ID), func(ctx context.Context) { p.stopper.Watch(ctx, target, lastCall) })
		}
	}
	return state
}

// awaitRelease waits for kubelet to report a pod whose containers have exited, and to release its volumes.
func (p *phase) awaitRelease(next journal.Pod) progress {
	if p.journal.Serving().Aborting {
		return handedOver
	}
	if _, known := p.exitedAt[next.SandboxID]; !known {
		p.exitedAt[next.SandboxID] = time.Now()
	}
	view := p.cluster.latest()
	seen, _ := p.cluster.lastSeen(next.UID)
	now, present := view.Pods[next.UID]
	// Kubelet's last act is to delete the pod with no grace. A finalizer may keep it after that.
	over := view.Pods != nil && (!present || now.Finished && (now.Facts.Deletion == nil || now.Facts.Deletion.Grace == 0))
	released := over
	for _, volume := range seen.Volumes {
		free := over && !view.Holds(volume)
		if i := slices.IndexFunc(next.Attachments, func(a journal.Attachment) bool { return a.Volume == volume.Name }); i < 0 || free && next.Attachments[i].Free == 0 {
			p.journal.SetAttachment(next.SandboxID, volume.Name, free)
		}
		released = released && free
	}
	if !released {
		// The drain needs the end of the phase to unmount what kubelet has not.
		return awaitingUnless(time.Since(p.exitedAt[next.SandboxID]) > p.releaseWait || time.Until(p.spareEnd) < 2*briefOvertime)
	}
	p.journal.SandboxStopped(next.SandboxID, nil)
	// A finished pod is yet to be given its reason, which a running kubelet would remove.
	if !present || p.journal.Serving().OnlyHandOver {
		p.journal.Concluded(next.SandboxID)
	}
	return handedOver
}
