package drain

import (
	"context"
	"slices"
	"time"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/drain/plan"
	"gracebridge/internal/drain/pod"
	"gracebridge/internal/wait"
)

const (
	// pollInterval is how soon a phase notices a new container, a stalled runtime or an abort.
	pollInterval = time.Second
	// settle lets containers that exit together share one look at the runtime.
	settle = 20 * time.Millisecond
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
	work    *tasks
	stopper pod.Stopper

	// begun has a channel for each task of this phase, which is closed when that has ended.
	begun []<-chan struct{}
}

func (p *phase) last() bool             { return len(p.later) == 0 }
func (p *phase) stoppedSomething() bool { return len(p.begun) > 0 }

// stopPods returns once no pod of this phase, or of an earlier one, is left to stop.
func (p *phase) stopPods(ctx context.Context) error {
	for ctx.Err() == nil {
		// This is read before the list, which a task that is under way would outdate.
		count, idle := len(p.begun), allClosed(p.begun)
		if count > 0 {
			if err := p.pods.take(ctx); err != nil {
				return err
			}
		}
		due := p.due()
		p.cluster.withdraw(ctx, due)
		p.cluster.handOver(ctx)
		if count == 0 {
			p.startClock()
		}
		for _, next := range due {
			// Past its deadline a phase only finishes what it has begun.
			if count == 0 || time.Now().Before(p.stopper.Deadline) {
				p.stopContainers(ctx, next)
			}
			p.stopSandbox(ctx, next)
		}
		if idle && len(p.begun) == count {
			return nil
		}

		select {
		case <-p.work.ended:
			wait.For(ctx, settle)
		case <-time.After(pollInterval):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// startClock comes after the first wait for the API server, so that no pod pays for that.
func (p *phase) startClock() {
	p.stopper.Deadline = p.journal.BeginPhase(p.planner, p.name)
	p.stopper.LastCallBy = time.Now().Add(p.planner.BeforeLastCall(time.Until(p.stopper.Deadline)))
	// A runtime that has just killed many containers is slow to confirm it. Waiting
	// for that keeps no pod waiting if no later phase has any.
	p.stopper.Overtime = pod.KillTimeout
	if slices.ContainsFunc(p.journal.State().Pods, func(other journal.Pod) bool { return slices.Contains(p.later, other.Phase) }) {
		p.stopper.Overtime = 3 * time.Second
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

func (p *phase) stopContainers(ctx context.Context, next journal.Pod) {
	for i, c := range next.Containers {
		if c.Exited() || p.work.started(c.ID) {
			continue
		}
		target := pod.Target{ID: c.ID, SandboxID: next.SandboxID, Listed: p.pods.container(next.SandboxID, c.ID)}
		for _, earlier := range next.Containers[:i] {
			if earlier.Turn < c.Turn && p.work.started(earlier.ID) {
				target.After = append(target.After, p.work.byID[earlier.ID].done)
			}
		}
		p.stopper.Begin(c)
		p.begun = append(p.begun, p.work.start(ctx, c.ID, func(ctx context.Context) { p.stopper.StopContainer(ctx, target) }))
	}
}

// stopSandbox waits until every container has an end in the journal, because stopping
// a sandbox kills those that are left.
func (p *phase) stopSandbox(ctx context.Context, next journal.Pod) {
	pending := func(c journal.Container) bool {
		return !c.Exited() && (c.End == nil || !allClosed([]<-chan struct{}{p.work.byID[c.ID].done}))
	}
	if !p.work.started(next.SandboxID) && !slices.ContainsFunc(next.Containers, pending) {
		p.begun = append(p.begun, p.work.start(ctx, next.SandboxID, func(ctx context.Context) { p.stopper.StopSandbox(ctx, next) }))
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
