package drain

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"gracebridge/cri"
	"gracebridge/internal/drain/journal"
	"gracebridge/internal/fleet"
	"gracebridge/internal/kube"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

const (
	// requestTimeout is how long one attempt at a request may take in the background.
	requestTimeout = 30 * time.Second
	// refusalInterval is the pause before a request that was refused is made again.
	refusalInterval = 2 * time.Second
	// quietInterval is kubelet's own for its Lease. Once kubelet has stopped, the drain looks no more often.
	quietInterval = 10 * time.Second
)

// Cluster is the API server, as far as a drain uses it. The package kube describes each method.
type Cluster interface {
	Look(ctx context.Context) (kube.View, error)
	Cordon(ctx context.Context, cause string, until time.Time) error
	Warn(ctx context.Context, pod journal.Pod, warning plan.Warning) error
	Evict(ctx context.Context, pod journal.Pod, grace time.Duration) error
	Delete(ctx context.Context, pod journal.Pod, grace time.Duration) error
	Withdraw(ctx context.Context, pod journal.Pod) error
	Finish(ctx context.Context, stopped journal.Pod, exits map[string]kube.Exit) error
	RenewLease(ctx context.Context) error
	Tell(ctx context.Context, event kube.Event) error
	Publish(ctx context.Context, result fleet.Result) error
	SignOff(ctx context.Context) error
}

// link makes the drain's requests to the API server, and knows whether that is answering.
// It counts as gone once it has left every request unanswered for timeout, and as back at its next answer.
type link struct {
	cluster Cluster
	timeout time.Duration
	journal *journal.Journal
	work    *tasks
	writes  *semaphore.Weighted

	sent    map[string]bool
	pending []<-chan struct{}
	refused sync.Once

	mu sync.Mutex
	// unanswered is when the first request since the last answer began, or zero.
	unanswered time.Time
	// view is the latest. seen also has the pods that have gone since an earlier one.
	view kube.View
	seen map[string]kube.SeenPod
}

func (l *link) locked(use func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	use()
}

// ask makes one attempt at a request.
func (l *link) ask(ctx context.Context, timeout time.Duration, request func(context.Context) error) error {
	l.locked(func() {
		if l.unanswered.IsZero() {
			l.unanswered = time.Now()
		}
	})
	err := within(ctx, timeout, request)
	if err == nil || kube.Refused(err) {
		l.locked(func() { l.unanswered = time.Time{} })
	}
	return err
}

// within returns in time even if the request does not.
func within(ctx context.Context, timeout time.Duration, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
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

// inTurn makes a write once fewer than kube.MaxWrites are under way, unless ctx ends first.
func (l *link) inTurn(ctx context.Context, write func() error) error {
	if err := l.writes.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.writes.Release(1)
	return write()
}

// silence returns for how long a request has been waiting for any answer.
func (l *link) silence() (d time.Duration) {
	l.locked(func() {
		if !l.unanswered.IsZero() {
			d = time.Since(l.unanswered)
		}
	})
	return d
}

func (l *link) answering() bool { return l.cluster != nil && l.silence() < l.timeout }

// usable reports whether the API server has described the node, and is still answering.
func (l *link) usable() bool { return l.answering() && l.latest().Pods != nil }

func (l *link) latest() (view kube.View) {
	l.locked(func() { view = l.view })
	return view
}

// lastSeen returns a pod as the API server last had it.
func (l *link) lastSeen(uid string) (pod kube.SeenPod, ever bool) {
	l.locked(func() { pod, ever = l.seen[uid] })
	return pod, ever
}

// withFacts prefers what the API server says now to what is known without it.
func (l *link) withFacts(stored plan.FactSource) plan.FactSource {
	return func(pod cri.Pod) (plan.Facts, bool) {
		if seen, ever := l.lastSeen(pod.GetMetadata().GetUid()); ever {
			return seen.Facts, true
		}
		return stored(pod)
	}
}

// follow keeps the view up to date. The next await waits for the first one.
func (l *link) follow(ctx context.Context) {
	if l.journal.Serving().APIServerWasGone {
		l.unanswered = time.Now().Add(-l.timeout)
	}
	first := make(chan struct{})
	l.pending = append(l.pending, first)
	answered := sync.OnceFunc(func() { close(first) })
	l.work.background(func() {
		for last := (time.Time{}); ctx.Err() == nil; wait.For(ctx, pollInterval) {
			if !l.journal.KubeletRuns() && l.silence() == 0 && time.Since(last) < quietInterval {
				continue
			}
			last = time.Now()
			if err := l.ask(ctx, requestTimeout, l.look); l.noteRefusal(err) || err == nil {
				answered()
			}
		}
	})
}

func (l *link) look(ctx context.Context) error {
	view, err := l.cluster.Look(ctx)
	if err == nil {
		l.locked(func() {
			if l.view = view; l.seen == nil {
				l.seen = map[string]kube.SeenPod{}
			}
			maps.Copy(l.seen, view.Pods)
		})
	}
	return err
}

// noteRefusal puts the first refusal in the report. It reports whether err is one.
func (l *link) noteRefusal(err error) bool {
	if kube.Refused(err) {
		l.refused.Do(func() { l.journal.Note(fmt.Sprintf("The API server refused a request: %.512s", err)) })
	}
	return kube.Refused(err)
}

// send begins a write, unless one with that key was begun before. The write is
// tried again until it succeeds or the drain ends.
func (l *link) send(ctx context.Context, key string, write func(context.Context) error) {
	if l.cluster == nil || l.sent[key] {
		return
	}
	if l.sent == nil {
		l.sent = map[string]bool{}
	}
	done := make(chan struct{})
	l.sent[key], l.pending = true, append(l.pending, done)
	answered := sync.OnceFunc(func() { close(done) })
	attempt := func() error { return l.ask(ctx, requestTimeout, write) }
	l.work.background(func() {
		for err := l.inTurn(ctx, attempt); err != nil; err = l.inTurn(ctx, attempt) {
			if l.noteRefusal(err) {
				answered()
				wait.For(ctx, refusalInterval)
			}
			// While the API server is gone, only follow keeps asking.
			for wait.For(ctx, pollInterval) && !l.answering() {
				continue
			}
			if ctx.Err() != nil {
				return
			}
		}
		answered()
	})
}

// await waits up to timeout for an answer to each request so far, unless the API server is gone.
func (l *link) await(ctx context.Context) {
	within, cancel := context.WithTimeout(ctx, l.timeout-l.silence())
	defer cancel()
	for _, done := range l.pending {
		select {
		case <-done:
		case <-within.Done():
		}
	}
	if l.pending = slices.DeleteFunc(l.pending, closed); len(l.pending) > 0 && ctx.Err() == nil {
		l.journal.WaitedInVain()
		l.journal.Note(fmt.Sprintf("The API server did not answer within %s, so the drain went on without waiting for it", l.timeout))
	}
}
