package drain

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"gracebridge/internal/node/kube"
	"gracebridge/internal/wait"
)

// requestTimeout is how long one attempt at a write may take.
const requestTimeout = 20 * time.Second

// write is a request to the API server. It is sent until it succeeds or is refused.
type write struct {
	// lane orders it: the writes of one lane are sent one after the other.
	lane string
	// after has what else must happen first.
	after []<-chan struct{}
	// releases is set if another node is waiting for it, because it releases a volume or a pod.
	releases bool
	// asks is set if a refusal is an answer to expect, and no fault to report.
	asks bool
	send func(context.Context) error

	// done is closed once the write has been answered. err is then the refusal, if there was one.
	done chan struct{}
	err  error
}

// queue sends every write of a drain. Lateness cancels none: only the drain's end does.
type queue struct {
	ctx        context.Context
	background *sync.WaitGroup
	turns      *semaphore.Weighted
	refused    func(error) bool

	mu sync.Mutex
	// last has the latest write of each lane.
	last    map[string]*write
	pending []*write
}

func (q *queue) add(w write) *write {
	w.done = make(chan struct{})
	q.mu.Lock()
	defer q.mu.Unlock()
	if previous := q.last[w.lane]; previous != nil {
		w.after = append(slices.Clip(w.after), previous.done)
	}
	q.last[w.lane], q.pending = &w, append(q.pending, &w)
	q.background.Go(func() {
		if !wait.All(q.ctx, w.after...) {
			return
		}
		for w.err = q.try(&w); w.err != nil && !kube.Refused(w.err); w.err = q.try(&w) {
			if !wait.For(q.ctx, pollInterval) {
				return
			}
		}
		if !w.asks {
			q.refused(w.err)
		}
		close(w.done)
	})
	return &w
}

func (q *queue) try(w *write) error {
	if err := q.turns.Acquire(q.ctx, 1); err != nil {
		return err
	}
	defer q.turns.Release(1)
	return withTimeout(q.ctx, w.send)
}

// unanswered reports whether any write has yet to be answered, and whether one of those releases something.
func (q *queue) unanswered() (some, releases bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pending = slices.DeleteFunc(q.pending, func(w *write) bool { return wait.Closed(w.done) })
	return len(q.pending) > 0, slices.ContainsFunc(q.pending, func(w *write) bool { return w.releases })
}

// withTimeout returns in time even if the request does not, as when a credential plugin hangs.
func withTimeout(ctx context.Context, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return wait.Call(ctx, func() error { return request(ctx) })
}
