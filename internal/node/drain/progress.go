package drain

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"gracebridge/internal/node/kube"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

// eventLanes limits the events that are under way at once, so that a cluster that is slow to take them holds up no pod.
const eventLanes = 5

// progress is what the cluster has been told of the drain itself.
type progress struct {
	// signedOff is set once the drain may lose its way to the API server, and outcome once it has ended.
	signedOff atomic.Bool
	outcome   atomic.Pointer[report.Outcome]
	refused   sync.Once
	holding   atomic.Bool

	mu     sync.Mutex
	events map[string]bool
}

// reportProgress sends new events about once a second, and the result so far every
// quietInterval. If the power is cut, that is all that the cluster will know.
func (a *apiServer) reportProgress() {
	result, publishedAt := a.publish(), time.Now()
	for a.sendEvents(); wait.For(a.ctx, pollInterval); a.sendEvents() {
		if wait.Closed(result.done) && time.Since(publishedAt) >= quietInterval {
			result, publishedAt = a.publish(), time.Now()
		}
	}
}

// publishEnd sends the result with that outcome, and the last events.
func (a *apiServer) publishEnd(outcome report.Outcome) {
	a.progress.signedOff.Store(true)
	a.progress.outcome.Store(&outcome)
	a.sendEvents()
	a.publish()
}

// report returns the report as the cluster should see it now.
func (a *apiServer) report() *report.Report {
	state := a.Journal.State()
	// A reader takes a drain that is long past its budget for dead, and the budget has yet to begin.
	if state.Progress.Asking() && !a.request.Deadline.Set() && a.progress.outcome.Load() == nil {
		state.Took = a.Journal.Now().Sub(state.Origin)
		state.Budget, state.Finished = state.Took+a.request.Budget, false
	}
	now := state.Report()
	if outcome := a.progress.outcome.Load(); outcome != nil && now.Outcome == report.Running {
		now.Outcome = *outcome
	}
	return now
}

func (a *apiServer) publish() *write {
	return a.add(write{lane: nodeLane, send: func(ctx context.Context) error {
		result := nodeapi.HeldResultFor(a.report(), a.describeHold())
		result.SignedOff = a.progress.signedOff.Load()
		result.Asking = result.Report.Outcome == report.Running && a.Journal.Progress().Asking()
		return a.Cluster.Publish(ctx, result)
	}})
}

func (a *apiServer) sendEvents() {
	if a.Cluster == nil {
		return
	}
	a.progress.mu.Lock()
	defer a.progress.mu.Unlock()
	for _, event := range kube.EventsOf(a.report()) {
		if !a.progress.events[event.Key()] {
			a.progress.events[event.Key()] = true
			lane := fmt.Sprint("events ", len(a.progress.events)%eventLanes)
			a.add(write{lane: lane, send: func(ctx context.Context) error { return a.Cluster.SendEvent(ctx, event) }})
		}
	}
}
