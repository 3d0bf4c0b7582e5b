package trigger

import (
	"context"
	"errors"
	"fmt"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/kube"
	"gracebridge/internal/report"
)

var errShuttingDown = errors.New("the node is shutting down, so its drain cannot be aborted")

// forShutdown reports whether a shutdown waits for the request's drain.
func forShutdown(request journal.Request) bool {
	return request.Trigger == report.AtShutdown || request.Trigger == report.ByInhibitor
}

// Abort tells the drain that is under way to spare every pod that has had no signal. It
// does not wait: Follow returns once the other pods have had their time.
func (n Node) Abort(ctx context.Context) error {
	shutdown, err := n.shutdown(ctx)
	if err != nil {
		return err
	}
	state, _ := n.store.Load()
	if shutdown.Queued() || state != nil && n.store.Draining() && forShutdown(state.Serving.Request) {
		return errShuttingDown
	}
	return n.store.AskToAbort(n.clock.Now())
}

// Drained reports whether a drain is running, or has ended and kubelet has not been started since. If
// it cannot tell, it reports true.
func (n Node) Drained(ctx context.Context) bool {
	shutdown, shutdownErr := n.shutdown(ctx)
	running, runningErr := n.Running(ctx)
	state, _ := n.store.Load()
	return shutdownErr != nil || runningErr != nil || shutdown.Queued() || running || state.Current(n.starts(ctx))
}

// Resume starts kubelet after a drain, and kubelet starts the pods. It also lifts the drain's
// cordon. If the API server does not take that, the daemon keeps trying.
func (n Node) Resume(ctx context.Context) error {
	if running, err := n.Running(ctx); err != nil {
		return err
	} else if running {
		return fmt.Errorf("%w: abort it with 'gracebridge resume --abort', or wait for it with 'gracebridge drain'", ErrUnderWay)
	}
	if n.store.Unmounted(n.starts(ctx).Boot) {
		return errors.New("the drain unmounted volumes, so a pod that started now could write to the empty mount points: reboot the node")
	}
	// The journal stays until kubelet runs, since a shutdown may yet have to carry on from it.
	err := n.withSystemd(ctx, systemdTimeout, func(ctx context.Context, manager Systemd) error {
		return startKubelet(ctx, manager, n.Config.Machine().KubeletUnit)
	})
	if err != nil {
		return err
	}
	if err := n.store.Forget(); err != nil {
		return err
	}
	cluster, err := kube.LogIn(ctx, n.Config, n.Paths)
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, n.Config.APIServerTimeout)
		defer cancel()
		err = cluster.Uncordon(ctx)
	}
	if err != nil && !errors.Is(err, kube.ErrNoKubeconfig) {
		n.Log.WithError(err).Warn("The Node may still be cordoned. The daemon lifts the cordon when the API server answers")
	}
	return nil
}
