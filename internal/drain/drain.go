// Package drain stops a node's pods as kubelet would, in phases and within a budget.
package drain

import (
	"context"
	"time"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/drain/plan"
	"gracebridge/internal/drain/pod"
	"gracebridge/internal/drain/report"
	"gracebridge/internal/wait"
)

// Drain is one process's work on a request. The request itself is in the journal,
// along with all that earlier processes have done.
type Drain struct {
	Journal   *journal.Journal
	Planner   plan.Planner
	Facts     plan.FactSource
	Runtime   *pod.Runtime
	Processes pod.Processes
	// StopKubelet returns once kubelet can no longer start pods again.
	StopKubelet func(context.Context) error
	// AskedToAbort reports whether the operator wants the drain taken back.
	AskedToAbort func() bool

	// Cluster is nil on a node that has none.
	Cluster          Cluster
	APIServerTimeout time.Duration
	Volumes          Volumes
	VolumeTimeout    time.Duration
}

// Run serves the request, unless that has been done. If ctx ends first, it leaves
// the pods as they are and the journal open, for another process to take over.
func (d Drain) Run(ctx context.Context) error {
	if d.Journal.Serving().Outcome != report.Running {
		return nil
	}
	working, stop := context.WithCancel(ctx)
	work := newTasks()
	work.background(func() { d.watchForAbort(working) })
	err := d.sequence(working, work)
	stop()
	work.wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	d.Journal.End(err)
	return err
}

// sequence is a drain, from first to last.
func (d Drain) sequence(ctx context.Context, work *tasks) error {
	pods := &census{runtime: d.Runtime, journal: d.Journal, planner: d.Planner, facts: d.Facts}
	cluster := &announcer{cluster: d.Cluster, timeout: d.APIServerTimeout, journal: d.Journal, pods: pods, volumes: d.Volumes}
	volumes := releaser{volumes: d.Volumes, timeout: d.VolumeTimeout, journal: d.Journal}

	// This comes first so that a node whose pods cannot be stopped keeps its kubelet.
	if err := pods.take(ctx); err != nil {
		return err
	}
	if err := d.StopKubelet(ctx); err != nil {
		return err
	}
	if err := pods.take(ctx); err != nil {
		return err
	}
	work.background(func() { pods.learnStopSignals(ctx) })
	cluster.markNotReady(ctx)

	for _, phase := range d.phases(pods, cluster, work) {
		if err := phase.stopPods(ctx); err != nil {
			return err
		}
		if d.Journal.Serving().Aborting {
			continue
		}
		volumes.release(ctx, phase.volumeUsers(), phase.stopper.Deadline, phase.stopper.Overtime)
		cluster.handOver(ctx)
		// The API server may be a pod of the next phase.
		if phase.stoppedSomething() || phase.last() {
			cluster.await(ctx)
		}
	}
	return nil
}

func (d Drain) watchForAbort(ctx context.Context) {
	for !d.AskedToAbort() {
		if !wait.For(ctx, 100*time.Millisecond) {
			return
		}
	}
	d.Journal.Abort()
}

func (d Drain) phases(pods *census, cluster *announcer, work *tasks) (phases []*phase) {
	for i, name := range d.Planner.Phases() {
		phases = append(phases, &phase{
			name: name, later: d.Planner.Phases()[i+1:], planner: d.Planner, journal: d.Journal, pods: pods, cluster: cluster, work: work,
			stopper: pod.Stopper{
				Runtime: d.Runtime, Processes: d.Processes, Journal: d.Journal, Minimum: d.Planner.Minimum(), LastCall: d.Planner.LastCall(),
			},
		})
	}
	return phases
}
