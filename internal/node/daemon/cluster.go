package daemon

import (
	"context"
	"sync"
	"time"

	"gracebridge/internal/node/daemon/lifecycle"
	"gracebridge/internal/node/daemon/metrics"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/trigger"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/wait"
)

// serveCluster runs the node's state machine, and beside it all that the daemon does with the API server.
func (d Daemon) serveCluster(ctx context.Context, assessor *assessor, measured *metrics.Metrics, updated wait.Bell) {
	local, trusted := trigger.NewNode(d.Config, d.Paths, d.Log), d.Config
	// The file that cannot be read may be the one that turns it off.
	trusted.RemoteControl = trusted.RemoteControl && !d.BadConfig
	machine := &lifecycle.Machine{
		RemoteControl: trusted.RemoteControl, Paths: d.Paths, Log: d.Log, Host: local, Ending: d.ending, Updated: updated,
		Uptime:     func() time.Duration { return time.Duration(local.Clock.Now()) },
		CordonLeft: measured.CordonLeft,
	}
	machine.Load()
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { machine.Run(ctx) })

	watcher := &kube.Watcher{
		Config: trusted, Paths: d.Paths, Log: d.Log, Lifecycle: machine, Reports: journal.HistoryAt(d.Paths),
		Assessment: assessor.latest, Draining: d.draining, Drained: local.Drained, Ending: d.ending, Updated: updated,
		PodsChanged: func() { assessor.podsChanged.Store(true) },
	}
	watcher.Run(ctx)
	d.withdrawIfStopped(ctx)
}
