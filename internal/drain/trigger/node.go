// Package trigger holds what asks for a drain on a real node, and what undoes one.
package trigger

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/sirupsen/logrus"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/drain"
	"gracebridge/internal/drain/report"
	"gracebridge/internal/drain/volume"
	"gracebridge/internal/kube"
	"gracebridge/internal/node/systemd"
	"gracebridge/internal/term"
)

// systemdTimeout allows for an answer that has to wait for a reload.
const systemdTimeout = 30 * time.Second

// Node is the node that we run on.
type Node struct {
	Config config.Config
	Paths  config.Paths
	Log    logrus.FieldLogger
}

// Request is what a drain is asked to do.
type Request struct {
	Trigger  report.Trigger
	Shutdown systemd.Shutdown
	Budget   time.Duration
	// HandOver says that the node is not coming straight back.
	HandOver bool
}

// State is where the node's drains keep their lock and journal.
func (n Node) State() drain.State { return drain.State{Dir: n.Paths.RunDir()} }

func (n Node) withSystemd(ctx context.Context, task func(context.Context, *systemd.Manager) error) error {
	return systemd.With(ctx, n.Paths.Root, systemdTimeout, task)
}

// open begins a drain, or takes over the one that binds us. The caller holds the lock.
func (n Node) open(ctx context.Context, request Request) *drain.Ledger {
	earlier, err := n.State().Journal()
	if err != nil {
		n.Log.WithError(err).Warn("Starting afresh")
	}
	journal, now := earlier, drain.Uptime()
	if earlier == nil || !earlier.Binds(now, n.kubeletStarted(ctx)) {
		journal = &drain.Journal{Origin: now, Report: &report.Report{
			FormatVersion: report.FormatVersion,
			ID:            time.Now().UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:4]),
			Trigger:       request.Trigger,
			StartedAt:     time.Now().UTC().Truncate(time.Second),
			Budget:        term.Seconds(request.Budget),
			Pods:          []*report.Pod{},
		}}
	}
	var progress report.Progress
	if journal == earlier {
		progress.Next(journal.Report)
		switch journal.Report.Outcome {
		case report.Running:
			journal.Report.Takeovers++
			n.Log.Warn("Taking over from a drain that died")
		case report.SteppedAside:
			journal.Renew(now, request.Budget)
		}
	}
	journal.Touched = now
	journal.Report.Outcome, journal.Report.Shutdown = report.Running, request.Shutdown

	var journalFailed, reportFailed sync.Once
	return drain.NewLedger(journal, drain.Uptime()-journal.Origin,
		func(j *drain.Journal) {
			if err := n.State().Save(j); err != nil {
				journalFailed.Do(func() { n.Log.WithError(err).Warn("If this drain dies, the next cannot carry on from it") })
			}
		},
		func(j *drain.Journal) {
			// Finding a drained node empty must not hide the report of its drain.
			if earlier != nil && len(j.Report.Pods) == 0 {
				return
			}
			encoded, _ := json.Marshal(j.Report)
			if err := (report.Store{Dir: n.Paths.Reports()}).Save(j.Report.ID, encoded); err != nil {
				reportFailed.Do(func() { n.Log.WithError(err).Warn("Cannot write the report") })
			}
		},
		func(j *drain.Journal) {
			for _, line := range progress.Next(j.Report) {
				n.Log.Info(term.Clean(line))
			}
			_, _ = sd.SdNotify(false, "STATUS="+j.Report.Summary())
		},
	)
}

func (n Node) kubeletStarted(ctx context.Context) (started time.Duration) {
	_ = n.withSystemd(ctx, func(ctx context.Context, manager *systemd.Manager) (err error) {
		started, err = manager.StartedAt(ctx, n.Config.KubeletUnit)
		return err
	})
	return started
}

// run stops the pods.
func (n Node) run(ctx context.Context, client *cri.Client, ledger *drain.Ledger, request Request) error {
	planner, err := drain.NewPlanner(n.Config)
	if err != nil {
		return err
	}
	volumes := volume.Host{KubeletRoot: n.Paths.Host(string(n.Config.KubeletRootDir)), BeforeUnmount: n.State().MarkUnmounted}
	// Long enough for systemd to restart the runtime.
	patience := 20 * time.Second
	if request.Shutdown != systemd.NoShutdown {
		// Now systemd restarts nothing, and nobody can resume.
		patience, volumes.BeforeUnmount = 2*time.Second, func() error { return nil }
	}
	facts, err := kube.LoadFacts(n.Config, n.Paths)
	if err != nil {
		ledger.Note("Some priorities and sidecars may not be known: " + err.Error())
	}
	notices := drain.Notices{Limit: n.Config.APIServerTimeout, HandOver: request.HandOver}
	if cluster, err := kube.Connect(n.Config, n.Paths); err == nil {
		notices.Cluster = cluster
	} else if !errors.Is(err, kube.ErrNoKubeconfig) {
		ledger.Note("The cluster cannot be told: " + err.Error())
	}
	d := drain.Drain{
		Facts:         facts,
		Notices:       notices,
		Runtime:       client,
		Planner:       planner,
		Ledger:        ledger,
		Volumes:       volumes,
		VolumeTimeout: n.Config.VolumeTimeout,
		Patience:      patience,
	}
	err = d.Run(ctx)
	n.Log.Info("Drain ", ledger.Snapshot().Report.Summary())
	return err
}

// exitAfter ends the process if something that has no bound of its own, such as
// a log or a disk, holds it long past its budget.
func (n Node) exitAfter(budget time.Duration) (cancel func() bool) {
	// Short enough that the next process still finds the journal binding.
	const overrun = 3 * time.Minute
	return time.AfterFunc(max(budget, budget+overrun), func() {
		go fmt.Fprintln(os.Stderr, "gracebridge: the drain is stuck past its budget; giving up")
		time.Sleep(time.Second)
		os.Exit(1)
	}).Stop
}
