package node

import (
	"sync"
	"time"
)

// tscKilohertz is the rate of the host's time-stamp counter, which a guest sees
// too. Left to measure it on a busy host, a guest can get a clock that runs many
// times too fast. It is zero where the host has no such counter.
var tscKilohertz = sync.OnceValue(func() int64 {
	// Retried until nothing came between the two readings.
	sample := func() (time.Time, int64) {
		for {
			before, ticks := time.Now(), readTSC()
			if time.Since(before) < 50*time.Microsecond {
				return before, ticks
			}
		}
	}
	start, first := sample()
	time.Sleep(500 * time.Millisecond)
	end, last := sample()
	return int64(float64(last-first) / end.Sub(start).Seconds() / 1000)
})
