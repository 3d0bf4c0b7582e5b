package trigger

import (
	"context"
	"errors"
	"io"
	"time"

	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/drain/worker"
	"gracebridge/internal/node/host/systemd"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

const (
	inhibitorName  = "gracebridge"
	inhibitorRetry = 2 * time.Second
)

// logind is the part of systemd-logind that the inhibitor uses.
type logind interface {
	Preparing(ctx context.Context) (bool, error)
	StaysOff(ctx context.Context) bool
	Delays(ctx context.Context, who string) (bool, error)
	Delay(ctx context.Context, who, why string) (io.Closer, error)
}

// stage is how far the inhibitor has got with a shutdown.
type stage int

const (
	// idle means that no shutdown has begun.
	idle stage = iota
	// mustDrain means that one has, and that no drain has been started for it yet.
	mustDrain
	// draining lasts until the drain that was started for it has ended.
	draining
	// released means that the shutdown is free to go on.
	released
)

type inhibitor struct {
	node  Node
	lock  io.Closer
	stage stage
	// mayResume is set if it was our drain, and not an operator's, that stopped kubelet.
	mayResume bool
}

// Inhibit holds a delay on shutdowns until ctx is done, and drains the node
// during that delay, while all its services still run.
func (n Node) Inhibit(ctx context.Context) {
	i := inhibitor{node: n}
	defer i.release()
	for said := ""; ; {
		err := i.watch(ctx)
		if ctx.Err() != nil {
			return
		}
		if err.Error() != said {
			n.Log.WithError(err).Warn("Cannot hold the shutdown inhibitor; will try again. The drain unit still drains the node")
		}
		said = err.Error()
		wait.For(ctx, inhibitorRetry)
	}
}

func (i *inhibitor) release() {
	if i.lock != nil {
		_ = i.lock.Close()
		i.lock = nil
	}
}

// watch returns when the bus, or logind, has failed.
func (i *inhibitor) watch(ctx context.Context) error {
	if i.stage == idle {
		if _, _, err := i.node.Check(ctx); err != nil {
			return err
		}
	}
	logind, err := systemd.ConnectLogind(ctx, i.node.Paths.Root)
	if err != nil {
		return err
	}
	defer logind.Close()
	for {
		if err := i.step(ctx, logind); err != nil {
			return err
		}
		// No signal tells of a drain's end, nor of every shutdown that fails.
		var poll <-chan time.Time
		if i.stage != idle {
			poll = time.After(inhibitorRetry / 4)
		}
		if err := logind.Wait(ctx, poll); err != nil {
			return err
		}
	}
}

// step moves through as many stages as it can without waiting.
func (i *inhibitor) step(ctx context.Context, logind logind) error {
	ctx, cancel := context.WithTimeout(ctx, worker.SystemdTimeout)
	defer cancel()
	preparing, err := logind.Preparing(ctx)
	if err != nil {
		return err
	}
	if i.stage == idle && preparing {
		i.stage = mustDrain
		i.node.Join()
		i.node.Hurry()
		if logind.StaysOff(ctx) {
			i.node.expectPowerCut(ctx)
		}
	}
	if i.stage == mustDrain || i.stage == draining {
		// Whoever began the drain, the host's services must outlive its pods.
		if running, err := i.node.Running(ctx); err != nil || running {
			return err
		}
		if i.stage == mustDrain && preparing && i.startDrain(ctx, logind) {
			return nil
		}
		i.stage = released
		i.release()
	}
	if i.stage == released {
		if shutdown, err := i.node.Shutdown(ctx); err != nil || preparing || shutdown.Queued() {
			return err
		}
		i.calledOff(ctx)
	}
	return i.hold(ctx, logind)
}

// startDrain reports whether there is now a drain to wait for.
func (i *inhibitor) startDrain(ctx context.Context, logind logind) bool {
	n := i.node
	if held, _ := logind.Delays(ctx, "kubelet"); held {
		n.Log.Info("The system is going down; kubelet holds an inhibitor, and goes first")
		return false
	}
	// This kubelet could start the stopped pods again, until the shutdown has begun.
	if _, shared, _ := n.Check(ctx); shared {
		n.Log.Info("The system is going down; one unit is both kubelet and the runtime, so the drain unit drains the node")
		return false
	}
	n.Log.Info("The system is going down; draining")
	earlier, _ := n.Store.Load()
	drainedBefore := earlier.Current(n.Starts(ctx))
	request := kind.DelayedShutdown(n.NewBasis(report.ByInhibitor, n.departureAtShutdown(logind.StaysOff(ctx))))
	switch err := n.Start(ctx, request); {
	case err == nil:
		i.stage, i.mayResume = draining, !drainedBefore
	case !errors.Is(err, worker.ErrUnderWay):
		n.Log.WithError(err).Warn("The inhibitor cannot start a drain, so the shutdown's own drain will stop the pods")
		return false
	}
	return true
}

func (i *inhibitor) calledOff(ctx context.Context) {
	if i.mayResume {
		if err := i.node.Resume(ctx); err != nil {
			i.node.Log.WithError(err).Error("The shutdown was called off, and the node stays drained")
		} else {
			i.node.Log.Warn("The shutdown was called off; kubelet runs again")
		}
	}
	i.stage, i.mayResume = idle, false
}

// hold takes the lock unless logind has it already. It may not have, after a restart.
func (i *inhibitor) hold(ctx context.Context, logind logind) error {
	if held, err := logind.Delays(ctx, inhibitorName); err != nil || held && i.lock != nil {
		return err
	}
	i.release()
	lock, err := logind.Delay(ctx, inhibitorName, "Stop the pods")
	if err == nil {
		i.lock = lock
		i.node.Log.Info("Holding the shutdown inhibitor")
	}
	return err
}
