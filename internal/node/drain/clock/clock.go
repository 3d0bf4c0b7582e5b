// Package clock has the time that the processes of a drain share.
package clock

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// Instant is a reading of the kernel's monotonic clock, which systemd uses too. Unlike
// the wall clock it cannot be set, and unlike Go's own it is the same in every process.
type Instant time.Duration

// Add stops at the latest Instant, as a grace period can be as long as any Duration.
func (i Instant) Add(d time.Duration) Instant {
	return i + Instant(min(d, math.MaxInt64-time.Duration(i)))
}

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// Clock converts between instants and this process's times.
type Clock struct {
	// Zero is when the monotonic clock read zero.
	Zero time.Time
}

// System returns the clock of the running kernel.
func System() Clock {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return Clock{time.Now().Add(-time.Duration(now.Nano()))}
}

// Now reads the clock.
func (c Clock) Now() Instant { return c.Instant(time.Now()) }

// Instant converts a time of this process.
func (c Clock) Instant(t time.Time) Instant { return Instant(t.Sub(c.Zero)) }

// Time is the inverse of Instant.
func (c Clock) Time(i Instant) time.Time { return c.Zero.Add(time.Duration(i)) }
