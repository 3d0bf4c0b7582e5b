package daemon

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"gracebridge/internal/wait"
)

const (
	// usualMemory is a little above what Go needs for 250 pods at rest. A node that
	// needs more pays for two small collections in each interval.
	usualMemory    = 18 << 20
	memoryInterval = 10 * time.Second
)

// returnMemory gives back what a burst of large replies, or a pass of repair, has taken. An idle
// process collects garbage only every two minutes, and returns it slowly after that.
func returnMemory(ctx context.Context) {
	for wait.For(ctx, memoryInterval) {
		if heldMemory() > usualMemory {
			// gRPC keeps its buffers in pools, and it takes two collections to empty a pool.
			runtime.GC()
			debug.FreeOSMemory()
		}
	}
}

// heldMemory returns the bytes that Go has from the system, and has not given back.
func heldMemory() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() - samples[1].Value.Uint64()
}
