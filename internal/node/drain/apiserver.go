package drain

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

const (
	// refusalInterval is the pause before an eviction that was refused is asked for again.
	refusalInterval = 2 * time.Second
	// quietInterval is kubelet's own for its Lease. Once kubelet has stopped, the drain looks no more often.
	quietInterval = 10 * time.Second
	// finalWait is how long a drain waits in all for the writes that it could no longer send afterwards.
	finalWait = 30 * time.Second
)

// Cluster is the API server, as far as a drain uses it. The package kube describes each method.
type Cluster interface {
	AnsweredAt() time.Time
	Look(ctx context.Context) (kube.View, error)
	Cordon(ctx context.Context, cordon kube.Cordon) (excludedAt time.Time, _ error)
	Uncordon(ctx context.Context) error
	FindPeers(ctx context.Context) (map[string]plan.Peer, error)
	FindOtherNode(ctx context.Context) (plan.Peer, error)
	Warn(ctx context.Context, pod plan.Ref, warning plan.Warning) error
	Evict(ctx context.Context, pod plan.Ref, grace time.Duration) error
	MayEvict(ctx context.Context, pod plan.Ref) error
	Delete(ctx context.Context, pod plan.Ref, grace time.Duration) error
	MarkUnready(ctx context.Context, pod plan.Ref, neverRestarts bool) error
	Finish(ctx context.Context, pod plan.Ref, exits map[string]kube.Exit) error
	FreeVolumes(ctx context.Context, attachments []string, stillUnused func() bool) (bool, error)
	RenewLease(ctx context.Context) error
	SendEvent(ctx context.Context, event kube.Event) error
	Publish(ctx context.Context, result nodeapi.Result) error
	SignOff(ctx context.Context) error
}

// apiServer is what a drain knows of the cluster, and how long it may wait for it. Its writes are
// in writes.go. On a node without a cluster, each of them succeeds at once and does nothing.
type apiServer struct {
	Drain
	request kind.Request
	routes  *routes
	queue   *queue
	// timeout is how long pods may be kept waiting for the API server, in all.
	timeout time.Duration

	ctx        context.Context
	background *sync.WaitGroup

	// These are closed once the drain has got that far with the API server. peersFound is the last.
	cordon, searchBegun, peersFound <-chan struct{}
	firstView                       chan struct{}
	// cordoned is set unless it is certain that the Node has no cordon of ours.
	cordoned atomic.Bool
	// excludedAt is when load balancers were told.
	excludedAt atomic.Pointer[time.Time]
	leasing    sync.Once
	progress   progress

	mu sync.Mutex
	// unansweredSince is when a pod began to wait, if that was after the last answer. waitedUntil is when one last ceased to.
	unansweredSince, waitedUntil time.Time
	// waited is how long pods have been kept waiting, and finalWaited how long the drain itself has.
	waited, finalWaited time.Duration
}

func newAPIServer(ctx context.Context, of *attempt) *apiServer {
	a := &apiServer{
		Drain: of.Drain, request: of.request, routes: of.routes,
		timeout: of.Journal.Progress().Shorten(of.APIServerTimeout), ctx: ctx, background: of.background,
		firstView: make(chan struct{}), progress: progress{events: map[string]bool{}},
	}
	a.queue = &queue{
		ctx: ctx, background: of.background, refused: a.noteRefusal,
		turns: semaphore.NewWeighted(kube.MaxWrites), last: map[string]*write{},
	}
	a.cordoned.Store(of.Cluster != nil && of.MayCordon)
	return a
}

// start cordons the Node, and from then on follows the cluster and reports to it.
func (a *apiServer) start() {
	a.cordon = a.cordonNode().done
	a.peersFound = a.findPeers()
	if a.Cluster == nil {
		close(a.firstView)
		return
	}
	if !a.Journal.KubeletRuns() {
		a.renewLease()
	}
	a.background.Go(a.follow)
	a.background.Go(a.reportProgress)
}

func (a *apiServer) follow() {
	answered := sync.OnceFunc(func() { close(a.firstView) })
	for {
		interval := pollInterval
		if err := withTimeout(a.ctx, a.look); err == nil || a.noteRefusal(err) {
			answered()
			if !a.Journal.KubeletRuns() {
				interval = quietInterval
			}
		}
		if !wait.For(a.ctx, interval) {
			return
		}
	}
}

