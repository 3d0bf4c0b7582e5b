package daemon

import (
	"context"
	"time"

	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

func (d Daemon) pruneReports(ctx context.Context) {
	retention := d.Config.Retention.Reports
	for ; ctx.Err() == nil; wait.For(ctx, time.Hour) {
		if d.draining() {
			continue
		}
		if err := (report.Store{Dir: d.Paths.Reports()}).Prune(retention.AfterFinished, retention.MaxCount); err != nil {
			d.Log.WithError(err).Warn("Cannot remove old reports")
		}
	}
}
