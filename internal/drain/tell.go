package drain

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"gracebridge/internal/fleet"
	"gracebridge/internal/kube"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

// maxEvents limits the events that are under way at once. With kube.MaxWrites, they still fit on one connection.
const maxEvents = 5

// reporter sends a drain's events and results. They have their own queue, and only the sign-off
// waits for them, so a cluster that is slow to take events holds up no pod.
type reporter struct {
	*link
	// outcome is nil until the drain signs off.
	outcome atomic.Pointer[report.Outcome]
	// results lets one be written at a time, so that an older one cannot land last.
	events, results *semaphore.Weighted

	told map[string]bool
	// queued has a channel for each write, which is closed when that has had an answer. result is the latest result's.
	queued []<-chan struct{}
	result <-chan struct{}
	// toldAt is when the events were last looked at, and publishedAt when the latest result was queued.
	toldAt, publishedAt time.Time
}

func newReporter(api *link) *reporter {
	return &reporter{link: api, events: semaphore.NewWeighted(maxEvents), results: semaphore.NewWeighted(1), told: map[string]bool{}}
}

// report returns the report as the cluster should see it now.
func (r *reporter) report() *report.Report {
	now := r.journal.State().Report()
	if outcome := r.outcome.Load(); outcome != nil && now.Outcome == report.Running {
		now.Outcome = *outcome
	}
	return now
}

// tellProgress sends new events about once a second, and the result so far every
// quietInterval. If the power is cut, that is all that the cluster will know.
func (r *reporter) tellProgress(ctx context.Context) {
	if r.cluster == nil || time.Since(r.toldAt) < pollInterval {
		return
	}
	if r.tellEvents(ctx); r.result == nil || closed(r.result) && time.Since(r.publishedAt) >= quietInterval {
		r.publish(ctx)
	}
}

// tellAll sends the result with that outcome, and the new events. It returns a function that waits for them.
func (r *reporter) tellAll(ctx context.Context, outcome report.Outcome) (await func()) {
	r.outcome.Store(&outcome)
	r.tellEvents(ctx)
	r.publish(ctx)
	giveUp := time.Now().Add(r.timeout - r.silence())
	return func() {
		ctx, cancel := context.WithDeadline(ctx, giveUp)
		defer cancel()
		for _, done := range r.queued {
			select {
			case <-done:
			case <-ctx.Done():
			}
		}
	}
}

func (r *reporter) publish(ctx context.Context) {
	r.publishedAt, r.result = time.Now(), r.enqueue(ctx, r.results, func(ctx context.Context) error {
		result := fleet.ResultFor(r.report())
		result.SignedOff = r.outcome.Load() != nil
		return r.cluster.Publish(ctx, result)
	})
}

func (r *reporter) tellEvents(ctx context.Context) {
	if r.cluster == nil {
		return
	}
	r.toldAt = time.Now()
	for _, event := range kube.EventsOf(r.report()) {
		if !r.told[event.Key()] {
			r.told[event.Key()] = true
			r.enqueue(ctx, r.events, func(ctx context.Context) error { return r.cluster.Tell(ctx, event) })
		}
	}
}

// enqueue tries a write until it has an answer, even a refusal, or the drain ends.
func (r *reporter) enqueue(ctx context.Context, turns *semaphore.Weighted, write func(context.Context) error) <-chan struct{} {
	done := make(chan struct{})
	r.queued = append(r.queued, done)
	r.work.background(func() {
		defer close(done)
		if turns.Acquire(ctx, 1) != nil {
			return
		}
		defer turns.Release(1)
		for ; ctx.Err() == nil; wait.For(ctx, pollInterval) {
			if !r.answering() {
				continue
			}
			if err := within(ctx, requestTimeout, write); err == nil || r.noteRefusal(err) {
				return
			}
		}
	})
	return done
}
