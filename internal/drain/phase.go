package drain

import (
	"context"
	"slices"
	"time"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/drain/pod"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

const (
	// pollInterval is how soon a phase notices a new container, a stalled runtime or an abort.
	pollInterval = time.Second
	// settle lets containers that exit together share one look at the runtime.
	settle = 20 * time.Millisecond
	// briefOvertime is what each step of cleaning up gets past a deadline, while other pods wait.
	briefOvertime = 3 * time.Second
)

// phase stops a group of pods side by side.
type phase struct {
	name string
	// later has the names of the phases that come after this one.
	later   []string
	planner plan.Planner
	journal *journal.Journal
	pods    *census
	cluster *announcer
	kubelet *kubelet
	work    *tasks
	stopper pod.Stopper
	// budgetWait limits the wait for a disruption budget, and releaseWait that for kubelet to release a pod.
	budgetWait, releaseWait time.Duration

	// spareEnd is the latest that the phase can end and take nothing from a later one.
	spareEnd time.Time
	// exitedAt has the time since which each sandbox's containers have been known to have exited.
	exitedAt map[string]time.Time
	// begun has a channel for each container and sandbox that this phase stops, which is closed when that has ended.
	begun []<-chan struct{}
}

func (p *phase) last() bool { return len(p.later) == 0 }

// stopPods returns once no pod of this phase, or of an earlier one, is left to stop.
func (p *phase) stopPods(ctx context.Context) error {
	// Past its deadline a phase takes on no newcomers.
	unbegun := map[string]bool{}
	for _, next := range p.due() {
		unbegun[next.SandboxID] = true
	}
	for first := true; ctx.Err() == nil; first = false {
		// This is read before the list, which a task that is under way would outdate.
		count, idle := len(p.begun), allClosed(p.begun)
		if !first {
			if err := p.pods.take(ctx); err != nil {
				return err
			}
		}
		ready, waiting := p.readyToStop(ctx)
		p.cluster.withdraw(ctx, ready)
		p.cluster.finishPods(ctx)
		p.startClock()
		for _, next := range ready {
			if unbegun[next.SandboxID] || time.Now().Before(p.stopper.Deadline) {
				p.stopContainers(ctx, next)
			}
			delete(unbegun, next.SandboxID)
			p.stopSandbox(ctx, next)
		}
		if idle && !waiting && len(p.begun) == count {
			return nil
		}
		p.pause(ctx)
	}
	return ctx.Err()
}

// readyToStop returns the pods that are due, less those that are still waiting for the cluster.
func (p *phase) readyToStop(ctx context.Context) (ready []journal.Pod, waiting bool) {
	ready = p.due()
	static := slices.DeleteFunc(slices.Clone(ready), func(next journal.Pod) bool { return !next.Static })
	if slices.ContainsFunc(ready, p.couldUseKubelet) {
		p.startClock()
		// A kubelet that could not be stopped would run the hook of a deleted pod too, so that is left to it.
		if time.Now().Before(p.stopper.Deadline) && p.kubelet.up(ctx) {
			ready, waiting = p.advance(ctx, ready)
		} else {
			ready, waiting = p.evictFirst(ctx, ready, p.need(static...))
		}
	}
	// A static pod may be the API server, or this node's way to it.
	evicting := slices.ContainsFunc(p.due(), func(next journal.Pod) bool { return p.work.running(evictTask(next.SandboxID)) })
	if p.need(static...) > 0 && evicting && p.cluster.usable() {
		return slices.DeleteFunc(ready, func(next journal.Pod) bool { return next.Static }), true
	}
	if p.need(static...) > 0 {
		p.cluster.signOff(ctx, report.Running)
	}
	return ready, waiting
}

// evictFirst holds back each pod that moves until it has been evicted, so that its replacement
// starts at once. It leaves the pod its own time, and at least reserve.
func (p *phase) evictFirst(ctx context.Context, due []journal.Pod, reserve time.Duration) (ready []journal.Pod, waiting bool) {
	ready = slices.DeleteFunc(due, func(next journal.Pod) bool {
		held := p.cluster.route(next) == plan.Moves && p.cluster.usable() && p.evicting(ctx, next, p.spareEnd.Add(-max(p.need(next), reserve)))
		waiting = waiting || held
		return held
	})
	return ready, waiting
}

// pause returns when a task has ended, or it is time to look again.
func (p *phase) pause(ctx context.Context) {
	p.cluster.news.tellProgress(ctx)
	select {
	case <-p.work.ended:
		wait.For(ctx, settle)
	case <-time.After(pollInterval):
	case <-ctx.Done():
	}
}

// startClock comes as late as it can, so that no pod pays for a wait for the API server.
// It does nothing the second time.
func (p *phase) startClock() {
	if !p.stopper.Deadline.IsZero() {
		return
	}
	p.stopper.Deadline, p.spareEnd = p.journal.BeginPhase(p.planner, p.name)
	p.stopper.LastCallBy = time.Now().Add(p.planner.BeforeLastCall(time.Until(p.stopper.Deadline)))
	// A runtime that has just killed many containers is slow to confirm it. Waiting
	// for that keeps no pod waiting if no later phase has any.
	p.stopper.Overtime = pod.KillTimeout
	if slices.ContainsFunc(p.journal.State().Pods, func(other journal.Pod) bool { return slices.Contains(p.later, other.Phase) }) {
		p.stopper.Overtime = briefOvertime
	}
}

// due returns the pods whose turn has come, and that have not stopped. It cancels
// the hooks of pods that an abort has spared.
func (p *phase) due() (due []journal.Pod) {
	state := p.journal.State()
	for _, next := range state.Pods {
		switch {
		case state.Serving.Spares(next):
			for _, c := range next.Containers {
				if p.work.started(c.ID) {
					p.work.byID[c.ID].cancel()
				}
			}
		case !next.Stopped && !slices.Contains(p.later, next.Phase):
			due = append(due, next)
		}
	}
	return due
}

// stopContainers stops a pod's containers through the runtime, and takes over any that kubelet has not ended.
func (p *phase) stopContainers(ctx context.Context, next journal.Pod) {
	if next.Route == plan.Moves {
		p.work.end(evictTask(next.SandboxID))
	}
	for _, c := range next.Containers {
		if p.work.end(watchTask(c.ID)); p.work.started(c.ID) || p.journal.Container(c.ID).Exited() {
			continue
		}
		target := p.target(next, c)
		p.stopper.Begin(c)
		p.begun = append(p.begun, p.work.start(ctx, c.ID, func(ctx context.Context) { p.stopper.StopContainer(ctx, target) }))
	}
}

// target says what a container's signal must wait for.
func (p *phase) target(next journal.Pod, c journal.Container) pod.Target {
	target := pod.Target{ID: c.ID, SandboxID: next.SandboxID, HostIP: next.HostIP, Listed: p.pods.container(next.SandboxID, c.ID)}
	for _, earlier := range next.Containers {
		for _, task := range []string{earlier.ID, watchTask(earlier.ID)} {
			if earlier.Turn < c.Turn && !earlier.Debugger && p.work.started(task) {
				target.After = append(target.After, p.work.byID[task].done)
			}
		}
	}
	return target
}

// stopSandbox waits until every container has an end in the journal, because stopping
// a sandbox kills those that are left.
func (p *phase) stopSandbox(ctx context.Context, next journal.Pod) {
	pending := func(c journal.Container) bool {
		c = p.journal.Container(c.ID)
		return !c.Exited() && (c.End == nil || !closed(p.work.byID[c.ID].done))
	}
	if !p.work.started(next.SandboxID) && !slices.ContainsFunc(next.Containers, pending) {
		// A container may have exited since next was read, and StopSandbox waits longer once all have.
		latest := p.journal.Pod(next.SandboxID)
		p.begun = append(p.begun, p.work.start(ctx, next.SandboxID, func(ctx context.Context) { p.stopper.StopSandbox(ctx, latest) }))
	}
}

// volumeUsers returns the UIDs of the pods that still need their volumes after this phase.
// A container that survived its kill does not count. It has a mount of its own, and
// has most likely hung on the very volume that the report should name.
func (p *phase) volumeUsers() map[string]bool {
	users := map[string]bool{}
	for _, left := range p.pods.leftOut {
		users[left.UID] = true
	}
	for _, next := range p.journal.State().Pods {
		untouched := slices.ContainsFunc(next.Containers, func(c journal.Container) bool { return c.End == nil })
		if untouched || !next.Stopped && slices.Contains(p.later, next.Phase) {
			users[next.UID] = true
		}
	}
	return users
}
