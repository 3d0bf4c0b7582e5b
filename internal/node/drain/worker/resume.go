package worker

import (
	"context"
	"errors"
	"fmt"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/host"
	"gracebridge/internal/node/kube"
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
	if shutdown.Queued() || state != nil && w.Store.Draining() && state.Progress.ForShutdown() {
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
	return shutdownErr != nil || runningErr != nil || shutdown.Queued() || running || state.KeepsOutOfService(w.Starts(ctx))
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
	if err := w.Store.Forget(); err != nil || daemon.Active() {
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
