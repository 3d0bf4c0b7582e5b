package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"gracebridge/grace"
	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

const (
	// Unit runs a drain that was asked for while the node is up.
	Unit grace.Unit = "gracebridge-drain-now.service"
	// Verb is the hidden command that Unit runs. It passes its argument, a request in JSON, to Serve.
	Verb = "drain-worker"
)

// ErrUnderWay means that the drain of an earlier request is still running.
var ErrUnderWay = errors.New("a drain is already under way")

// Follow waits until no drain is running or about to, and calls show with the report as
// it changes. It returns the final report, and fails if no drain has served a request made since.
func (w Worker) Follow(ctx context.Context, since clock.Instant, show func(*report.Report)) (*report.Report, error) {
	for {
		running, err := w.Running(ctx)
		if err != nil {
			return nil, err
		}
		state, err := w.Store.Load()
		begun := state != nil && state.Progress.At >= since
		switch {
		case !running && !begun:
			return nil, errors.Join(fmt.Errorf("the drain did not begin; see journalctl -u %s", Unit), err)
		case !running:
			final := state.Report()
			final.Abandon()
			show(final)
			return final, nil
		case begun && state.Progress.Outcome == report.Running:
			show(state.Report())
		}
		if !wait.For(ctx, 250*time.Millisecond) {
			return nil, ctx.Err()
		}
	}
}

// Running reports whether a drain is under way.
func (w Worker) Running(ctx context.Context) (running bool, err error) {
	if w.Store.Draining() {
		return true, nil
	}
	// The worker does not hold the lock while it starts, or restarts.
	unit, err := w.status(ctx, Unit)
	return unit.Live(), err
}

// Hurry tells a drain that is running that something waits for its end.
func (w Worker) Hurry() {
	if err := w.Store.Tell(journal.Hurry, w.Clock.Now()); err != nil {
		w.Log.WithError(err).Debug("Cannot ask the drain to hurry")
	}
}
