package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// nodeLane has the writes to the Node, which would otherwise conflict. A pod's lane is its UID.
const nodeLane = "node"

// add lets a write succeed on a node that has no cluster.
func (a *apiServer) add(w write) *write {
	if a.Cluster == nil {
		w.send = func(context.Context) error { return nil }
	}
	return a.queue.add(w)
}

func (a *apiServer) cordonNode() *write {
	return a.add(write{lane: nodeLane, send: func(ctx context.Context) error {
		if !a.cordoned.Load() {
			if a.request.Departure != plan.InPlace {
				a.Journal.Note("No pod is moved, because the daemon is not enabled, and so nothing would lift a cordon at the next boot")
			}
			return nil
		}
		until := a.Journal.Time(a.Journal.Progress().BudgetEnd)
		excludedAt, err := a.Cluster.Cordon(ctx, kube.Cordon{Cause: a.request.Cause(), Until: until, ComesBack: a.request.ComesBack})
		if err == nil {
			a.excludedAt.Store(&excludedAt)
		} else if kube.Refused(err) {
			a.loseCordon()
		}
		return err
	}})
}

// loseCordon keeps every pod from moving, as it could come straight back.
func (a *apiServer) loseCordon() {
	a.cordoned.Store(false)
	a.routes.update(func() { a.routes.departure = plan.InPlace })
}

// uncordon leaves the cordon on a node whose kubelet has been stopped.
func (a *apiServer) uncordon() {
	if a.Journal.KubeletRuns() {
		a.loseCordon()
		a.add(write{lane: nodeLane, send: func(ctx context.Context) error { return a.Cluster.Uncordon(ctx) }})
	}
}

// renewLease keeps kubelet's Lease from now until the drain ends.
func (a *apiServer) renewLease() {
	renew := write{lane: "lease", send: func(ctx context.Context) error { return a.Cluster.RenewLease(ctx) }}
	a.leasing.Do(func() {
		a.background.Go(func() {
			for wait.All(a.ctx, a.add(renew).done) && wait.For(a.ctx, quietInterval) {
				continue
			}
		})
	})
}

func (a *apiServer) warn(pod plan.Ref, warning plan.Warning) *write {
	return a.add(write{lane: pod.UID, send: func(ctx context.Context) error { return a.Cluster.Warn(ctx, pod, warning) }})
}

func (a *apiServer) markUnready(pod plan.Ref) *write {
	return a.add(write{lane: pod.UID, send: func(ctx context.Context) error { return a.sendUnready(ctx, pod) }})
}

func (a *apiServer) sendUnready(ctx context.Context, pod plan.Ref) error {
	return a.Cluster.MarkUnready(ctx, pod, a.routes.describe(pod).NeverRestarts)
}

// removal returns a write that may take a pod off the node. That cannot be undone, so it waits until
// the routes are settled, and its function looks at the pod's route just before each request.
func (a *apiServer) removal(lane string, send func(context.Context) error) write {
	return write{lane: lane, after: []<-chan struct{}{a.peersFound}, releases: true, send: send}
}

func (a *apiServer) evict(pod plan.Ref, grace time.Duration) *write {
	eviction := a.removal(pod.UID, func(ctx context.Context) error {
		if !a.routes.of(pod).Moves() {
			return nil
		}
		a.recordRequest(pod, grace, false)
		return a.recordAnswer(pod, a.Cluster.Evict(ctx, pod, grace))
	})
	eviction.asks = true
	return a.add(eviction)
}

// deleteUnlessEvicted follows an eviction in the pod's lane. A pod that cannot be taken off the node is marked unready.
func (a *apiServer) deleteUnlessEvicted(pod plan.Ref, grace time.Duration) *write {
	return a.add(a.removal(pod.UID, func(ctx context.Context) error {
		switch route := a.routes.of(pod); {
		case route == plan.Terminating:
			return nil
		case !route.Moves():
			return a.sendUnready(ctx, pod)
		}
		a.recordRequest(pod, grace, true)
		return a.recordAnswer(pod, a.Cluster.Delete(ctx, pod, grace))
	}))
}

// mayEvict asks whether the pod's disruption budget would let it go.
func (a *apiServer) mayEvict(pod plan.Ref) *write {
	return a.add(write{lane: pod.UID, asks: true, send: func(ctx context.Context) error {
		if err := a.Cluster.MayEvict(ctx, pod); err != nil {
			return a.recordAnswer(pod, err)
		}
		a.Journal.Change(func(s *journal.State) { s.Pod(pod.UID).Eviction = journal.Eviction{} })
		return nil
	}})
}

func (a *apiServer) recordRequest(pod plan.Ref, grace time.Duration, overrides bool) {
	a.Journal.RecordPod(pod.UID, func(p *journal.Pod) {
		p.Eviction.Began = cmp.Or(p.Eviction.Began, a.Journal.Now())
		p.Eviction.Grace, p.Eviction.Overridden, p.Eviction.Unanswered = grace, overrides, true
	})
}

// recordAnswer returns its argument.
func (a *apiServer) recordAnswer(pod plan.Ref, err error) error {
	if err == nil {
		a.Journal.RecordPod(pod.UID, func(p *journal.Pod) { p.Accept(a.Journal.Now()) })
	} else if kube.Refused(err) {
		a.Journal.RecordPod(pod.UID, func(p *journal.Pod) {
			p.Eviction.Began = cmp.Or(p.Eviction.Began, a.Journal.Now())
			p.Eviction.Refusal, p.Eviction.Overridden, p.Eviction.Unanswered = fmt.Sprintf("%.512s", err), false, false
		})
	}
	return err
}

