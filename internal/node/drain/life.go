package drain

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/drain/pod"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// endPod is a pod's life in a drain. Each part skips what the journal shows as done, so any process can take over.
func (p *phase) endPod(ctx context.Context, ref plan.Ref) {
	if !p.Journal.Pod(ref.UID).Stopped() {
		p.tellCluster(ctx, p.Journal.Pod(ref.UID))
		if p.leaveToKubelet(ctx, ref.UID) {
			return
		}
		stopWatching := p.failAtExit(ctx, ref)
		pod, ended := p.stopContainers(ctx, ref.UID)
		stopWatching()
		if !ended {
			return
		}
		// A kubelet that is running would report a success as soon as it had stopped the sandbox.
		if pod.Interrupted() && p.Journal.KubeletRuns() {
			p.fail(ctx, pod)
		}
		p.stopper.StopSandboxes(ctx, pod)
	}
	// After an abort, kubelet comes back and sees to the volumes.
	releases := ctx.Err() == nil && p.request.Scope() != kind.DoomedPods
	released := releases && p.releaser.releasePod(ctx, ref.UID, p.Journal.Pod(ref.UID).Deleted)
	switch pod := p.Journal.Pod(ref.UID); {
	case pod.Concluded:
	case pod.CutOff() && pod.Exited():
		p.fail(ctx, pod)
	case pod.Stopped() && released:
		p.conclude(ctx, pod)
	}
}

// tellCluster evicts a pod that moves, so that its replacement starts at once, and marks any other unready.
// A deleted pod is left as it is: it has left its Services, and can still serve one that has no other pod.
func (p *phase) tellCluster(ctx context.Context, pod journal.Pod) {
	latest := p.window.latestStart(p.Planner.Need(pod.Asked()))
	// Its time may be running already, if an earlier process died.
	if pod.Terminating() {
		latest = time.Now()
	}
	// A slow API server must not cost a pod the wait for its disruption budget.
	longestWait := peerDelay + p.api.timeout + p.DisruptionBudgetWait
	waiting, cancel := context.WithDeadline(ctx, earlier(latest, time.Now().Add(longestWait)))
	defer cancel()
	settled := p.routes.of(pod.Ref) != plan.Moves || p.api.awaitPeers(waiting)

	switch p.routes.of(pod.Ref) {
	case plan.Terminating:
	case plan.Moves:
		// Its signal now comes before its eviction.
		if !settled {
			p.api.markUnready(pod.Ref)
		}
		p.evictOrDelete(ctx, waiting, pod)
	default:
		unready := p.api.markUnready(pod.Ref)
		// The sign-off has made every pod unready, and the drain may have stopped the API server since.
		if !p.api.progress.signedOff.Load() {
			p.api.await(ctx, latest, unready.done)
		}
	}
}

// evictOrDelete gives way to a disruption budget for a while, and not once waiting has ended. The node is going down regardless.
func (p *phase) evictOrDelete(ctx, waiting context.Context, pod journal.Pod) {
	eviction := p.evict(ctx, pod.Ref)
	if p.api.awaitWhileAnswering(waiting, eviction.done) && eviction.err != nil {
		began := p.Journal.Time(p.Journal.Pod(pod.UID).Eviction.Began)
		limited, cancel := context.WithDeadline(waiting, began.Add(p.DisruptionBudgetWait))
		defer cancel()
		if wait.For(limited, refusalInterval) {
			p.api.retry(limited, func() *write { return p.evict(ctx, pod.Ref) })
		}
	}
	if ctx.Err() == nil {
		p.api.awaitWhileAnswering(waiting, p.api.deleteUnlessEvicted(pod.Ref, p.stopper.Allow(pod.Asked())).done)
	}
}

// evict queues one request for the pod's eviction.
func (p *phase) evict(ctx context.Context, ref plan.Ref) *write {
	pod := p.Journal.Pod(ref.UID)
	if p.Journal.KubeletRuns() {
		return p.api.evict(ref, p.stopper.PrepareEviction(ctx, pod))
	}
	return p.api.evict(ref, p.stopper.Allow(pod.Asked()))
}

// stopContainers stops a pod's containers side by side, and any that starts meanwhile. It reports
// false if it has left one running, which stopping the sandbox would kill.
func (p *phase) stopContainers(ctx context.Context, uid string) (journal.Pod, bool) {
	var stopping sync.WaitGroup
	defer stopping.Wait()
	ended := map[string]<-chan struct{}{}
	for done := false; ctx.Err() == nil; {
		pod := p.Journal.Pod(uid)
		for _, c := range pod.Containers {
			if ended[c.ID] == nil && !c.Exited() {
				target := p.target(pod, c, ended)
				ended[c.ID] = goDone(&stopping, func() { p.stopper.StopContainer(ctx, c, target) })
				done = false
			}
		}
		if done {
			return pod, !slices.ContainsFunc(pod.Containers, func(c journal.Container) bool { return c.End == nil })
		}
		done = wait.AllWithin(ctx, pollInterval, slices.Collect(maps.Values(ended))...)
	}
	return journal.Pod{}, false
}

// target takes a channel for each container that is being ended, which is closed when that is over.
func (p *phase) target(of journal.Pod, c journal.Container, ended map[string]<-chan struct{}) pod.Target {
	target := pod.Target{HostIP: p.routes.factsOf(of.Ref).HostIP}
	for _, listed := range p.inventory.containers(of.UID) {
		if listed.GetId() == c.ID {
			target.Listed = listed
		}
	}
	for _, earlier := range of.Containers {
		if earlier.Turn < c.Turn && !earlier.Debugger && ended[earlier.ID] != nil {
			target.After = append(target.After, ended[earlier.ID])
		}
	}
	return target
}

// conclude lets a controller replace a pod that has stopped for good. It returns nil if it has no write to make.
func (p *phase) conclude(ctx context.Context, pod journal.Pod) *write {
	if !p.routes.endsForGood(pod) {
		return nil
	}
	// Kubelet reports the pod at the next boot, if the runtime cannot say how it ended.
	if exits, known := p.inventory.exits(ctx, pod.UID); known {
		return p.api.conclude(pod.Ref, exits)
	}
	return nil
}

// endIdlePods sees to the pods that the runtime does not run. Kubelet may have been
// setting one up, or cleaning up after one, when it was stopped.
func (a *attempt) endIdlePods(ctx context.Context) {
	// Only a runtime that is alive, and is the one that runs this node's pods, can show that a pod is idle.
	if a.Runtime.Dead() || len(a.Journal.State().Pods) == 0 {
		return
	}
	held := a.releaser.releaseIdle(ctx)
	if ctx.Err() == nil && !a.Journal.KubeletRuns() {
		a.api.removeIdlePods(held)
	}
}
