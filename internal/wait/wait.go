// Package wait has the two things that our loops wait for: a time, and a change.
package wait

import (
	"context"
	"time"
)

// For sleeps, unless ctx is done first. It reports whether it slept to the end.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Bell wakes one receiver. Rings that it has not yet heard count as one.
type Bell chan struct{}

// NewBell returns a bell that has not rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}
