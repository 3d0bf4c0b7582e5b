package drain

import (
	"context"
	"slices"
	"sync"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// group runs the pods of one step, each in a goroutine of its own.
type group struct {
	ctx       context.Context
	cancel    context.CancelFunc
	inventory *inventory

	// lives are by UID.
	lives map[string]life
	// all has a channel for each goroutine, which is closed when that has returned. The first awaited have been waited for.
	all     []<-chan struct{}
	awaited int
	running sync.WaitGroup
}

// life is the goroutine of a pod, which had that many sandboxes when it began.
type life struct {
	done      <-chan struct{}
	sandboxes int
}

func (a *attempt) newGroup(ctx context.Context) *group {
	g := &group{inventory: a.inventory, lives: map[string]life{}}
	g.ctx, g.cancel = context.WithCancel(ctx)
	return g
}

// close ends the goroutines that are left.
func (g *group) close() {
	g.cancel()
	g.running.Wait()
}

func (g *group) start(work func(context.Context)) <-chan struct{} {
	done := goDone(&g.running, func() { work(g.ctx) })
	g.all = append(g.all, done)
	return done
}

// hasStarted reports false again for a pod whose goroutine has returned, and that kubelet has started anew.
func (g *group) hasStarted(pod journal.Pod) bool {
	earlier, started := g.lives[pod.UID]
	runsAnew := !pod.Stopped() && len(pod.Sandboxes) != earlier.sandboxes
	return started && (!runsAnew || !wait.Closed(earlier.done))
}

func (g *group) startDue(due []journal.Pod, work func(context.Context, plan.Ref)) {
	for _, pod := range slices.DeleteFunc(due, g.hasStarted) {
		g.lives[pod.UID] = life{g.start(func(ctx context.Context) { work(ctx, pod.Ref) }), len(pod.Sandboxes)}
	}
}

// run starts every pod that is due, and any that becomes due meanwhile, and waits for them.
// If within ends first, it returns, and they go on.
func (g *group) run(within context.Context, due func() []journal.Pod, work func(context.Context, plan.Ref)) error {
	defer func() { g.awaited = len(g.all) }()
	for g.ctx.Err() == nil {
		g.startDue(due(), work)
		if g.awaited == len(g.all) || within.Err() != nil {
			break
		}
		if !wait.AllWithin(within, pollInterval, g.all[g.awaited:]...) {
			continue
		}
		g.awaited = len(g.all)
		// A pod may have appeared just as the last one ended.
		if err := g.inventory.refresh(within); within.Err() == nil && err != nil {
			return err
		}
	}
	return g.ctx.Err()
}

// goDone runs work in the wait group, and returns a channel that is closed when it has returned.
func goDone(running *sync.WaitGroup, work func()) <-chan struct{} {
	done := make(chan struct{})
	running.Go(func() {
		defer close(done)
		work()
	})
	return done
}
