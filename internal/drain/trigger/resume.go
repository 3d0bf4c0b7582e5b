package trigger

import (
	"context"
	"errors"
	"fmt"

	"gracebridge/internal/drain/report"
)

var errShuttingDown = errors.New("the node is shutting down, so its drain cannot be taken back")

// Abort tells the drain that is under way to spare every pod that has had no signal. It
// does not wait: Follow returns once the other pods have had their time.
func (n Node) Abort(ctx context.Context) error {
	shutdown, err := n.shutdown(ctx)
	if err != nil {
		return err
	}
	state, _ := n.store.Load()
	if shutdown.Queued() || state != nil && n.store.Draining() && state.Serving.Trigger != report.ByHand {
		return errShuttingDown
	}
	return n.store.AskToAbort(n.clock.Now())
}

// Resume starts kubelet after a drain, and kubelet starts the pods.
func (n Node) Resume(ctx context.Context) error {
	if running, err := n.Running(ctx); err != nil {
		return err
	} else if running {
		return fmt.Errorf("%w: take it back with 'gracebridge resume --abort', or wait for it with 'gracebridge drain'", ErrUnderWay)
	}
	if n.store.Unmounted(n.starts(ctx).Boot) {
		return errors.New("the drain unmounted volumes, and a pod could now write to the bare directories: reboot the node")
	}
	// The journal stays until kubelet runs, since a shutdown may yet have to carry on from it.
	err := n.withSystemd(ctx, systemdTimeout, func(ctx context.Context, manager Systemd) error {
		return manager.Start(ctx, n.Config.Machine().KubeletUnit)
	})
	if err != nil {
		return err
	}
	return n.store.Forget()
}
