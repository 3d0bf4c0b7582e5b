// Package worker runs a drain on this node. It connects the drain to the runtime, kubelet,
// the mounts and the cluster, follows a drain that another process runs, and undoes one.
package worker

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/host"
	"gracebridge/internal/node/host/systemd"
	"gracebridge/internal/wait"
)

// SystemdTimeout allows for an answer that has to wait for a reload.
const SystemdTimeout = 30 * time.Second

// Systemd is the part of the service manager that a drain and its triggers use.
type Systemd interface {
	bridge.Systemd
	host.Systemd
	host.StopCommands
	Start(ctx context.Context, unit grace.Unit) error
	Stop(ctx context.Context, unit grace.Unit) error
	StopNow(ctx context.Context, unit grace.Unit) error
	ShutDown(ctx context.Context, target grace.Unit) error
	Enabled(ctx context.Context, unit grace.Unit) bool
	ForcedAfter(ctx context.Context) time.Duration
	Spawn(ctx context.Context, unit grace.Unit, description string, command []string) error
	Upheld(ctx context.Context, unit grace.Unit) bool
	HoldBack(ctx context.Context, unit, holder grace.Unit, description string, command []string) error
	StartedAt(ctx context.Context, unit grace.Unit) (time.Duration, error)
	BootedAt(ctx context.Context) (time.Duration, error)
	StoppedWith(ctx context.Context, unit grace.Unit) ([]grace.Unit, error)
	Close()
}

// Worker serves requests on the node that this process runs on.
type Worker struct {
	Config config.Config
	// BadConfig says why Config is a fallback, if it is one.
	BadConfig error
	Paths     config.Paths
	Log       logrus.FieldLogger

	Clock   clock.Clock
	Store   journal.Store
	Connect func(context.Context) (Systemd, error)
}

// New does not touch the node.
func New(c config.Config, paths config.Paths, log logrus.FieldLogger) Worker {
	return Worker{
		Config: c, Paths: paths, Log: log, Clock: clock.System(), Store: journal.StoreAt(paths),
		Connect: func(ctx context.Context) (Systemd, error) {
			manager, err := systemd.Connect(ctx, paths.Root)
			return bridge.Manager{Manager: manager}, err
		},
	}
}

// WithSystemd gives a task a connection of its own, and a time limit.
func (w Worker) WithSystemd(ctx context.Context, timeout time.Duration, task func(context.Context, Systemd) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	manager, err := w.Connect(ctx)
	if err != nil {
		return err
	}
	defer manager.Close()
	return task(ctx, manager)
}

func (w Worker) status(ctx context.Context, unit grace.Unit) (status systemd.Status, err error) {
	err = w.WithSystemd(ctx, SystemdTimeout, func(ctx context.Context, manager Systemd) (err error) {
		status, err = manager.Status(ctx, unit)
		return err
	})
	return status, err
}

// Starts returns zero for a time that systemd does not give.
func (w Worker) Starts(ctx context.Context) (starts journal.Starts) {
	_ = w.WithSystemd(ctx, SystemdTimeout, func(ctx context.Context, manager Systemd) error {
		boot, _ := manager.BootedAt(ctx)
		kubelet, _ := manager.StartedAt(ctx, w.Config.Machine().KubeletUnit)
		starts = journal.Starts{Boot: clock.Instant(boot), Kubelet: clock.Instant(kubelet)}
		return nil
	})
	return starts
}

// Shutdown returns the one that is queued, if any. It tries three times, because systemd drops its connections when it executes itself again.
func (w Worker) Shutdown(ctx context.Context) (shutdown systemd.Shutdown, err error) {
	for range 3 {
		err = w.WithSystemd(ctx, SystemdTimeout, func(ctx context.Context, manager Systemd) (err error) {
			shutdown, err = manager.Shutdown(ctx)
			return err
		})
		if err == nil || !wait.For(ctx, time.Second) {
			break
		}
	}
	return shutdown, err
}
