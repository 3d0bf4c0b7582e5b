package daemon

import (
	"context"
	"time"

	"gracebridge/internal/node/daemon/metrics"
	"gracebridge/internal/node/drain/trigger"
	"gracebridge/internal/node/notice"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// watchNotices rings updated whenever the pods have something new to be told.
func (d Daemon) watchNotices(ctx context.Context, measured *metrics.Metrics, updated wait.Bell) {
	var last plan.Ending
	(&notice.Watcher{
		Config: d.Config, Paths: d.Paths, Log: d.Log, Node: trigger.NewNode(d.Config, d.Paths, d.Log),
		Changed: func(status notice.Status) {
			measured.Notices(status)
			if ending := status.Ending(d.Config.ShutdownGracePeriod, time.Now()); ending != last {
				last = ending
				updated.Ring()
			}
		},
	}).Run(ctx)
}

// ending returns the drain that the cloud's next notice calls for, or the zero value.
func (d Daemon) ending() plan.Ending {
	return notice.LoadStatus(notice.Chosen(d.Config, d.Paths), d.Paths).Ending(d.Config.ShutdownGracePeriod, time.Now())
}
