package journal

import (
	"sync"
	"time"

	"gracebridge/internal/wait"
)

// writeRest lets the changes of a busy moment share one write.
const writeRest = 100 * time.Millisecond

// writer calls a function in the background after each change, as often as it can keep up.
type writer struct {
	// wake rings at a change, and hurry when someone waits for the write.
	wake, hurry      wait.Bell
	closing, stopped chan struct{}

	mu sync.Mutex
	// next is closed when the next call to begin has returned.
	next chan struct{}
}

func newWriter(write func()) *writer {
	w := &writer{wake: wait.NewBell(), hurry: wait.NewBell(), closing: make(chan struct{}), stopped: make(chan struct{}), next: make(chan struct{})}
	go func() {
		defer close(w.stopped)
		for last := false; !last; {
			select {
			case <-w.wake:
			case <-w.closing:
				last = true
			}
			w.mu.Lock()
			done := w.next
			w.next = make(chan struct{})
			w.mu.Unlock()
			write()
			close(done)

			select {
			case <-time.After(writeRest):
			case <-w.hurry:
			case <-w.closing:
			}
		}
	}()
	return w
}

// writeNow returns a channel that is closed once every earlier change has been written.
func (w *writer) writeNow() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wake.Ring()
	w.hurry.Ring()
	return w.next
}
