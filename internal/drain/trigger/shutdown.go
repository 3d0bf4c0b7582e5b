package trigger

import (
	"context"
	"errors"
	"time"

	"gracebridge/cri"
	"gracebridge/internal/drain"
	"gracebridge/internal/drain/report"
	"gracebridge/internal/node"
	"gracebridge/internal/node/systemd"
	"gracebridge/internal/wait"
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
	left := request.Budget
	if journal, _ := n.State().Journal(); journal != nil {
		if journal.Closed && journal.Origin > n.kubeletStarted(ctx) {
			return nil
		}
		if journal.Report.Outcome == report.Running {
			left = journal.Left(drain.Uptime())
		}
	}
	// First for a drain that we may wait for, and then again for our own.
	cancelExit := n.exitAfter(left)

	client, err := cri.Dial(n.endpoint())
	if err != nil {
		return err
	}
	defer client.Close()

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
	defer n.exitAfter(ledger.Snapshot().Left(drain.Uptime()))()
	if note != nil {
		ledger.Note("Bad configuration: " + note.Error())
	}

	err = n.run(ctx, client, ledger, request)
	ledger.Edit(func(j *drain.Journal) { j.Closed = ctx.Err() == nil })
	return err
}

func (n Node) shutdown(ctx context.Context) (shutdown systemd.Shutdown, err error) {
	// systemd drops its connections when it executes itself again.
	for range 3 {
		err = n.withSystemd(ctx, func(ctx context.Context, manager *systemd.Manager) (err error) {
			shutdown, err = manager.Shutdown(ctx)
			return err
		})
		if err == nil || !wait.For(ctx, time.Second) {
			break
		}
	}
	return shutdown, err
}

// endpoint leads nowhere if there is no one socket to find, as once the runtime has
// stopped. Then the drain finds it down, and reports that.
func (n Node) endpoint() cri.Endpoint {
	endpoint, err := node.RuntimeEndpoint(n.Config, n.Paths)
	if err != nil {
		n.Log.WithError(err).Error("Cannot find the runtime")
		return cri.Endpoint(n.Paths.Host("/run/gracebridge/no-runtime-found"))
	}
	return endpoint
}
