// Package drain ends a node's pods, in phases and within a budget. It has kubelet end
// those that it can, and stops the others as kubelet would.
package drain

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/drain/pod"
	"gracebridge/internal/kube"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

// newsInterval is how soon a drain notices what another process has asked of it.
const newsInterval = 100 * time.Millisecond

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
	// AskedToHurry reports whether something, such as a shutdown, waits for the drain's end.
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

// sequence holds the parts that the steps of a drain share.
type sequence struct {
	journal *journal.Journal
	work    *tasks
	pods    *census
	cluster *announcer
	kubelet *kubelet
	volumes releaser
	phases  []*phase
	// hurried is Drain's AskedToHurry.
	hurried func() bool
}

// run is a drain, from first to last.
func (s sequence) run(ctx context.Context) error {
	s.guardDeadline(ctx)
	// This comes before any change so that a node whose pods cannot be stopped is left as it is.
	if err := s.pods.take(ctx); err != nil {
		return err
	}
	s.work.background(func() { s.pods.learnStopSignals(ctx) })
	s.cluster.announce(ctx)

	for _, phase := range s.phases {
		if err := phase.handOver(ctx); err != nil {
			return err
		}
		if s.letDaemonSetsServe(ctx, phase); !phase.needsKubeletStopped() {
			continue
		}
		if err := s.stopKubelet(ctx); err != nil {
			return err
		}
		if err := phase.stopPods(ctx); err != nil {
			return err
		}
		s.cluster.news.tellEvents(ctx)
		if s.putOffUnmounting(ctx, phase); s.journal.Serving().Aborting {
			continue
		}
		s.volumes.release(ctx, phase.volumeUsers(), phase.stopper.Deadline, phase.stopper.Overtime)
		// The API server may be a pod of the next phase.
		s.cluster.finishPods(ctx)
		s.cluster.await(ctx)
	}

	s.cluster.signOff(ctx, report.Completed)
	return nil
}

// stopKubelet does nothing the second time.
func (s sequence) stopKubelet(ctx context.Context) error {
	if s.kubelet.toldToStop {
		return nil
	}
	s.cluster.keepLease(ctx)
	if err := s.kubelet.stop(ctx); err != nil {
		return err
	}
	if err := s.pods.take(ctx); err != nil {
		return err
	}
	// Kubelet may have left a mount of a pod that it ended, and the pod that serves it may be the next to stop.
	if users, anyStopped := s.pods.stillRunning(); anyStopped && !s.journal.Serving().Aborting {
		s.volumes.release(ctx, users, time.Now(), briefOvertime)
	}
	return nil
}

// Run serves the request, unless that has been done. If ctx ends first, it leaves
// the pods as they are and the journal open, for another process to take over.
func (d Drain) Run(ctx context.Context) error {
	if d.Journal.Serving().Outcome != report.Running {
		return nil
	}
	err := errSoonerDeadline
	for errors.Is(err, errSoonerDeadline) && ctx.Err() == nil {
		d.Journal.KeepTo(d.Deadline())
		err = d.attempt(ctx)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	d.Journal.End(err)
	return err
}

// errSoonerDeadline ends an attempt. The next one takes over, as it would from a process that died.
var errSoonerDeadline = errors.New("there is less time than the drain planned for")

func (d Drain) attempt(ctx context.Context) error {
	working, stop := context.WithCancelCause(ctx)
	work := newTasks()
	defer work.wait()
	defer stop(nil)
	work.background(func() { d.watchForNews(working, stop) })
	s := d.sequence(work)
	err := s.run(working)
	request := d.Journal.Serving()
	if request.Deadline.Set() {
		s.volumes.flushAll(working, d.VolumeTimeout)
	}
	// The node goes down with pods that the drain never reached, and they must not stay ready endpoints.
	if err != nil && working.Err() == nil && request.GoingDown() && s.kubelet.stop(working) == nil {
		s.cluster.signOff(working, report.SteppedAside)
	}
	return cmp.Or(context.Cause(working), err)
}

// watchForNews looks out for an abort, and for a deadline that is sooner than the one in force.
func (d Drain) watchForNews(ctx context.Context, stop context.CancelCauseFunc) {
	for ; ctx.Err() == nil; wait.For(ctx, newsInterval) {
		serving := d.Journal.Serving()
		if !serving.Aborting && d.AskedToAbort() {
			d.Journal.Abort()
		}
		if d.Deadline().Before(serving.Deadline) {
			stop(errSoonerDeadline)
		}
	}
}

func (d Drain) sequence(work *tasks) sequence {
	api := &link{
		cluster: d.Cluster, timeout: d.Journal.Serving().Patience(d.APIServerTimeout),
		journal: d.Journal, work: work, writes: semaphore.NewWeighted(kube.MaxWrites),
	}
	pods := &census{runtime: d.Runtime, journal: d.Journal, planner: d.Planner, facts: api.withFacts(d.Facts)}
	s := sequence{
		journal: d.Journal, work: work, pods: pods, hurried: d.AskedToHurry,
		cluster: &announcer{
			link: api, mayCordon: d.MayCordon, planner: d.Planner, pods: pods, volumes: d.Volumes, kubelet: d.Kubelet,
			news: newReporter(api), signedOff: map[report.Outcome]bool{},
		},
		kubelet: &kubelet{Kubelet: d.Kubelet, journal: d.Journal},
		volumes: releaser{volumes: d.Volumes, kubelet: d.Kubelet, timeout: d.VolumeTimeout, journal: d.Journal},
	}
	for i, name := range d.Planner.Phases() {
		s.phases = append(s.phases, &phase{
			name: name, later: d.Planner.Phases()[i+1:], planner: d.Planner, journal: d.Journal, pods: pods, cluster: s.cluster, kubelet: s.kubelet, work: work,
			budgetWait: d.DisruptionBudgetWait, releaseWait: d.VolumeTimeout + kubeletCleanup, exitedAt: map[string]time.Time{},
			stopper: pod.Stopper{
				Runtime: d.Runtime, Processes: d.Processes, Journal: d.Journal, Minimum: d.Planner.Minimum(), LastCall: d.Planner.LastCall(),
			},
		})
	}
	return s
}
