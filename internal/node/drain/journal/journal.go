package journal

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

// flushTimeout is the longest that a slow disk can hold up a signal, an unmount or the drain's end.
const flushTimeout = time.Second

// Journal owns a State while a process works on it, and hands out copies. Each change is written out in the background.
type Journal struct {
	clock.Clock

	mu    sync.Mutex
	state State
	// The first of the writers stores the state.
	writers []*writer
}

// Open takes ownership of a state. A later process takes over from what save has
// stored. The observers are given each change too, and nothing waits for them.
func Open(state State, c clock.Clock, save func(State), observers ...func(State)) *Journal {
	j := &Journal{Clock: c, state: state.clone()}
	for _, output := range append([]func(State){save}, observers...) {
		j.writers = append(j.writers, newWriter(func() { output(j.State()) }))
	}
	j.Change(func(*State) {})
	return j
}

// Close waits a moment for the last change to be written out.
func (j *Journal) Close() {
	for _, w := range j.writers {
		close(w.closing)
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	for _, w := range j.writers {
		wait.All(ctx, w.stopped)
	}
}

func read[T any](j *Journal, part func(*State) T) T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return part(&j.state)
}

// State returns the whole state.
func (j *Journal) State() State { return read(j, (*State).clone) }

// Progress returns the request that is being served, without its Deadlines.
func (j *Journal) Progress() Progress {
	progress := read(j, func(s *State) Progress { return s.Progress })
	progress.Deadlines = nil
	return progress
}

// Pod returns the zero value, which has stopped, for a pod that is not in the journal.
func (j *Journal) Pod(uid string) Pod {
	return read(j, func(s *State) Pod { return cmp.Or(s.Pod(uid), &Pod{}).clone() })
}

// Container returns the zero value for one that is not in the journal.
func (j *Journal) Container(id string) Container {
	return read(j, func(s *State) Container { return *cmp.Or(s.Container(id), &Container{}) })
}

// KubeletRuns reports whether kubelet may be acting on deletions.
func (j *Journal) KubeletRuns() bool {
	return read(j, func(s *State) bool { return s.KubeletStopped == 0 })
}

// Change edits the state.
func (j *Journal) Change(edit func(*State)) {
	j.mu.Lock()
	edit(&j.state)
	j.mu.Unlock()
	for _, w := range j.writers {
		w.wake.Ring()
	}
}

// Record is Change for something that was done to a pod or a volume. Only that adds
// to the drain's duration, so a shutdown that finds the node drained adds nothing.
func (j *Journal) Record(edit func(*State)) {
	j.Change(func(s *State) {
		edit(s)
		s.Took, s.Budget, s.Finished = j.Now().Sub(s.Origin), s.Progress.BudgetEnd.Sub(s.Origin), false
	})
}

// RecordPod is Record for a pod that is in the journal.
func (j *Journal) RecordPod(uid string, edit func(*Pod)) {
	j.Record(func(s *State) { edit(s.Pod(uid)) })
}

// RecordContainer does nothing if the container has left the journal, as one does that ends before its turn.
func (j *Journal) RecordContainer(id string, edit func(*Container)) {
	j.Record(func(s *State) { edit(cmp.Or(s.Container(id), &Container{})) })
}

// WriteNow has the changes so far stored at once. It returns a channel that is closed when they are.
func (j *Journal) WriteNow() <-chan struct{} { return j.writers[0].writeNow() }

// Flush waits a moment for WriteNow. It comes before each act that no later process may repeat.
func (j *Journal) Flush() { wait.AllWithin(context.Background(), flushTimeout, j.WriteNow()) }

// Note adds a remark to the report, unless it is there already.
func (j *Journal) Note(note string) {
	j.Change(func(s *State) {
		if !slices.Contains(s.Notes, note) {
			s.Notes = append(s.Notes, note)
		}
	})
}

// Replace goes on with a request that was made from the one being served. Its budget begins now.
func (j *Journal) Replace(request kind.Request) {
	j.Change(func(s *State) { s.serve(request, s.Progress.PhasesAsked, j.Now()) })
}

// End records how the request was served.
func (j *Journal) End(outcome report.Outcome) {
	j.Change(func(s *State) { s.Progress.Outcome, s.Finished = outcome, s.Finished || outcome == report.Completed })
}

// GaveUp notes why the drain cannot go on.
func (j *Journal) GaveUp(why error) {
	if j.Progress().GoingDown() {
		j.Note("The drain gave up, and leaves the remaining containers to the stop timeouts of their scopes: " + why.Error())
	} else {
		j.Note("The drain gave up: " + why.Error())
	}
}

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
	w := &writer{
		wake: wait.NewBell(), hurry: wait.NewBell(),
		closing: make(chan struct{}), stopped: make(chan struct{}), next: make(chan struct{}),
	}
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
