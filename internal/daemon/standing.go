package daemon

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"gracebridge/grace"
	"gracebridge/internal/drain/forecast"
	"gracebridge/internal/kube"
	"gracebridge/internal/node"
	"gracebridge/internal/node/systemd"
	"gracebridge/internal/notice"
)

const (
	// standingInterval is how often the standing is read when no unit has started or stopped.
	standingInterval = 5 * time.Minute
	// withdrawTimeout fits in the time that systemd gives the daemon to stop.
	withdrawTimeout = 13 * time.Second
)

// standingReader returns a function that says what the node can promise. It is called
// often, so it asks systemd only when the drain unit or kubelet has started or stopped.
func (d Daemon) standingReader(awaitsReload *atomic.Bool) func(context.Context) kube.Standing {
	var (
		standing kube.Standing
		seen     [2]string
		next     time.Time
	)
	return func(ctx context.Context) kube.Standing {
		standing.AwaitsReload, standing.Limits.Platform = awaitsReload.Load(), notice.Platform(d.Config, d.Paths)
		runs := [2]string{d.invocation(grace.DrainUnit), d.invocation(d.Config.Machine().KubeletUnit)}
		changed := runs != seen
		if !changed && time.Now().Before(next) {
			return standing
		}
		err := systemd.With(ctx, d.Paths.Root, 30*time.Second, func(ctx context.Context, manager *systemd.Manager) error {
			// A shutdown stops our units, and the promise holds again after the boot.
			shutdown, err := manager.Shutdown(ctx)
			if err != nil || shutdown.Queued() {
				return err
			}
			drain, drainErr := manager.Status(ctx, grace.DrainUnit)
			kubelet, kubeletErr := manager.Status(ctx, d.Config.Machine().KubeletUnit)
			switch {
			case drainErr != nil || kubeletErr != nil:
			case !drain.Active() && !drain.Starting():
				standing = kube.Standing{Known: true}
			// While kubelet is down its own graceful shutdown cannot be seen, and the promise would be too large.
			case kubelet.Active() || !kubelet.Exists:
				standing.Known, standing.Protected, standing.Limits = true, true, forecast.Limits(ctx, d.Config, d.Paths)
			}
			return errors.Join(drainErr, kubeletErr)
		})
		seen, next = runs, time.Now().Add(standingInterval)
		if changed || err != nil {
			next = time.Now().Add(forecast.KubeletSettles)
		}
		return standing
	}
}

// invocation returns an ID that is new each time a unit starts, or "" if it is not running.
func (d Daemon) invocation(unit grace.Unit) string {
	id, _ := os.Readlink(d.Paths.Host("/run/systemd/units/invocation:" + string(unit)))
	return id
}

// withdrawIfStopped takes the label off the Node if the daemon is not coming back,
// because nothing would keep the label true from then on.
func (d Daemon) withdrawIfStopped(ctx context.Context) {
	err := systemd.With(context.WithoutCancel(ctx), d.Paths.Root, withdrawTimeout, func(ctx context.Context, manager *systemd.Manager) error {
		own, err := manager.Status(ctx, node.DaemonUnit)
		if err != nil || own.Job != "stop" {
			return err
		}
		if shutdown, err := manager.Shutdown(ctx); err != nil || shutdown.Queued() && manager.Enabled(ctx, node.DaemonUnit) {
			return err
		}
		cluster, err := kube.Connect(d.Config, d.Paths)
		if err == nil {
			err = cluster.RemoveGraceLabel(ctx)
		}
		if err != nil && !errors.Is(err, kube.ErrNoKubeconfig) {
			d.Log.WithError(err).Warnf("The Node keeps its label %s, which may no longer be true", kube.GraceLabel)
		}
		return nil
	})
	if err != nil {
		d.Log.WithError(err).Debug("Cannot tell whether the daemon will be started again")
	}
}