// conclude gives a stopped pod its final phase, and removes it if it moves or has been deleted.
func (a *apiServer) conclude(pod plan.Ref, exits map[string]kube.Exit) *write {
	return a.add(a.removal(pod.UID, func(ctx context.Context) error {
		entry, route := a.Journal.Pod(pod.UID), a.routes.of(pod)
		if entry.Concluded || !entry.Exited() || !a.routes.endsForGood(entry) {
			return nil
		}
		remove := route == plan.Moves || route == plan.MovesOnceStopped && !exitedZero(a.routes.factsOf(pod), exits)
		err := a.finish(ctx, pod, remove, exits)
		if err == nil {
			a.recordConclusion(pod.UID)
		}
		return err
	}))
}

// failWithoutExitCodes gives each interrupted container the code 0 until conclude writes the true one. No podFailurePolicy
// matches that code. With it, the API server also refuses a late status of kubelet's, which has the container running.
func (a *apiServer) failWithoutExitCodes(pod plan.Ref) {
	exits := map[string]kube.Exit{}
	for _, c := range a.Journal.Pod(pod.UID).Containers {
		if c.Interrupted() {
			exits[c.Name] = kube.Exit{CutOff: true}
		}
	}
	a.add(a.removal(pod.UID, func(ctx context.Context) error { return a.Cluster.Finish(ctx, pod, exits) }))
}

// exitedZero reports whether every regular container has exited with the status 0.
func exitedZero(facts plan.Facts, exits map[string]kube.Exit) bool {
	for name, exit := range exits {
		if exit.Code != 0 && !slices.Contains(facts.Sidecars, name) && !slices.Contains(facts.Debuggers, name) {
			return false
		}
	}
	return len(exits) > 0
}

func (a *apiServer) recordConclusion(uid string) {
	hasController := a.routes.factsOf(a.Journal.Pod(uid).Ref).Controller != ""
	a.Journal.Change(func(s *journal.State) { s.Pod(uid).Concluded, s.Pod(uid).HandedOver = true, hasController })
}

// removeIdlePods removes the pods without a sandbox that were deleted, or that can start on another node.
// It leaves those that are held, by their UID.
func (a *apiServer) removeIdlePods(held []string) {
	a.add(a.removal("idle pods", func(ctx context.Context) error {
		for uid, seen := range a.view().Pods {
			if slices.Contains(held, uid) || a.Journal.Pod(uid).UID != "" {
				continue
			}
			route := a.routes.of(seen.Ref)
			remove := seen.Pending && route.Moves()
			if !remove && route != plan.Terminating {
				continue
			}
			if err := a.finish(ctx, seen.Ref, remove, nil); err != nil && !a.noteRefusal(err) {
				return err
			}
		}
		return nil
	}))
}

// finish removes the pod before it writes the final phase, which only a finalizer then keeps.
func (a *apiServer) finish(ctx context.Context, pod plan.Ref, remove bool, exits map[string]kube.Exit) error {
	if remove {
		if err := a.Cluster.Delete(ctx, pod, 0); err != nil {
			return err
		}
	}
	return a.Cluster.Finish(ctx, pod, exits)
}

// freeVolumes takes the volumes that have been released out of the Node's volumesInUse. Those
// that are released while one write is under way share the next.
func (a *apiServer) freeVolumes() {
	a.add(write{lane: nodeLane, after: []<-chan struct{}{a.firstView}, releases: true, send: func(ctx context.Context) error {
		var released []journal.Attachment
		var names []string
		for _, attachment := range a.Journal.State().Attachments {
			if name := a.nameInUse(attachment); attachment.Released && attachment.Free == 0 && name != "" {
				released, names = append(released, attachment), append(names, name)
			}
		}
		if len(names) == 0 {
			return nil
		}
		// A kubelet that has been started again may have mounted them since.
		freed, err := a.Cluster.FreeVolumes(ctx, names, func() bool { return !a.Kubelet.CanStartPods(ctx) })
		if !freed {
			return err
		}
		for _, attachment := range released {
			a.Journal.Change(func(s *journal.State) { s.Free(attachment.PodUID, attachment.Volume, a.Journal.Now()) })
		}
		return nil
	}})
}

// nameInUse returns a volume's name in volumesInUse, or "" if that is not known. Only for a CSI volume is it on the node's disk.
func (a *apiServer) nameInUse(attachment journal.Attachment) string {
	if attachment.CSI {
		return attachment.ID
	}
	for _, volume := range a.routes.lastSeen(attachment.PodUID).Volumes {
		if volume.Name == attachment.Volume {
			return volume.Attachment
		}
	}
	return ""
}

// signOff makes the remaining pods and the Node unready.
func (a *apiServer) signOff() *write {
	return a.add(write{lane: nodeLane, send: func(ctx context.Context) error { return a.Cluster.SignOff(ctx) }})
}

// signOffEarly is for the moment after which the API server may be out of reach. It waits no longer than until latest.
func (a *apiServer) signOffEarly(ctx context.Context, latest time.Time) {
	if a.progress.signedOff.Swap(true) {
		return
	}
	within, cancel := context.WithDeadline(ctx, latest)
	defer cancel()
	a.awaitWrites(within, 0)
	a.sendEvents()
	a.await(ctx, latest, a.signOff().done, a.publish().done)
}
