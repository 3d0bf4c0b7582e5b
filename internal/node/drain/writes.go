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

// enqueue lets a write succeed at once on a node that has no cluster.
func (a *apiServer) enqueue(w write) *write {
	if a.cluster == nil {
		w.done = make(chan struct{})
		close(w.done)
		return &w
	}
	return a.queue.add(w)
}

// add is enqueue for a write whose refusal belongs in the report's notes.
func (a *apiServer) add(w write) *write {
	send := w.send
	w.send = func(ctx context.Context) error {
		err := send(ctx)
		a.noteRefusal(err)
		return err
	}
	return a.enqueue(w)
}

func refOf(pod journal.Pod) kube.PodRef {
	return kube.PodRef{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Static: pod.Static}
}

// cause names what asked for the drain, in one word.
func cause(request journal.Serving) string {
	return cmp.Or(string(request.Shutdown), string(request.Trigger))
}

func (a *apiServer) cordonNode() *write {
	return a.add(write{lane: nodeLane, send: func(ctx context.Context) error {
		request := a.journal.Serving()
		if !a.mayMove.Load() {
			if request.HandOver {
				a.journal.Note("No pod is moved, because the daemon is not enabled, and so nothing would lift a cordon at the next boot")
			}
			return nil
		}
		err := a.cluster.Cordon(ctx, cause(request), a.journal.Time(request.BudgetEnd()))
		a.mayMove.Store(!kube.Refused(err))
		return err
	}})
}

// uncordon leaves the cordon on a node whose kubelet has been stopped.
func (a *apiServer) uncordon() {
	if a.journal.KubeletRuns() {
		a.mayMove.Store(false)
		a.add(write{lane: nodeLane, send: func(ctx context.Context) error { return a.cluster.Uncordon(ctx) }})
	}
}

// renewLease keeps kubelet's Lease from now until the drain ends.
func (a *apiServer) renewLease() {
	a.background.Go(func() {
		renew := write{lane: "lease", send: func(ctx context.Context) error { return a.cluster.RenewLease(ctx) }}
		for wait.All(a.ctx, a.add(renew).done) && wait.For(a.ctx, quietInterval) {
			continue
		}
	})
}

func (a *apiServer) warn(pod journal.Pod, warning plan.Warning) *write {
	return a.add(write{lane: pod.UID, send: func(ctx context.Context) error { return a.cluster.Warn(ctx, refOf(pod), warning) }})
}

func (a *apiServer) markUnready(pod journal.Pod) *write {
	return a.add(write{lane: pod.UID, send: func(ctx context.Context) error { return a.cluster.MarkUnready(ctx, refOf(pod), pod.NeverRestarts) }})
}

// mayRemove reports whether a pod may be taken off the node now. That cannot be undone, so each write
// asks just before it is sent: the pod's route may have changed, or the drain been aborted, since it was queued.
func (a *apiServer) mayRemove(pod journal.Pod) bool {
	return a.route(pod).Moves() && !a.journal.Serving().Aborting
}

// evict puts a refusal in the pod's own record.
func (a *apiServer) evict(pod journal.Pod, grace time.Duration) *write {
	return a.enqueue(write{lane: pod.UID, after: []<-chan struct{}{a.peersFound}, releases: true, send: func(ctx context.Context) error {
		if !a.mayRemove(a.journal.Pod(pod.SandboxID)) {
			return nil
		}
		a.journal.BeginEviction(pod.SandboxID, grace)
		err := a.cluster.Evict(ctx, refOf(pod), grace)
		if err == nil {
			a.journal.Evicted(pod.SandboxID, false)
		}
		return a.recordRefusal(pod, err)
	}})
}

// mayEvict asks whether the pod's disruption budget would let it go.
func (a *apiServer) mayEvict(pod journal.Pod) *write {
	return a.enqueue(write{lane: pod.UID, send: func(ctx context.Context) error {
		err := a.cluster.MayEvict(ctx, refOf(pod))
		if err == nil {
			a.journal.EvictionAllowed(pod.SandboxID)
		}
		return a.recordRefusal(pod, err)
	}})
}

func (a *apiServer) recordRefusal(pod journal.Pod, err error) error {
	if kube.Refused(err) {
		a.journal.EvictionRefused(pod.SandboxID, fmt.Sprintf("%.512s", err))
	}
	return err
}

// deleteUnlessEvicted follows an eviction in the pod's lane. A pod that cannot be taken off the node is marked unready.
func (a *apiServer) deleteUnlessEvicted(pod journal.Pod, grace time.Duration) *write {
	return a.add(write{lane: pod.UID, releases: true, send: func(ctx context.Context) error {
		switch current := a.journal.Pod(pod.SandboxID); {
		case current.Deleted() || a.journal.Serving().Spares(current):
			return nil
		case !a.mayRemove(current):
			return a.cluster.MarkUnready(ctx, refOf(pod), pod.NeverRestarts)
		}
		a.journal.BeginEviction(pod.SandboxID, grace)
		err := a.cluster.Delete(ctx, refOf(pod), grace)
		if err == nil {
			a.journal.Evicted(pod.SandboxID, true)
		}
		return err
	}})
}

