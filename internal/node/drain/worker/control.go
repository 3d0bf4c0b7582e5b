package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"gracebridge/grace"
	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/host"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

var errShuttingDown = errors.New("the node is shutting down, so its drain cannot be aborted")

// Abort tells the drain that is under way to spare every pod that has had no signal. It
// does not wait: Follow returns once the other pods have had their time.
func (w Worker) Abort(ctx context.Context) error {
	shutdown, err := w.Shutdown(ctx)
	if err != nil {
		return err
	}
	state, _ := w.Store.Load()
	shutdownWaits := state != nil && w.Store.Draining() && state.Progress.ForShutdown()
	if shutdown.Queued() || shutdownWaits {
		return errShuttingDown
	}
	return w.Store.Tell(journal.Abort, w.Clock.Now())
}

// Drained reports whether a drain is running, or has ended and the node has not been resumed. If
// it cannot tell, it reports true.
func (w Worker) Drained(ctx context.Context) bool {
	shutdown, shutdownErr := w.Shutdown(ctx)
	running, runningErr := w.Running(ctx)
	state, _ := w.Store.Load()
	if shutdownErr != nil || runningErr != nil {
		return true
	}
	return shutdown.Queued() || running || state.KeepsOutOfService(w.Starts(ctx))
}

// Resume starts kubelet after a drain, and the units that stopped with it. Kubelet mounts the pods' volumes again
// before it starts them. The daemon lifts the drain's cordon when the node is ready. If there is no daemon, Resume does so at once.
func (w Worker) Resume(ctx context.Context) error {
	if running, err := w.Running(ctx); err != nil {
		return err
	} else if running {
		return fmt.Errorf("%w: abort it with 'gracebridge resume --abort', or wait for it with 'gracebridge drain'", ErrUnderWay)
	}
	// The journal stays until kubelet runs, since a shutdown may yet have to carry on from it.
	if err := w.startUnits(ctx); err != nil {
		return err
	}
	daemon, _ := w.status(ctx, host.DaemonUnit)
	if err := errors.Join(w.Store.Forget(), w.Store.Tell(journal.Resumed, w.Clock.Now())); err != nil || daemon.Active() {
		return err
	}
	cluster, err := kube.LogIn(ctx, w.Config, w.Paths)
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, w.Config.APIServerTimeout)
		defer cancel()
		err = cluster.Uncordon(ctx)
	}
	if err != nil && !errors.Is(err, kube.ErrNoKubeconfig) {
		w.Log.WithError(err).Warn("The Node may still be cordoned. Start the daemon, which lifts the cordon")
	}
	return nil
}

// startUnits starts kubelet, and then the units that stopped with it. It goes on past one of those that fails,
// so that the node is not left cordoned for it.
func (w Worker) startUnits(ctx context.Context) error {
	err := w.WithSystemd(ctx, SystemdTimeout, func(ctx context.Context, manager Systemd) error {
		return startKubelet(ctx, manager, w.Config.Machine().KubeletUnit)
	})
	state, _ := w.Store.Load()
	if err != nil || !state.OfThisBoot(w.Starts(ctx)) {
		return err
	}
	for _, unit := range state.StoppedUnits {
		start := func(ctx context.Context, manager Systemd) error { return manager.Start(ctx, unit) }
		if err := w.WithSystemd(ctx, SystemdTimeout, start); err != nil {
			w.Log.WithError(err).Warnf("%s stopped with kubelet, and has not started again", unit)
		}
	}
	return nil
}

const (
	// Unit runs a drain that was asked for while the node is up.
	Unit grace.Unit = "gracebridge-drain-now.service"
	// Verb is the hidden command that Unit runs. It passes its argument, a request in JSON, to Serve.
	Verb = "drain-worker"
)

// ErrUnderWay means that the drain of an earlier request is still running.
var ErrUnderWay = errors.New("a drain is already under way")

// Follow waits until no drain is running or about to, and calls show with the report as
// it changes. It returns the final report, and fails if no drain has served a request made since.
func (w Worker) Follow(ctx context.Context, since clock.Instant, show func(*report.Report)) (*report.Report, error) {
	for {
		running, err := w.Running(ctx)
		if err != nil {
			return nil, err
		}
		state, err := w.Store.Load()
		begun := state != nil && state.Progress.At >= since
		switch {
		case !running && !begun:
			return nil, errors.Join(fmt.Errorf("the drain did not begin; see journalctl -u %s", Unit), err)
		case !running:
			final := state.Report()
			final.Abandon()
			show(final)
			return final, nil
		case begun && state.Progress.Outcome == report.Running:
			show(state.Report())
		}
		if !wait.For(ctx, 250*time.Millisecond) {
			return nil, ctx.Err()
		}
	}
}

// Running reports whether a drain is under way.
func (w Worker) Running(ctx context.Context) (running bool, err error) {
	if w.Store.Draining() {
		return true, nil
	}
	// The worker does not hold the lock while it starts, or restarts.
	unit, err := w.status(ctx, Unit)
	return unit.Live(), err
}

// Hurry tells a drain that is running that something waits for its end.
func (w Worker) Hurry() {
	if err := w.Store.Tell(journal.Hurry, w.Clock.Now()); err != nil {
		w.Log.WithError(err).Debug("Cannot ask the drain to hurry")
	}
}
