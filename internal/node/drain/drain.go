// Package drain ends a node's pods, in phases and within a budget. It stops kubelet
// first, and then does for each pod all that kubelet would.
package drain

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/drain/pod"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

const (
	// pollInterval is how soon a drain notices a change in the runtime or the API server.
	pollInterval = time.Second
	// checkInterval is how soon it notices what needs no request, such as an abort.
	checkInterval = 100 * time.Millisecond
)

// Drain is one process's work on a request. The request itself is in the journal,
// along with all that earlier processes have done.
type Drain struct {
	Journal   *journal.Journal
	Planner   plan.Planner
	Facts     plan.FactSource
	Runtime   *pod.Runtime
	Processes pod.Processes
	Kubelet   Kubelet
	// AskedToAbort reports whether the operator wants the drain taken back.
	AskedToAbort func() bool
	// AskedToHurry reports whether something, such as a shutdown, has begun to wait for the drain's end.
	AskedToHurry func() bool
	// Deadline returns the power cut that is known now, if there is one.
	Deadline func() kind.Deadline

	// HeldUntil reports whether the plugin holds the request, and until when.
	HeldUntil func() (clock.Instant, bool)

	// Cluster is nil on a node that has none.
	Cluster Cluster
	// MayCordon is false if nothing would lift a cordon at the next boot. No pod is moved then.
	MayCordon            bool
	APIServerTimeout     time.Duration
	DisruptionBudgetWait time.Duration
	LoadBalancerWait     time.Duration
	Volumes              Volumes
	VolumeTimeout        time.Duration
}

// Kubelet is the node's kubelet.
type Kubelet interface {
	// Stop returns once it has stopped. On a node that is going down it may give up, and return nil.
	Stop(ctx context.Context) error
	// CanStartPods reports false only if it is certain that no kubelet could start a container now.
	CanStartPods(ctx context.Context) bool
	// VolumeFile returns a file that it has written for a pod, or nil. The path is below the pod's volumes.
	VolumeFile(uid, path string) []byte
}

// errReplaced ends an attempt whose request has a successor. The next attempt takes over, as it would from a process that died.
var errReplaced = errors.New("the request has been replaced")

// Run serves the request, unless that has been done. If ctx ends first, it leaves
// the pods as they are and the journal open, for another process to take over.
func (d Drain) Run(ctx context.Context) error {
	for d.Journal.Progress().Outcome == report.Running {
		if next, replaced := d.successor(); replaced {
			d.Journal.Replace(next)
		} else if err := d.attempt(ctx); !errors.Is(err, errReplaced) {
			return err
		}
	}
	return nil
}

// successor returns the request that a sooner deadline or an abort calls for, if there is one.
func (d Drain) successor() (_ kind.Request, found bool) {
	request := d.Journal.Progress().Request
	if deadline := d.Deadline(); deadline.Before(request.Deadline) {
		return request.Before(deadline, d.Journal.Now()), true
	}
	return request.Aborted(), request.MayAbort() && d.AskedToAbort()
}

// attempt is one pass through the steps of one request.
type attempt struct {
	Drain
	request   kind.Request
	inventory *inventory
	routes    *routes
	api       *apiServer
	releaser  *releaser
	// background has the work that lasts until the attempt ends.
	background *sync.WaitGroup
	// hurried ends once something waits for the drain's end.
	hurried context.Context
}

func (d Drain) attempt(parent context.Context) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	hurried, hurry := context.WithCancel(ctx)
	defer hurry()

	a := &attempt{Drain: d, request: d.Journal.Progress().Request, background: &background, hurried: hurried}
	a.routes = newRoutes(d)
	a.api = newAPIServer(ctx, a)
	a.inventory = &inventory{Drain: d, routes: a.routes}
	a.releaser = &releaser{Drain: d, free: a.api.freeVolumes}
	background.Go(func() {
		for ; ctx.Err() == nil; wait.For(ctx, checkInterval) {
			if _, replaced := d.successor(); replaced {
				cancel(errReplaced)
			} else if d.AskedToHurry() {
				hurry()
			}
		}
	})
	background.Go(func() { a.flushBeforePowerCut(ctx) })

	err := a.takeSteps(ctx)
	if ctx.Err() == nil {
		a.end(ctx, err)
	}
	return cmp.Or(context.Cause(ctx), err)
}
