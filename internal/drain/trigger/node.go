// Package trigger turns what happens on a node into a request for a drain: a
// shutdown, logind's notice of one, a cloud's notice, or an operator's command.
// It also undoes a drain.
package trigger

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"gracebridge/grace"
	"gracebridge/internal/bridge"
	"gracebridge/internal/config"
	"gracebridge/internal/drain/journal"
	"gracebridge/internal/node"
	"gracebridge/internal/node/systemd"
)

// systemdTimeout allows for an answer that has to wait for a reload.
const systemdTimeout = 30 * time.Second

// Systemd is the part of the service manager that the triggers use.
type Systemd interface {
	bridge.Systemd
	node.Systemd
	Start(ctx context.Context, unit grace.Unit) error
	Stop(ctx context.Context, unit grace.Unit) error
	StopNow(ctx context.Context, unit grace.Unit) error
	Enabled(ctx context.Context, unit grace.Unit) bool
	ForcedAfter(ctx context.Context) time.Duration
	Spawn(ctx context.Context, unit grace.Unit, description string, command []string) error
	Upheld(ctx context.Context, unit grace.Unit) bool
	HoldBack(ctx context.Context, unit, holder grace.Unit, description string, command []string) error
	StartedAt(ctx context.Context, unit grace.Unit) (time.Duration, error)
	BootedAt(ctx context.Context) (time.Duration, error)
	Close()
}

// Node is the node that this process runs on.
type Node struct {
	Config config.Config
	// BadConfig says why Config is a fallback, if it is one.
	BadConfig error
	Paths     config.Paths
	Log       logrus.FieldLogger

	clock   journal.Clock
	store   journal.Store
	connect func(context.Context) (Systemd, error)
}

// NewNode does not touch the node.
func NewNode(c config.Config, paths config.Paths, log logrus.FieldLogger) Node {
	return Node{
		Config: c, Paths: paths, Log: log, clock: journal.SystemClock(), store: journal.StoreAt(paths),
		connect: func(ctx context.Context) (Systemd, error) {
			manager, err := systemd.Connect(ctx, paths.Root)
			return bridge.Manager{Manager: manager}, err
		},
	}
}

// withSystemd gives a task a connection of its own, and a time limit.
func (n Node) withSystemd(ctx context.Context, timeout time.Duration, task func(context.Context, Systemd) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	manager, err := n.connect(ctx)
	if err != nil {
		return err
	}
	defer manager.Close()
	return task(ctx, manager)
}

// starts returns zero for a time that systemd does not give.
func (n Node) starts(ctx context.Context) (starts journal.Starts) {
	_ = n.withSystemd(ctx, systemdTimeout, func(ctx context.Context, manager Systemd) error {
		boot, _ := manager.BootedAt(ctx)
		kubelet, _ := manager.StartedAt(ctx, n.Config.Machine().KubeletUnit)
		starts = journal.Starts{Boot: journal.Instant(boot), Kubelet: journal.Instant(kubelet)}
		return nil
	})
	return starts
}
