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
	send     func(context.Context) error

	// done is closed once the write has been answered. err is then the refusal, if there was one.
	done chan struct{}
	err  error
}

// queue sends every write of a drain. Lateness cancels none: only the drain's end does.
type queue struct {
	ctx        context.Context
	background *sync.WaitGroup
	turns      *semaphore.Weighted

	mu sync.Mutex
	// last has the latest write of each lane.
	last    map[string]*write
	pending map[*write]bool
}

func newQueue(ctx context.Context, background *sync.WaitGroup) *queue {
	return &queue{ctx: ctx, background: background, turns: semaphore.NewWeighted(kube.MaxWrites), last: map[string]*write{}, pending: map[*write]bool{}}
}

func (q *queue) add(w write) *write {
	w.done = make(chan struct{})
	q.mu.Lock()
	defer q.mu.Unlock()
	if previous := q.last[w.lane]; previous != nil {
		w.after = append(slices.Clip(w.after), previous.done)
	}
	q.last[w.lane], q.pending[&w] = &w, true
	q.background.Go(func() {
		if !wait.All(q.ctx, w.after...) {
			return
		}
		for w.err = q.try(&w); w.err != nil && !kube.Refused(w.err); w.err = q.try(&w) {
			if !wait.For(q.ctx, pollInterval) {
				return
			}
		}
		q.mu.Lock()
		defer q.mu.Unlock()
		delete(q.pending, &w)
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
	for w := range q.pending {
		releases = releases || w.releases
	}
	return len(q.pending) > 0, releases
}

// withTimeout returns in time even if the request does not.
func withTimeout(ctx context.Context, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result := make(chan error, 1)
	// Nobody waits for this goroutine, because a credential plugin that hangs heeds no context.
	go func() { result <- request(ctx) }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