// conclude gives a stopped pod its final phase, and removes it if it moves or has been deleted.
func (a *apiServer) conclude(pod journal.Pod, moves bool, exits map[string]kube.Exit) {
	a.add(write{lane: pod.UID, after: []<-chan struct{}{a.peersFound}, releases: true, send: func(ctx context.Context) error {
		current := a.journal.Pod(pod.SandboxID)
		remove := moves && !current.Deleted()
		// A pod that can restart is never made terminal unless it is going. Some operators would keep it for ever.
		if current.Concluded || remove && !a.mayRemove(current) {
			return nil
		}
		err := a.finish(ctx, refOf(pod), remove, exits)
		if err == nil {
			a.journal.Concluded(pod.SandboxID)
		}
		return err
	}})
}

// removeIdlePods removes the pods without a sandbox that were deleted, or that can start on another node.
// It leaves those that are held, by their UID.
func (a *apiServer) removeIdlePods(planner plan.Planner, held map[string]bool) {
	a.add(write{lane: "idle pods", after: []<-chan struct{}{a.peersFound, a.firstView}, releases: true, send: func(ctx context.Context) error {
		state := a.journal.State()
		for uid, seen := range a.view().Pods {
			if held[uid] || slices.ContainsFunc(state.Pods, func(p journal.Pod) bool { return p.UID == uid }) {
				continue
			}
			// One that has yet to start can move, whatever its restart policy, and has no data of its own.
			seen.Facts.NeverRestarts, seen.Facts.Scratch = false, nil
			route, _ := planner.Route(plan.Pod{Profile: plan.Profile{Facts: seen.Facts}}, state.Serving.Departure)
			pod := kube.PodRef{Namespace: seen.Namespace, Name: seen.Name, UID: uid}
			remove := seen.Pending && a.mayRemove(journal.Pod{UID: uid, Route: route, HasController: true})
			if !remove && route != plan.Terminating {
				continue
			}
			if err := a.finish(ctx, pod, remove, nil); err != nil && !a.noteRefusal(err) {
				return err
			}
		}
		return nil
	}})
}

// finish removes the pod before it writes the final phase, which only a finalizer then keeps.
func (a *apiServer) finish(ctx context.Context, pod kube.PodRef, remove bool, exits map[string]kube.Exit) error {
	if remove {
		if err := a.cluster.Delete(ctx, pod, 0); err != nil {
			return err
		}
	}
	return a.cluster.Finish(ctx, pod, exits)
}

// freeVolumes takes the volumes that have been released out of the Node's volumesInUse. Those
// that are released while one write is under way share the next.
func (a *apiServer) freeVolumes() {
	a.add(write{lane: nodeLane, after: []<-chan struct{}{a.firstView}, releases: true, send: func(ctx context.Context) error {
		var released []journal.Attachment
		var names []string
		for _, attachment := range a.journal.State().Attachments {
			if name := a.nameInUse(attachment); attachment.Released && attachment.Free == 0 && name != "" {
				released, names = append(released, attachment), append(names, name)
			}
		}
		if len(names) == 0 {
			return nil
		}
		// A kubelet that has been started again may have mounted them since.
		freed, err := a.cluster.FreeVolumes(ctx, names, func() bool { return !a.kubelet.CanStartPods(ctx) })
		if !freed {
			return err
		}
		for _, attachment := range released {
			a.journal.Freed(attachment.PodUID, attachment.Volume)
		}
		return nil
	}})
}

// nameInUse returns a volume's name in volumesInUse, or "" if that is not known. Only for a CSI volume is it on the node's disk.
func (a *apiServer) nameInUse(attachment journal.Attachment) string {
	if attachment.Name != "" {
		return attachment.Name
	}
	for _, volume := range a.lastSeen(attachment.PodUID).Volumes {
		if volume.Name == attachment.Volume {
			return volume.Attachment
		}
	}
	return ""
}

// signOff makes the remaining pods and the Node unready, unless kubelet is about to come back.
func (a *apiServer) signOff() *write {
	return a.add(write{lane: nodeLane, send: func(ctx context.Context) error {
		if a.journal.Serving().Aborting {
			return nil
		}
		return a.cluster.SignOff(ctx)
	}})
}

// signOffEarly is for the moment after which the API server may be out of reach. It waits no longer than until latest.
func (a *apiServer) signOffEarly(ctx context.Context, latest time.Time) {
	if a.progress.signedOff.Swap(true) {
		return
	}
	within, cancel := context.WithDeadline(ctx, latest)
	defer cancel()
	a.awaitReleases(within)
	a.sendEvents()
	a.await(ctx, latest, a.signOff().done, a.publish().done)
}
