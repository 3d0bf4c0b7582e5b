package journal

import (
	"slices"
	"sync"
	"time"

	"gracebridge/internal/report"
)

// flushTimeout is the longest that a slow disk can hold up a hook, a signal or the drain's end.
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
		if pod.Stopped, pod.Error = err == nil, ""; err != nil {
			pod.Error = err.Error()
		}
	})
}

// SetVolume records how far the release of a mount has got.
func (j *Journal) SetVolume(volume report.Volume) {
	j.work(func(s *State) {
		if i := slices.IndexFunc(s.Volumes, func(v report.Volume) bool { return v.Path == volume.Path }); i >= 0 {
			s.Volumes[i] = volume
		} else {
			s.Volumes = append(s.Volumes, volume)
		}
	})
	// An unmount outlives a drain that is killed, and the next process must know to look for it.
	if volume.Outcome == report.Running {
		j.flush()
	}
}

// Abort makes the drain spare every pod that has had no signal.
func (j *Journal) Abort() { j.change(func(s *State) { s.Serving.Aborting = true }) }

// End records that the request has been served. The error is the reason for giving up, if any.
func (j *Journal) End(err error) {
	if err != nil {
		j.Note("The drain gave up, and leaves the remaining containers to the stop timeouts of their scopes: " + err.Error())
	}
	j.change(func(s *State) {
		switch {
		case err != nil:
			s.Serving.Outcome = report.SteppedAside
		case s.Serving.Aborting:
			s.Serving.Outcome = report.Aborted
		default:
			s.Serving.Outcome, s.Finished = report.Completed, true
		}
	})
}
