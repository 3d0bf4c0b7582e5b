package journal

import (
	"slices"
	"sync"
	"time"

	"gracebridge/internal/report"
)

// flushTimeout is the longest that a slow disk can hold up a signal, an unmount or the drain's end.
const flushTimeout = time.Second

// Journal owns a State while a process works on it. Only its methods change the
// state, and they hand out copies. Each change is written out in the background.
type Journal struct {
	Clock

	mu    sync.Mutex
	state State
	// pods has the index in state.Pods of each sandbox's ID and each container's.
	pods map[string]int

	store   *writer
	writers []*writer
}

// Open takes ownership of a state. A later process takes over from what save has
// stored. The observers are given each change too, and nothing waits for them.
func Open(state State, clock Clock, save func(State), observers ...func(State)) *Journal {
	j := &Journal{Clock: clock, state: state.clone(), pods: map[string]int{}}
	for i, pod := range state.Pods {
		j.pods[pod.SandboxID] = i
		for _, c := range pod.Containers {
			j.pods[c.ID] = i
		}
	}
	for _, output := range append([]func(State){save}, observers...) {
		j.writers = append(j.writers, newWriter(func() { output(j.State()) }))
	}
	j.store = j.writers[0]
	j.change(func(*State) {})
	return j
}

// Close waits a moment for the last change to be written out.
func (j *Journal) Close() {
	for _, w := range j.writers {
		close(w.closing)
	}
	deadline := time.After(flushTimeout)
	for _, w := range j.writers {
		select {
		case <-w.stopped:
		case <-deadline:
			return
		}
	}
}

// State returns a copy of the whole state.
func (j *Journal) State() State {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state.clone()
}

// Pod returns a copy of a pod that is in the journal.
func (j *Journal) Pod(sandboxID string) Pod {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state.Pods[j.pods[sandboxID]].clone()
}

// Exited reports whether every container of the pod with that UID has exited. A pod may have had several sandboxes.
func (j *Journal) Exited(uid string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return !slices.ContainsFunc(j.state.Pods, func(p Pod) bool { return p.UID == uid && !p.Exited() })
}

// Serving returns the request that is being served.
func (j *Journal) Serving() Serving {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state.Serving
}

func (j *Journal) change(edit func(*State)) {
	j.mu.Lock()
	edit(&j.state)
	j.mu.Unlock()
	for _, w := range j.writers {
		w.wake.Ring()
	}
}

// work is change for something that was done to a pod or a volume. Only that adds
// to the drain's duration, so a shutdown that finds the node drained adds nothing.
func (j *Journal) work(edit func(*State)) {
	j.change(func(s *State) {
		edit(s)
		s.Took, s.Budget, s.Finished = j.Now().Sub(s.Origin), s.Serving.BudgetEnd().Sub(s.Origin), false
	})
}

// flush waits a moment for the changes so far to be where a later process would find them.
func (j *Journal) flush() {
	select {
	case <-j.store.writeNow():
	case <-time.After(flushTimeout):
	}
}

// Note adds a remark to the report, unless it is there already.
func (j *Journal) Note(note string) {
	j.change(func(s *State) {
		if !slices.Contains(s.Notes, note) {
			s.Notes = append(s.Notes, note)
		}
	})
}

// SandboxStopped records the result of stopping a sandbox.
func (j *Journal) SandboxStopped(sandboxID string, err error) {
	j.work(func(s *State) {
		pod := &s.Pods[j.pods[sandboxID]]
		pod.Stopped, pod.Error = err == nil, ""
		if err != nil {
			pod.Error = err.Error()
		}
	})
}

// Abort makes the drain spare every pod that has had no signal.
func (j *Journal) Abort() { j.change(func(s *State) { s.Serving.Aborting = true }) }

// End records how the request was served.
func (j *Journal) End(outcome report.Outcome) {
	j.change(func(s *State) { s.Serving.Outcome, s.Finished = outcome, s.Finished || outcome == report.Completed })
}

// GaveUp notes why the drain cannot go on.
func (j *Journal) GaveUp(why error) {
	if j.Serving().GoingDown() {
		j.Note("The drain gave up, and leaves the remaining containers to the stop timeouts of their scopes: " + why.Error())
	} else {
		j.Note("The drain gave up: " + why.Error())
	}
}
