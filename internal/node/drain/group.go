package drain

import (
	"context"
	"sync"
	"time"

	"gracebridge/internal/node/drain/journal"
)

// group runs the pods of one step, each in a goroutine of its own.
type group struct {
	ctx     context.Context
	cancel  context.CancelFunc
	aborted context.Context

	inventory *inventory
	journal   *journal.Journal

	started map[string]bool
	// all has a channel for each goroutine, which is closed when that has returned. The first awaited have been waited for.
	all     []<-chan struct{}
	awaited int
	running sync.WaitGroup
}

func (a *attempt) newGroup(ctx context.Context) *group {
	g := &group{aborted: a.aborted, inventory: a.inventory, journal: a.Journal, started: map[string]bool{}}
	g.ctx, g.cancel = context.WithCancel(ctx)
	return g
}

// close ends the goroutines that are left.
func (g *group) close() {
	g.cancel()
	g.running.Wait()
}

func (g *group) start(work func(context.Context)) {
	g.all = append(g.all, goDone(&g.running, func() { work(g.ctx) }))
}

// run starts every pod that is due, and any that becomes due meanwhile, and waits for them.
// If within ends first, it returns, and they go on.
func (g *group) run(within context.Context, due func() []journal.Pod, life func(context.Context, journal.Pod)) error {
	defer func() { g.awaited = len(g.all) }()
	for ticker := time.Tick(pollInterval); g.ctx.Err() == nil; {
		for _, pod := range due() {
			g.startPod(pod, life)
		}
		if g.awaited == len(g.all) || within.Err() != nil {
			break
		}
		// A pod may have appeared just as the last one ended.
		if g.await(within, ticker) {
			if err := g.inventory.refresh(within); within.Err() == nil && err != nil {
				return err
			}
		}
	}
	return g.ctx.Err()
}

// await reports whether every goroutine has returned before the next tick.
func (g *group) await(within context.Context, ticker <-chan time.Time) bool {
	for ; g.awaited < len(g.all); g.awaited++ {
		select {
		case <-g.all[g.awaited]:
		case <-ticker:
			return false
		case <-within.Done():
			return false
		}
	}
	return true
}

// startPod does nothing the second time. An abort ends the life of a pod that it spares.
func (g *group) startPod(pod journal.Pod, life func(context.Context, journal.Pod)) {
	if g.started[pod.SandboxID] {
		return
	}
	g.started[pod.SandboxID] = true
	g.start(func(ctx context.Context) {
		ctx, spare := context.WithCancel(ctx)
		defer spare()
		defer context.AfterFunc(g.aborted, func() {
			if g.journal.Serving().Spares(g.journal.Pod(pod.SandboxID)) {
				spare()
			}
		})()
		life(ctx, pod)
	})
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
