package trigger

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"

	"gracebridge/cri"
	"gracebridge/internal/drain"
	"gracebridge/internal/drain/journal"
	"gracebridge/internal/drain/pod"
	"gracebridge/internal/drain/volume"
	"gracebridge/internal/kube"
	"gracebridge/internal/node"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
	"gracebridge/internal/wait"
)

// Serve drains the node in this process. It first waits for any drain that is under
// way, and then carries on from where that one stopped.
func (n Node) Serve(ctx context.Context, request journal.Request) error {
	unlock, err := n.lock(ctx, request)
	defer unlock()
	if err != nil {
		return err
	}
	j := n.openJournal(ctx, request)
	defer j.Close()
	before := j.State()
	if before.Serving.Outcome == report.Running {
		j.KeepTo(n.store.Deadline())
	}
	// A deadline that comes later begins the budget anew.
	defer exitPast(func() time.Time { return j.Time(j.Serving().BudgetEnd()) })()
	defer func() {
		// A shutdown that finds the node drained has no new result.
		if after := j.State(); after.Serving.Outcome != before.Serving.Outcome && (!before.Finished || after.Took != before.Took) {
			n.notify(ctx, j)
		}
	}()

	d, closeRuntime, err := n.assemble(ctx, j)
	if err != nil {
		j.End(err)
		return err
	}
	defer closeRuntime()
	err = d.Run(ctx)
	n.Log.Info("Drain ", j.State().Report().Summary())
	return err
}

func (n Node) lock(ctx context.Context, request journal.Request) (unlock func(), err error) {
	longest := request.Budget
	if n.store.Draining() {
		n.Log.Info("Waiting for the drain that is under way")
		n.hurry()
		if other, _ := n.store.Load(); other != nil {
			longest = max(longest, other.Serving.BudgetEnd().Sub(n.clock.Now()))
		}
	}
	defer exitAfter(longest)()
	unlock, err = n.store.Lock(ctx)
	// At a shutdown the pods need their drain even if /run is full or read-only.
	if err != nil && ctx.Err() == nil && request.Shutdown != "" {
		n.Log.WithError(err).Warn("Cannot take the drain's lock, so this drain goes on without it")
		err = nil
	}
	return unlock, err
}

// openJournal sends each change to /run, to the report on disk, and to the log.
func (n Node) openJournal(ctx context.Context, request journal.Request) *journal.Journal {
	found, err := n.store.Load()
	if err != nil {
		n.Log.WithError(err).Warn("Beginning a new drain, as the journal of the last one cannot be read")
	}
	state := journal.Accept(found, request, n.starts(ctx), n.clock.Now())
	var progress report.Progress
	if found != nil && found.ID == state.ID {
		// What an earlier process has logged is not logged again.
		progress.Next(found.Report())
		if state.Takeovers > found.Takeovers {
			n.Log.Warn("Taking over from a drain that died")
		}
	}

	warnOnce := func(message string, write func(journal.State) error) func(journal.State) {
		var once sync.Once
		return func(s journal.State) {
			if err := write(s); err != nil {
				once.Do(func() { n.Log.WithError(err).Warn(message) })
			}
		}
	}
	return journal.Open(state, n.clock,
		warnOnce("Cannot write the journal, so no process can take over if this one dies", n.store.Save),
		warnOnce("Cannot write the report", func(s journal.State) error { return report.Store{Dir: n.Paths.Reports()}.Save(s.Report()) }),
		func(s journal.State) {
			r := s.Report()
			for _, line := range progress.Next(r) {
				n.Log.Info(term.Clean(line))
			}
			_, _ = sd.SdNotify(false, "STATUS="+r.Summary())
		},
	)
}

// assemble connects a drain to this node's runtime, kubelet, mounts and cluster.
func (n Node) assemble(ctx context.Context, j *journal.Journal) (_ drain.Drain, closeRuntime func(), _ error) {
	request := j.Serving().Request
	if n.BadConfig != nil {
		j.Note("Bad configuration: " + n.BadConfig.Error())
	}
	planner, err := plan.NewPlanner(n.Config)
	if err != nil {
		return drain.Drain{}, nil, err
	}
	// A runtime that has stopped may have removed its socket. Then the empty endpoint
	// makes the drain find it dead, and go on with the pods that the journal has.
	endpoint, err := node.RuntimeEndpoint(ctx, n.Config, n.Paths, nil)
	if err != nil {
		j.Note("Cannot find the runtime: " + err.Error())
	}
	client, err := cri.Dial(endpoint)
	if err != nil {
		return drain.Drain{}, nil, err
	}
	facts, err := kube.LoadFacts(n.Config, n.Paths)
	if err != nil {
		j.Note("Some priorities and sidecars may not be known: " + err.Error())
	}

	// While the node is up, systemd may restart the runtime, and the operator may resume.
	patience, beforeUnmount := 20*time.Second, func() error { return n.store.MarkUnmounted(n.clock.Now()) }
	if request.Shutdown != "" {
		patience, beforeUnmount = 2*time.Second, func() error { return nil }
	}
	d := drain.Drain{
		Journal: j, Planner: planner, Facts: facts,
		Runtime: &pod.Runtime{
			CRI:      pod.NewCRI(client),
			PID:      func() (int, bool) { return node.RuntimeProcess(endpoint) },
			Patience: patience,
		},
		Processes:            &pod.Cgroups{Root: n.Paths.Root},
		Kubelet:              n.kubelet(ctx, j),
		DisruptionBudgetWait: n.Config.DisruptionBudgetWait,
		AskedToAbort:         func() bool { return !forShutdown(request) && n.store.AskedToAbort(j.Serving().Request) },
		AskedToHurry:         func() bool { return forShutdown(request) || n.store.AskedToHurry(request) },
		Deadline:             n.store.Deadline,
		APIServerTimeout:     n.Config.APIServerTimeout,
		Volumes:              volume.Host{KubeletRoot: n.Paths.Host(string(n.Config.Machine().KubeletRootDir)), BeforeUnmount: beforeUnmount},
		VolumeTimeout:        n.Config.VolumeTimeout,
	}
	loggingIn, cancel := context.WithTimeout(ctx, j.Serving().Patience(time.Minute))
	defer cancel()
	cluster, err := kube.LogIn(loggingIn, n.Config, n.Paths)
	if cluster != nil {
		d.Cluster, d.MayCordon = cluster, n.mayCordon(ctx)
	}
	if err != nil && !errors.Is(err, kube.ErrNoKubeconfig) {
		j.Note("Cannot connect to the API server: " + err.Error())
	}
	return d, func() { _ = client.Close() }, nil
}

// mayCordon reports whether the daemon will be there at the next boot, to lift a cordon.
func (n Node) mayCordon(ctx context.Context) (may bool) {
	_ = n.withSystemd(ctx, systemdTimeout, func(ctx context.Context, manager Systemd) error {
		daemon, _ := manager.Status(ctx, node.DaemonUnit)
		may = daemon.Exists && manager.Enabled(ctx, node.DaemonUnit)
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

func exitAfter(left time.Duration) (cancel func()) {
	end := time.Now().Add(left)
	return exitPast(func() time.Time { return end })
}
