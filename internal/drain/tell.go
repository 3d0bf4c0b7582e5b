package drain

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"gracebridge/internal/drain/report"
	"gracebridge/internal/fleet"
	"gracebridge/internal/kube"
)

// newsState is what an announcer remembers of the events and results that it has sent.
type newsState struct {
	// outcome is nil until the drain signs off.
	outcome atomic.Pointer[report.Outcome]
	// publishing lets one result be written at a time, so that an older one cannot land last.
	publishing *semaphore.Weighted
	// told is when the events were last looked at, and published when the result was last sent.
	told, published time.Time
}

// report returns the report as the cluster should see it now.
func (a *announcer) report() *report.Report {
	r := a.journal.State().Report()
	if outcome := a.outcome.Load(); outcome != nil && r.Outcome == report.Running {
		r.Outcome = *outcome
	}
	return r
}

// tellProgress sends new events about once a second, and the result so far every
// quietInterval. If the power is cut, that is all that the cluster will know.
func (a *announcer) tellProgress(ctx context.Context) {
	if a.cluster == nil || time.Since(a.told) < pollInterval {
		return
	}
	// While the API server is gone, the last result is still being tried.
	if time.Since(a.published) < quietInterval || !a.answering() {
		a.tellEvents(ctx)
		return
	}
	a.tell(ctx, fmt.Sprint(a.journal.Now()))
}

// tell sends the new events, and the result under that key.
func (a *announcer) tell(ctx context.Context, key string) {
	a.tellEvents(ctx)
	a.published = time.Now()
	a.send(ctx, "publish "+key, func(ctx context.Context) error {
		if err := a.publishing.Acquire(ctx, 1); err != nil {
			return err
		}
		defer a.publishing.Release(1)
		return a.cluster.Publish(ctx, fleet.ResultFor(a.report()))
	})
}

func (a *announcer) tellEvents(ctx context.Context) {
	if a.cluster == nil {
		return
	}
	a.told = time.Now()
	for _, event := range kube.EventsOf(a.report()) {
		a.send(ctx, "event "+event.Key(), func(ctx context.Context) error { return a.cluster.Tell(ctx, event) })
	}
}
