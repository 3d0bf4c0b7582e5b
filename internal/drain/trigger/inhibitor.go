package trigger

import (
	"context"
	"errors"
	"os"
	"time"

	"gracebridge/internal/drain/report"
	"gracebridge/internal/node/systemd"
	"gracebridge/internal/wait"
)

const inhibitorRetry = 2 * time.Second

type inhibitor struct {
	Node
	lock *os.File
	// preparing is set from the start of a shutdown until it is called off, and
	// drained if we began a drain for it.
	preparing, drained bool
}

// Inhibit holds a delay on shutdowns until ctx is done, and drains the node
// during that delay, while all its services still run.
func (n Node) Inhibit(ctx context.Context) {
	i := inhibitor{Node: n}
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
	if !i.preparing {
		if _, err := i.Check(ctx); err != nil {
			return err
		}
	}
	logind, err := systemd.ConnectLogind(ctx, i.Paths.Root)
	if err != nil {
		return err
	}
	defer logind.Close()
	for {
		if err := i.step(ctx, logind); err != nil {
			return err
		}
		// Not every shutdown that fails is followed by a signal.
		var poll <-chan time.Time
		if i.preparing {
			poll = time.After(inhibitorRetry / 4)
		}
		select {
		case _, open := <-logind.Signals:
			if !open {
				return errors.New("the connection to D-Bus ended")
			}
		case <-poll:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (i *inhibitor) step(ctx context.Context, logind *systemd.Logind) error {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	preparing, err := logind.Preparing(ctx)
	if err != nil {
		return err
	}
	if preparing && !i.preparing {
		i.preparing = true
		i.drained = i.begin(ctx, logind)
	}
	if i.preparing {
		if running, err := i.Running(ctx); err != nil || running && i.drained {
			return err
		}
		i.release()
		if shutdown, err := i.shutdown(ctx); err != nil || preparing || shutdown != systemd.NoShutdown {
			return err
		}
		i.calledOff(ctx)
	}

	// logind may or may not have kept the lock through a restart.
	if held, err := logind.Delays(ctx, "gracebridge"); err != nil || held && i.lock != nil {
		return err
	}
	i.release()
	if i.lock, err = logind.Delay(ctx, "gracebridge", "Stop the pods"); err == nil {
		i.Log.Info("Holding the shutdown inhibitor")
	}
	return err
}

// begin reports whether it began a drain.
func (i *inhibitor) begin(ctx context.Context, logind *systemd.Logind) bool {
	if held, _ := logind.Delays(ctx, "kubelet"); held {
		i.Log.Info("The system is going down; kubelet holds an inhibitor, and goes first")
		return false
	}
	i.Log.Info("The system is going down; draining")
	err := i.Start(ctx, Request{Trigger: report.ByInhibitor, Budget: i.Config.ShutdownGracePeriod})
	if err != nil {
		i.Log.WithError(err).Warn("Leaving the pods to the drain unit")
	}
	return err == nil
}

func (i *inhibitor) calledOff(ctx context.Context) {
	if i.drained {
		if err := i.Resume(ctx); err != nil {
			i.Log.WithError(err).Error("The shutdown was called off, and the node stays drained")
		} else {
			i.Log.Warn("The shutdown was called off; kubelet runs again")
		}
	}
	i.preparing, i.drained = false, false
}
