// Package drain ends a node's pods, in phases and within a budget. It stops kubelet
// first, and then does for each pod all that kubelet would.
package drain

import (
	"context"
	"errors"
	"sync"
	"time"

	"gracebridge/internal/node/drain/journal"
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
	Deadline func() journal.Deadline

	// Cluster is nil on a node that has none.
	Cluster Cluster
	// MayCordon is false if nothing would lift a cordon at the next boot. No pod is moved then.
	MayCordon            bool
	APIServerTimeout     time.Duration
	DisruptionBudgetWait time.Duration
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

// errSoonerDeadline ends an attempt. The next one takes over, as it would from a process that died.
var errSoonerDeadline = errors.New("there is less time than the drain planned for")

// Run serves the request, unless that has been done. If ctx ends first, it leaves
// the pods as they are and the journal open, for another process to take over.
func (d Drain) Run(ctx context.Context) error {
	for d.Journal.Serving().Outcome == report.Running {
		d.Journal.KeepTo(d.Deadline())
		err := d.attempt(ctx)
		if !errors.Is(err, errSoonerDeadline) {
			return err
		}
	}
	return nil
}

// attempt is one pass through the steps, under one deadline.
type attempt struct {
	Drain
	inventory *inventory
	api       *apiServer
	releaser  *releaser
	// background has the work that lasts until the attempt ends.
	background *sync.WaitGroup
	// aborted and hurried end once the drain has been asked for that.
	aborted, hurried context.Context
}

func (d Drain) attempt(parent context.Context) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)

	a := &attempt{Drain: d, background: &background}
	a.api = newAPIServer(ctx, d, &background)
	a.inventory = &inventory{runtime: d.Runtime, journal: d.Journal, planner: d.Planner, facts: a.api.withFacts(d.Facts).WithoutEmptyVolumes(d.Volumes.IsEmpty)}
	a.releaser = newReleaser(d, a.api.freeVolumes)
	a.watchRequests(ctx, cancel)
	a.flushBeforePowerCut(ctx)

	err := a.takeSteps(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	a.end(ctx, err)
	return err
}

// watchRequests looks out for an abort, a shutdown, and a deadline that is sooner than the one in force.
func (a *attempt) watchRequests(ctx context.Context, restart context.CancelCauseFunc) {
	var abort, hurry context.CancelFunc
	a.aborted, abort = context.WithCancel(ctx)
	a.hurried, hurry = context.WithCancel(ctx)
	a.background.Go(func() {
		defer abort()
		defer hurry()
		for ; ctx.Err() == nil; wait.For(ctx, checkInterval) {
			serving := a.Journal.Serving()
			if a.aborted.Err() == nil && (serving.Aborting || a.AskedToAbort()) {
				a.Journal.Abort()
				abort()
			}
			if a.hurried.Err() == nil && a.AskedToHurry() {
				hurry()
			}
			if a.Deadline().Before(serving.Deadline) {
				restart(errSoonerDeadline)
			}
		}
	})
}

// until returns a context that also ends when event does.
func until(ctx, event context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	forget := context.AfterFunc(event, cancel)
	return ctx, func() {
		forget()
		cancel()
	}
}
