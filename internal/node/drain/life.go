package drain

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/pod"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// endPod is a pod's life in a drain. Each part skips what the journal shows as done, so any process can take over.
func (p *phase) endPod(ctx context.Context, pod journal.Pod) {
	id := pod.SandboxID
	if !pod.Stopped {
		p.tellCluster(ctx, p.journal.Pod(id))
		if p.journal.KubeletRuns() && p.journal.Pod(id).Deleted() && p.leaveToKubelet(ctx, id) {
			return
		}
		stopped, ok := p.stopContainers(ctx, id)
		if !ok {
			return
		}
		// It may have left a checkpoint in an emptyDir.
		if slices.ContainsFunc(stopped.EmptyScratch, func(volume string) bool { return !p.volumes.IsEmpty(pod.UID, volume) }) {
			p.journal.FoundData(id)
		}
		p.stopper.StopSandbox(ctx, stopped)
	}
	// After an abort, kubelet comes back and does the rest.
	released := ctx.Err() == nil && !p.journal.Serving().Aborting && p.releaser.releasePod(ctx, pod.UID, p.journal.Pod(id).Deleted())
	pod = p.journal.Pod(id)
	// A pod that was cut off is concluded in any case, or kubelet would take it for one that has succeeded.
	if released || pod.CutOff() {
		p.conclude(ctx, pod)
	}
}

// tellCluster evicts a pod that moves, so that its replacement starts at once, and marks any other unready.
// A deleted pod is left as it is: it has left its Services, and can still serve one that has no other pod.
func (p *phase) tellCluster(ctx context.Context, pod journal.Pod) {
	latest := p.window.LatestStart(p.planner.Need(pod.Asked()))
	// Its time may be running already, if an earlier process died.
	if pod.Terminating() {
		latest = time.Now()
	}
	if p.api.route(pod) == plan.Moves {
		p.api.awaitPeers(ctx, latest)
	}
	switch p.api.route(pod) {
	case plan.Terminating:
	case plan.Moves:
		// Its signal may now come before its eviction.
		if p.journal.Serving().Departure.NeedsPeer() && !wait.Closed(p.api.peersFound) {
			p.api.markUnready(pod)
		}
		p.evictOrDelete(ctx, pod, latest)
	default:
		unready := p.api.markUnready(pod)
		// The sign-off has made every pod unready, and the drain may have stopped the API server since.
		if !p.api.progress.signedOff.Load() {
			p.api.await(ctx, latest, unready.done)
		}
	}
}

// evictOrDelete gives way to a disruption budget for budgetWait, but not past latest. The node is going down regardless.
func (p *phase) evictOrDelete(ctx context.Context, pod journal.Pod, latest time.Time) {
	eviction := p.evict(ctx, pod)
	if p.api.await(ctx, latest, eviction.done) && eviction.err != nil {
		began := p.journal.Time(p.journal.Pod(pod.SandboxID).Eviction.Began)
		patient, cancel := context.WithDeadline(ctx, earlier(began.Add(p.budgetWait), latest))
		defer cancel()
		if wait.For(patient, refusalInterval) {
			p.api.retry(patient, func() *write { return p.evict(ctx, pod) })
		}
	}
	if ctx.Err() == nil {
		p.api.await(ctx, latest, p.api.deleteUnlessEvicted(pod, p.stopper.Allow(pod.Asked())).done)
	}
}

// evict queues one request for the pod's eviction.
func (p *phase) evict(ctx context.Context, pod journal.Pod) *write {
	grace := p.stopper.Allow(pod.Asked())
	if p.journal.KubeletRuns() {
		grace = p.stopper.PrepareEviction(ctx, pod)
	}
	return p.api.evict(pod, grace)
}

// stopContainers stops a pod's containers side by side, and any that starts meanwhile. It reports
// false if it has left one running, which stopping the sandbox would kill.
func (p *phase) stopContainers(ctx context.Context, sandboxID string) (journal.Pod, bool) {
	var stopping sync.WaitGroup
	defer stopping.Wait()
	ended := map[string]<-chan struct{}{}
	for done := false; ctx.Err() == nil; {
		current := p.journal.Pod(sandboxID)
		for _, c := range current.Containers {
			if ended[c.ID] == nil && !c.Exited() {
				target := p.target(current, c, ended)
				ended[c.ID], done = goDone(&stopping, func() { p.stopper.StopContainer(ctx, c, target) }), false
			}
		}
		if done {
			unended := slices.ContainsFunc(current.Containers, func(c journal.Container) bool { return c.End == nil })
			return current, !unended && !p.journal.Serving().Spares(current)
		}
		tick, cancel := context.WithTimeout(ctx, pollInterval)
		done = wait.All(tick, slices.Collect(maps.Values(ended))...)
		cancel()
	}
	return journal.Pod{}, false
}

// target takes a channel for each container that is being ended, which is closed when that is over.
func (p *phase) target(of journal.Pod, c journal.Container, ended map[string]<-chan struct{}) pod.Target {
	target := pod.Target{SandboxID: of.SandboxID, HostIP: of.HostIP, Listed: p.inventory.container(of.SandboxID, c.ID)}
	for _, earlier := range of.Containers {
		if earlier.Turn < c.Turn && !earlier.Debugger && ended[earlier.ID] != nil {
			target.After = append(target.After, ended[earlier.ID])
		}
	}
	return target
}

// conclude lets a controller replace a pod that has stopped for good.
func (p *phase) conclude(ctx context.Context, pod journal.Pod) {
	route := p.api.route(pod)
	if !pod.Stopped || pod.Concluded || route == plan.Stays && !p.api.seenDeleted(pod.UID) && !pod.CutOff() {
		return
	}
	// Kubelet reports the pod at the next boot, if the runtime cannot say how it ended.
	if exits, known := p.inventory.exits(ctx, pod); known {
		p.api.conclude(pod, route == plan.Moves || route == plan.MovesOnceStopped && !exitedZero(pod), exits)
	}
}

// exitedZero reports whether every regular container has exited with the status 0.
func exitedZero(pod journal.Pod) bool {
	regular := slices.DeleteFunc(slices.Clone(pod.Containers), func(c journal.Container) bool { return !c.Regular() })
	return len(regular) > 0 && !slices.ContainsFunc(regular, func(c journal.Container) bool {
		return c.End == nil || c.End.ExitCode == nil || *c.End.ExitCode != 0
	})
}

// endIdlePods sees to the pods that the runtime does not run. Kubelet may have been
// setting one up, or cleaning up after one, when it was stopped.
func (a *attempt) endIdlePods(ctx context.Context) {
	// Only a runtime that is alive, and is the one that runs this node's pods, can show that a pod is idle.
	if a.Runtime.Dead() || len(a.Journal.State().Pods) == 0 || a.Journal.Serving().Aborting {
		return
	}
	held := a.releaser.releaseIdle(ctx)
	if ctx.Err() == nil && !a.Journal.KubeletRuns() {
		a.api.removeIdlePods(a.Planner, held)
	}
}
