package drain

import (
	"context"
	"sync"

	"gracebridge/internal/wait"
)

// tasks runs this process's work on containers and sandboxes, at most once for each.
type tasks struct {
	// ended rings whenever a task has ended.
	ended   wait.Bell
	byID    map[string]task
	running sync.WaitGroup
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
	t.running.Go(func() {
		defer t.ended.Ring()
		defer close(done)
		defer cancel()
		work(ctx)
	})
	return done
}

// background runs work that no phase waits for.
func (t *tasks) background(work func()) { t.running.Go(work) }

func (t *tasks) started(id string) bool { return t.byID[id].done != nil }

func (t *tasks) wait() { t.running.Wait() }

func allClosed(channels []<-chan struct{}) bool {
	for _, c := range channels {
		select {
		case <-c:
		default:
			return false
		}
	}
	return true
}
