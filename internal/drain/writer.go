package drain

import (
	"sync"
	"time"

	"gracebridge/internal/wait"
)

// writeRest lets the changes of a busy moment share a write.
const writeRest = 100 * time.Millisecond

// writer calls a function in the background, as often as it can keep up with.
type writer struct {
	wake             wait.Bell
	closing, stopped chan struct{}

	mu sync.Mutex
	// next is closed when a call that has not yet begun has returned.
	next chan struct{}
}

func newWriter(write func()) *writer {
	w := &writer{wake: wait.NewBell(), closing: make(chan struct{}), stopped: make(chan struct{}), next: make(chan struct{})}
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
			case <-w.closing:
			}
		}
	}()
	return w
}

// request returns a channel that is closed once all that came before it is written.
func (w *writer) request() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wake.Ring()
	return w.next
}

// close asks for a last write, and returns a channel that is closed after it.
func (w *writer) close() <-chan struct{} {
	close(w.closing)
	return w.stopped
}
