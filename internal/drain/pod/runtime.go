package pod

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/internal/wait"
)

const (
	// listTimeout is how long one attempt to list the pods may take.
	listTimeout = 10 * time.Second
	// slowAnswer is how long a list may take before the runtime counts as stalled.
	slowAnswer    = 2 * time.Second
	retryInterval = 250 * time.Millisecond
)

// ErrRuntimeDead means that the runtime's process has gone, and has not come back.
var ErrRuntimeDead = errors.New("the runtime has died")

// CRI is the part of the runtime's API that a drain uses.
type CRI interface {
	cri.Lister
	ExecSync(context.Context, *runtimeapi.ExecSyncRequest, ...grpc.CallOption) (*runtimeapi.ExecSyncResponse, error)
	StopContainer(context.Context, *runtimeapi.StopContainerRequest, ...grpc.CallOption) (*runtimeapi.StopContainerResponse, error)
	ContainerStatus(context.Context, *runtimeapi.ContainerStatusRequest, ...grpc.CallOption) (*runtimeapi.ContainerStatusResponse, error)
	StopPodSandbox(context.Context, *runtimeapi.StopPodSandboxRequest, ...grpc.CallOption) (*runtimeapi.StopPodSandboxResponse, error)
	PodSandboxStatus(context.Context, *runtimeapi.PodSandboxStatusRequest, ...grpc.CallOption) (*runtimeapi.PodSandboxStatusResponse, error)
	ImageStatus(context.Context, *runtimeapi.ImageStatusRequest, ...grpc.CallOption) (*runtimeapi.ImageStatusResponse, error)
}

// NewCRI adds the image service to a client. containerd and CRI-O serve it on the same socket.
func NewCRI(client *cri.Client) CRI {
	return struct {
		*cri.Client
		runtimeapi.ImageServiceClient
	}{client, runtimeapi.NewImageServiceClient(client.Conn)}
}

// Runtime is the container runtime, and what the drain has seen of its health. It
// learns that from List, which the drain calls about once a second.
type Runtime struct {
	CRI
	// PID returns the runtime's process ID. It reports false if it is certain that there is none.
	PID func() (int, bool)
	// Patience is how long the process may be gone before it counts as dead.
	Patience time.Duration

	mu   sync.Mutex
	dead bool
	// listing is when the List that is under way began, or zero.
	listing time.Time
	// giveUp ends the allowance for stalls, so that a runtime that is always slow cannot hold a drain for ever.
	giveUp time.Time
	// stalls is the total length of the calls to List that were slow.
	stalls time.Duration
}

// List keeps trying until the runtime answers, has died, or giveUp has passed.
func (r *Runtime) List(ctx context.Context, giveUp time.Time) ([]cri.Pod, error) {
	if r.Dead() {
		return nil, ErrRuntimeDead
	}
	r.update(func() { r.listing, r.giveUp = time.Now(), giveUp })
	defer r.update(func() { r.stalls, r.listing = r.stalls+r.stall(), time.Time{} })

	for lastAlive := time.Now(); ; {
		attempt, cancel := context.WithTimeout(ctx, listTimeout)
		pods, err := cri.ListPods(attempt, r)
		cancel()
		if err == nil {
			return pods, nil
		}
		_, alive := r.PID()
		switch {
		case alive && time.Now().After(giveUp):
			return nil, fmt.Errorf("the runtime did not answer before the budget ran out: %w", err)
		case alive:
			lastAlive = time.Now()
		case time.Since(lastAlive) >= r.Patience:
			r.update(func() { r.dead = true })
			return nil, fmt.Errorf("%w: %w", ErrRuntimeDead, err)
		}
		if !wait.For(ctx, retryInterval) {
			return nil, ctx.Err()
		}
	}
}

func (r *Runtime) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// Dead reports whether List has found the runtime dead.
func (r *Runtime) Dead() (dead bool) {
	r.update(func() { dead = r.dead })
	return dead
}

// stall is the length of the List that is under way, if that is slow. The caller holds the lock.
func (r *Runtime) stall() time.Duration {
	if r.listing.IsZero() || time.Since(r.listing) < slowAnswer {
		return 0
	}
	return max(min(time.Since(r.listing), r.giveUp.Sub(r.listing)), 0)
}

// stopwatch returns a function that says for how long the runtime has been stalled since now.
func (r *Runtime) stopwatch() func() time.Duration {
	total := func() (d time.Duration) {
		r.update(func() { d = r.stalls + r.stall() })
		return d
	}
	start := total()
	return func() time.Duration { return total() - start }
}

// withTimeout is context.WithTimeout on a clock that stands still while the runtime is
// stalled. So a call that only waits in a frozen runtime's queue is not given up on.
func (r *Runtime) withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	start, stalled := time.Now(), r.stopwatch()
	go func() {
		defer cancel()
		for left := timeout; left > 0 && wait.For(ctx, max(left, retryInterval)); {
			left = timeout - (time.Since(start) - stalled())
		}
	}()
	return ctx, cancel
}