func (a *apiServer) look(ctx context.Context) error {
	view, err := a.Cluster.Look(ctx)
	if err != nil {
		return err
	}
	a.routes.update(func() {
		a.routes.latest = view
		maps.Copy(a.routes.seen, view.Pods)
	})
	// A pod that has finished before its turn is no part of the drain. Kubelet has reported how it ended.
	for _, pod := range a.Journal.State().Pods {
		untouched := !pod.Stopped() && !pod.Deleted && len(pod.Containers) == 0
		if untouched && view.Pods[pod.UID].Facts.Finished {
			a.Journal.Change(func(s *journal.State) {
				left := s.Pod(pod.UID)
				left.SandboxesStopped, left.Eviction, left.Concluded = len(left.Sandboxes), journal.Eviction{}, true
			})
		}
	}
	return nil
}

func (a *apiServer) view() (latest kube.View) {
	a.routes.update(func() { latest = a.routes.latest })
	return latest
}

// answering reports whether the API server has been heard from lately. It holds only while kubelet runs.
func (a *apiServer) answering() bool {
	return a.Cluster != nil && time.Since(a.Cluster.AnsweredAt()) < a.timeout+pollInterval
}

// noteRefusal puts a refusal in the report, unless one is there already. It reports whether err is one.
func (a *apiServer) noteRefusal(err error) bool {
	if kube.Refused(err) {
		a.progress.refused.Do(func() { a.Journal.Note(fmt.Sprintf("The API server refused a request: %.512s", err)) })
	}
	return kube.Refused(err)
}

// allowance returns for how much longer pods may be kept waiting.
func (a *apiServer) allowance() time.Duration {
	if a.Cluster == nil {
		return 0
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return max(a.timeout-a.waited, 0)
}

// await keeps a pod waiting for answers, while the allowance lasts and not past latest. The allowance
// runs down once, however many pods are waiting. It reports whether the answers came.
func (a *apiServer) await(ctx context.Context, latest time.Time, answers ...<-chan struct{}) bool {
	began := time.Now()
	limited, cancel := context.WithDeadline(ctx, earlier(began.Add(a.allowance()), latest))
	defer cancel()
	answered := a.awaitWhileAnswering(limited, answers...)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.waited += time.Since(later(began, a.waitedUntil))
	a.waitedUntil = time.Now()
	return answered
}

// awaitWhileAnswering gives up once the API server has answered nothing at all for the timeout. It reports whether the answers came.
func (a *apiServer) awaitWhileAnswering(ctx context.Context, answers ...<-chan struct{}) bool {
	for !wait.AllWithin(ctx, 0, answers...) {
		left := a.timeout - a.silence()
		if left <= 0 {
			a.Journal.Note(fmt.Sprintf("The API server did not answer within %s, so the drain went on without waiting for it", a.timeout))
		}
		if left <= 0 || ctx.Err() != nil {
			return false
		}
		wait.AllWithin(ctx, min(left, checkInterval), answers...)
	}
	return true
}

// silence returns for how long pods have been waiting with no answer to any request.
func (a *apiServer) silence() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.Cluster == nil || !a.unansweredSince.After(a.Cluster.AnsweredAt()) {
		a.unansweredSince = time.Now()
	}
	return time.Since(a.unansweredSince)
}

// retry queues a write again after each refusal. It reports false if ctx ends before one has succeeded.
func (a *apiServer) retry(ctx context.Context, queue func() *write) bool {
	for w := queue(); wait.All(ctx, w.done); w = queue() {
		if w.err == nil || !wait.For(ctx, refusalInterval) {
			return w.err == nil
		}
	}
	return false
}

// awaitWrites waits for the writes that release something, if the API server has answered at all. It waits for the
// others until the server has been silent for that long. All its calls share finalWait, and each has at least timeout.
func (a *apiServer) awaitWrites(ctx context.Context, silence time.Duration) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, max(finalWait-a.finalWaited, a.timeout))
	defer cancel()
	for a.Cluster != nil {
		unanswered, releases := a.queue.unanswered()
		answeredAt := a.Cluster.AnsweredAt()
		silent := min(time.Since(began), time.Since(answeredAt)) >= silence
		worthWaiting := unanswered && !silent || releases && !answeredAt.IsZero()
		if !worthWaiting || !wait.For(ctx, checkInterval/5) {
			break
		}
	}
	a.finalWaited += time.Since(began)
}
