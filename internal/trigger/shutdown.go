package trigger

import (
	"context"
	"errors"
	"time"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/drain"
	"gracebridge/internal/host"
	"gracebridge/internal/report"
	"gracebridge/internal/scope"
	"gracebridge/internal/survey"
	"gracebridge/internal/systemd"
)

// AtShutdown drains the node if, and only if, systemd says that it is going
// down. The note, if any, goes in the report.
func (n Node) AtShutdown(ctx context.Context, note error) error {
	shutdown, err := n.shutdown(ctx)
	if err != nil {
		return errors.Join(errors.New("cannot tell whether the system is going down, so no pod is touched"), err)
	}
	if shutdown == systemd.NoShutdown {
		n.Log.Info("The system is not going down: no pod is touched")
		return nil
	}
	request := Request{Trigger: report.AtShutdown, Shutdown: shutdown, Budget: n.Config.ShutdownGracePeriod, HandOver: shutdown != systemd.Reboot}
	if journal, _ := n.State().Journal(); journal != nil {
		if journal.Closed && journal.Origin > n.kubeletStarted(ctx) {
			return nil
		}
		request.Budget = max(request.Budget, time.Duration(journal.Report.Budget))
	}
	// First for a drain that we wait for, and then again for our own.
	cancelExit := n.exitAfter(request.Budget)
	request.Budget = n.Config.ShutdownGracePeriod

	endpoint, err := host.RuntimeEndpoint(n.Config, n.Paths)
	if err != nil {
		// A runtime that has stopped takes its socket with it. The drain will say so.
		n.Log.WithError(err).Error("Cannot find the runtime")
		endpoint = cri.Endpoint(n.Paths.Host("/run/containerd/containerd.sock"))
	}
	client, err := cri.Dial(endpoint)
	if err != nil {
		return err
	}
	defer client.Close()

	// Beside the drain, and not after it: layer 1 is for when this process dies.
	applied := make(chan struct{})
	go func() {
		defer close(applied)
		if err := n.applyPending(ctx, client); err != nil {
			n.Log.WithError(err).Warn("Cannot apply the scopes' pending settings")
		}
	}()

	if n.State().Draining() {
		n.Log.Info("Waiting for the drain that is under way")
	}
	unlock, err := n.State().Lock(ctx)
	defer unlock()
	if err != nil {
		n.Log.WithError(err).Warn("Draining without the lock")
	}
	ledger := n.open(ctx, request)
	defer ledger.Close()
	cancelExit()
	defer n.exitAfter(time.Duration(ledger.Snapshot().Report.Budget))()
	if note != nil {
		ledger.Note("Bad configuration: " + note.Error())
	}

	err = n.run(ctx, client, ledger, request)
	if ctx.Err() != nil {
		return err
	}
	if final := ledger.Snapshot().Report; len(final.Remaining()) > 0 || err != nil {
		<-applied
		if err == nil {
			err = n.cutSurvivors(ctx, client, final)
		}
	}
	ledger.Edit(func(j *drain.Journal) { j.Closed = true })
	return err
}

func (n Node) shutdown(ctx context.Context) (shutdown systemd.Shutdown, err error) {
	// systemd drops its connections when it executes itself again.
	for range 3 {
		err = n.withSystemd(ctx, func(ctx context.Context, manager *systemd.Manager) (err error) {
			shutdown, err = manager.Shutdown(ctx)
			return err
		})
		if err == nil || ctx.Err() != nil {
			break
		}
		time.Sleep(time.Second)
	}
	return shutdown, err
}

// applyPending is the shutdown's one reload, for scopes that lack their settings.
func (n Node) applyPending(ctx context.Context, client *cri.Client) error {
	dropIns := scope.DropIns{Dir: n.Paths.RuntimeUnits()}
	listing, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	node, runtimeErr := survey.Take(listing, client, n.Config.Policy())

	return n.withSystemd(ctx, func(ctx context.Context, manager *systemd.Manager) error {
		var err error
		pending := false
		if runtimeErr == nil {
			var repair scope.Repair
			repair, err = dropIns.Repair(ctx, scope.Manager{Manager: manager}, node.Targets())
			pending = len(repair.Differing) > 0
		} else {
			// Without the runtime there is nothing to compare them with.
			written, _ := dropIns.List()
			pending = len(written) > 0
		}
		if !pending {
			return err
		}
		n.Log.Info("Reloading systemd to apply the scopes' pending settings")
		return errors.Join(err, manager.Reload(ctx))
	})
}

// cutSurvivors keeps systemd from giving a container its time all over again.
func (n Node) cutSurvivors(ctx context.Context, client *cri.Client, final *report.Report) error {
	if final.Count(report.Survived) == 0 {
		return nil
	}
	return n.withSystemd(ctx, func(ctx context.Context, manager *systemd.Manager) error {
		runtime, err := client.Runtime(ctx)
		errs := []error{err}
		for _, pod := range final.Pods {
			sandbox, _ := grace.ParseID(pod.SandboxID)
			// A grace period of zero gets the minimum.
			cut := n.Config.Policy().Settings(runtime, grace.Period{Source: grace.Field}, sandbox)
			for _, c := range pod.Containers {
				if id, err := grace.ParseID(c.ID); err == nil && c.Outcome == report.Survived {
					errs = append(errs, scope.DropIns{Dir: n.Paths.RuntimeUnits()}.Write(runtime.Scope(id), cut))
				}
			}
		}
		return errors.Join(append(errs, manager.Reload(ctx))...)
	})
}
