package drain

import (
	"context"
	"slices"
	"sync"

	"gracebridge/internal/wait"
)

// tasks runs this process's work on containers and sandboxes, at most once for each ID.
type tasks struct {
	// ended rings whenever a task has ended.
	ended wait.Bell
	byID  map[string]task
	all   sync.WaitGroup
}

type task struct {
	done   <-chan struct{}
	cancel context.CancelFunc
}

func newTasks() *tasks { return &tasks{ended: wait.NewBell(), byID: map[string]task{}} }

// start returns a channel that is closed when the work has ended.
func (t *tasks) start(ctx context.Context, id string, work func(context.Context)) <-chan struct{} {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	t.byID[id] = task{done, cancel}
	t.all.Go(func() {
		defer t.ended.Ring()
		defer close(done)
		defer cancel()
		work(ctx)
	})
	return done
}

// background runs work that no phase waits for.
func (t *tasks) background(work func()) { t.all.Go(work) }

func (t *tasks) started(id string) bool { return t.byID[id].done != nil }

func (t *tasks) running(id string) bool { return t.started(id) && !closed(t.byID[id].done) }

// end cancels a task, if there is one, and waits for it.
func (t *tasks) end(id string) {
	if t.started(id) {
		t.byID[id].cancel()
		<-t.byID[id].done
	}
}

func (t *tasks) wait() { t.all.Wait() }

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func allClosed(channels []<-chan struct{}) bool {
	return !slices.ContainsFunc(channels, func(c <-chan struct{}) bool { return !closed(c) })
}
