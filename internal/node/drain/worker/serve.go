package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/node/drain"
	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/drain/pod"
	"gracebridge/internal/node/host"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
	"gracebridge/internal/wait"
)

// Serve drains the node in this process. It first waits for any drain that is under
// way, and then carries on from where that one stopped.
func (w Worker) Serve(ctx context.Context, request kind.Request) error {
	unlock, err := w.lock(ctx, request)
	defer unlock()
	if err != nil {
		return err
	}
	j := w.openJournal(ctx, request)
	err = w.drain(ctx, j)
	j.Close()
	return w.followUp(ctx, request, j.Progress(), err)
}

// followUp takes how the drain has ended, and returns that with any error of its own.
func (w Worker) followUp(ctx context.Context, request kind.Request, served journal.Progress, err error) error {
	switch {
	case err == nil && served.ID == request.ID && w.mayShutDown(served):
		return w.shutDown(ctx, served.Then)
	// The cluster has refused a later phase, after the drain had stopped kubelet for an earlier one.
	case errors.Is(err, drain.ErrTimedOut) && served.PhasesAsked > 0 && served.Takes(kind.StopKubelet):
		return errors.Join(err, w.startUnits(ctx))
	default:
		return err
	}
}

// mayShutDown gives way to another shutdown that waits for the drain. Nor does it reboot before a
// power cut, as the pods would be running again when that comes.
func (w Worker) mayShutDown(served journal.Progress) bool {
	overtaken := w.Store.Told(journal.Abort, served.Request) || w.Store.Told(journal.Hurry, served.Request)
	pointless := served.Then == report.Reboot && w.Store.Deadline().Set()
	return served.Then != "" && served.Outcome == report.Completed && !overtaken && !pointless
}

// shutDown leaves a shutdown that is queued already as it is.
func (w Worker) shutDown(ctx context.Context, how report.Shutdown) error {
	return w.WithSystemd(ctx, SystemdTimeout, func(ctx context.Context, manager Systemd) error {
		if shutdown, err := manager.Shutdown(ctx); err != nil || shutdown.Queued() {
			return err
		}
		w.Log.Info("The drain has completed, so it asks systemd for a ", how)
		return manager.ShutDown(ctx, grace.Unit(how+".target"))
	})
}

func (w Worker) drain(ctx context.Context, j *journal.Journal) error {
	before := j.State()
	// The deadline also shortens the waits that come before the first step.
	if deadline := w.Store.Deadline(); before.Progress.Outcome == report.Running && deadline.Before(before.Progress.Deadline) {
		j.Replace(before.Progress.Before(deadline, w.Clock.Now()))
	}
	defer exitPast(func() time.Time {
		// The budget stands still while the drain asks, and begins anew at a deadline that comes later.
		if progress := j.Progress(); !progress.Asking() {
			return j.Time(progress.BudgetEnd)
		}
		return time.Now()
	})()
	defer func() {
		// A shutdown that finds the node drained has no new result.
		after := j.State()
		foundDrained := before.Finished && after.Took == before.Took
		if after.Progress.Outcome != before.Progress.Outcome && !foundDrained {
			w.notify(ctx, j)
		}
	}()

	d, closeRuntime, err := w.assemble(ctx, j)
	if err != nil {
		j.GaveUp(err)
		j.End(report.SteppedAside)
		return err
	}
	defer closeRuntime()
	err = d.Run(ctx)
	w.Log.Info("Drain ", j.State().Report().Summary())
	return err
}

func (w Worker) lock(ctx context.Context, request kind.Request) (unlock func(), err error) {
	if w.Store.Draining() {
		w.Log.Info("Waiting for the drain that is under way")
		w.Hurry()
	}
	other, _ := w.Store.Load()
	end := w.Clock.Now().Add(max(request.Budget, cmp.Or(other, &journal.State{}).Progress.Budget))
	defer exitPast(func() time.Time { return w.Clock.Time(end) })()
	unlock, err = w.Store.Lock(ctx)
	// At a shutdown the pods need their drain even if /run is full or read-only.
	if err != nil && ctx.Err() == nil && request.Shutdown != "" {
		w.Log.WithError(err).Warn("Cannot take the drain's lock, so this drain goes on without it")
		err = nil
	}
	return unlock, err
}

