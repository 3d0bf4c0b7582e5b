package daemon

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestPooledBuffersAreGivenBack(t *testing.T) {
	var pool sync.Pool
	buffers := make([][]byte, 20)
	for i := range buffers {
		buffers[i] = make([]byte, 15<<20)
	}
	for i, buffer := range buffers {
		pool.Put(&buffer)
		buffers[i] = nil
	}
	before := heldMemory()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), memoryInterval+time.Second)
		defer cancel()
		returnMemory(ctx)
	})
	if after := heldMemory(); before < 300<<20 || after > 100<<20 || pool.Get() != nil {
		t.Errorf("held %d MiB, and then %d", before>>20, after>>20)
	}
}
