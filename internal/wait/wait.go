// Package wait has what our loops wait for: a time, other work, and a change.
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

// All waits until every channel is closed, unless ctx is done first. It reports whether they all are.
func All(ctx context.Context, channels ...<-chan struct{}) bool {
	for _, c := range channels {
		select {
		case <-c:
		case <-ctx.Done():
			if !Closed(c) {
				return false
			}
		}
	}
	return true
}

// Closed does not wait.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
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

// Until returns a context that also ends when event does.
func Until(ctx, event context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if event.Err() != nil {
		cancel()
	}
	forget := context.AfterFunc(event, cancel)
	return ctx, func() {
		forget()
		cancel()
	}
}

// AllWithin is All with a time limit.
func AllWithin(ctx context.Context, limit time.Duration, channels ...<-chan struct{}) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return All(ctx, channels...)
}

// Call returns when ctx is done, even if work does not. Nobody waits for work after that.
func Call(ctx context.Context, work func() error) error {
	result := make(chan error, 1)
	go func() { result <- work() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