// openJournal sends each change to /run, to the report on disk, and to the log.
func (w Worker) openJournal(ctx context.Context, request kind.Request) *journal.Journal {
	found, err := w.Store.Load()
	if err != nil {
		w.Log.WithError(err).Warn("Beginning a new drain, as the journal of the last one cannot be read")
	}
	state := journal.Accept(found, request, w.Starts(ctx), w.Clock.Now())
	progress := report.Progress{}
	if found != nil && found.ID == state.ID {
		// What an earlier process has logged is not logged again.
		progress.Next(found.Report())
		if state.Takeovers > found.Takeovers {
			w.Log.Warn("Taking over from a drain that died")
		}
	}

	warnOnce := func(message string, write func(journal.State) error) func(journal.State) {
		var once sync.Once
		return func(s journal.State) {
			if err := write(s); err != nil {
				once.Do(func() { w.Log.WithError(err).Warn(message) })
			}
		}
	}
	reports := report.Store{Dir: w.Paths.Reports()}
	return journal.Open(state, w.Clock,
		warnOnce("Cannot write the journal, so no process can take over if this one dies", w.Store.Save),
		warnOnce("Cannot write the report", func(s journal.State) error { return reports.Save(s.Report()) }),
		func(s journal.State) {
			r := s.Report()
			for _, line := range progress.Next(r) {
				w.Log.Info(term.Clean(line))
			}
			_, _ = sd.SdNotify(false, "STATUS="+r.Summary())
		},
	)
}

// assemble connects a drain to this node's runtime, kubelet, mounts and cluster.
func (w Worker) assemble(ctx context.Context, j *journal.Journal) (_ drain.Drain, closeRuntime func(), _ error) {
	request := j.Progress().Request
	if w.BadConfig != nil {
		j.Note("Bad configuration: " + w.BadConfig.Error())
	}
	planner, err := plan.NewPlanner(w.Config)
	if err != nil {
		return drain.Drain{}, nil, err
	}
	// A runtime that has stopped may have removed its socket. Then the empty endpoint
	// makes the drain find it dead, and go on with the pods that the journal has.
	endpoint, err := host.RuntimeEndpoint(ctx, w.Config, w.Paths, nil)
	if err != nil {
		j.Note("Cannot find the runtime: " + err.Error())
	}
	client, err := cri.Dial(endpoint)
	if err != nil {
		return drain.Drain{}, nil, err
	}
	facts, err := kube.LoadFacts(w.Config, w.Paths)
	if err != nil {
		j.Note("Some priorities and sidecars may not be known: " + err.Error())
	}

	// At a shutdown, systemd restarts nothing.
	restartWait := pod.Silence
	if request.Shutdown != "" {
		restartWait = 2 * time.Second
	}
	process := func() (int, bool) { return host.RuntimeProcess(endpoint) }
	d := drain.Drain{
		Journal: j, Planner: planner, Facts: facts,
		Runtime:              pod.NewRuntime(pod.NewCRI(client), process, restartWait),
		Processes:            &pod.Cgroups{Root: w.Paths.Root},
		Kubelet:              w.kubelet(ctx, j),
		DisruptionBudgetWait: w.Config.DisruptionBudgetWait,
		AskedToAbort:         func() bool { return w.Store.Told(journal.Abort, j.Progress().Request) },
		AskedToHurry:         func() bool { return w.Store.Told(journal.Hurry, request) },
		Deadline:             w.Store.Deadline,
		HeldUntil:            func() (clock.Instant, bool) { return w.Store.HeldUntil(request.ID) },
		LoadBalancerWait:     w.Config.LoadBalancerWait,
		APIServerTimeout:     w.Config.APIServerTimeout,
		Volumes:              w.volumes(),
		VolumeTimeout:        w.Config.VolumeTimeout,
	}
	loggingIn, cancel := context.WithTimeout(ctx, j.Progress().Shorten(time.Minute))
	defer cancel()
	cluster, err := kube.LogIn(loggingIn, w.Config, w.Paths)
	if cluster != nil {
		d.Cluster, d.MayCordon = cluster, w.mayCordon(ctx)
	}
	if err != nil && !errors.Is(err, kube.ErrNoKubeconfig) {
		j.Note("Cannot connect to the API server: " + err.Error())
	}
	return d, func() { _ = client.Close() }, nil
}

// mayCordon reports whether the daemon will be there at the next boot, to lift a cordon.
func (w Worker) mayCordon(ctx context.Context) (may bool) {
	_ = w.WithSystemd(ctx, SystemdTimeout, func(ctx context.Context, manager Systemd) error {
		daemon, _ := manager.Status(ctx, host.DaemonUnit)
		may = daemon.Exists && manager.Enabled(ctx, host.DaemonUnit)
		return nil
	})
	return may
}

// exitPast ends the process if something that has no time limit of its own, such as
// a write to a log or a disk, holds it long past the end of its time.
func exitPast(end func() time.Time) (cancel func()) {
	const overrun = plan.MaxOverrun + 2*time.Minute
	ctx, cancel := context.WithCancel(context.Background())
	began := time.Now()
	go func() {
		for wait.For(ctx, 5*time.Second) {
			if min(time.Since(end()), time.Since(began)) > overrun {
				go fmt.Fprintln(os.Stderr, "gracebridge: the drain is stuck past its budget; giving up")
				time.Sleep(time.Second)
				os.Exit(1)
			}
		}
	}()
	return cancel
}
