package journal

import (
	"slices"
	"syscall"
	"time"

	"gracebridge/internal/drain/report"
)

// container returns nil for an ID that is not in the journal. The caller holds the lock.
func (j *Journal) container(id string) *Container {
	if i, known := j.pods[id]; known {
		containers := j.state.Pods[i].Containers
		if k := slices.IndexFunc(containers, func(c Container) bool { return c.ID == id }); k >= 0 {
			return &containers[k]
		}
	}
	return nil
}

// Container returns a container that has been given its time.
func (j *Journal) Container(id string) Container {
	j.mu.Lock()
	defer j.mu.Unlock()
	return *j.container(id)
}

// SetStopSignal keeps a container's stop signal, for the case that the runtime dies.
func (j *Journal) SetStopSignal(id string, signal syscall.Signal) {
	j.change(func(*State) {
		if c := j.container(id); c != nil && signal != 0 {
			c.StopSignal = signal
		}
	})
	j.store.writeNow()
}

// Begin gives a container its time, from now. It keeps the time that it has if
// this request gave it, or if it has had its signal.
func (j *Journal) Begin(id string, allowance time.Duration) {
	j.work(func(s *State) {
		if c := j.container(id); c.Signal == nil && (c.Time == nil || c.Time.Request != s.Serving.ID) {
			c.Time = &Time{Request: s.Serving.ID, Began: j.Now(), Allowance: allowance}
		}
	})
}

// BeginHook must be called before a hook runs, so that no later process runs it again.
func (j *Journal) BeginHook(id string) {
	j.work(func(*State) { j.container(id).Hook = &Hook{Began: j.Now(), Hook: report.Hook{Outcome: report.Running}} })
	j.flush()
}

// EndHook records how a hook ended.
func (j *Journal) EndHook(id string, result report.Hook) {
	j.work(func(*State) {
		c := j.container(id)
		c.Hook = &Hook{Began: c.Hook.Began, Hook: result}
	})
}

// BeginSignal must be called before a container is signalled, so that no later
// process signals it again. It reports false if an abort has spared the pod.
func (j *Journal) BeginSignal(id string, signal Signal) (allowed bool) {
	j.work(func(s *State) {
		if allowed = !s.Serving.Spares(s.Pods[j.pods[id]]); allowed {
			j.container(id).Signal = &signal
		}
	})
	j.flush()
	return allowed
}

// BeginLastCall must be called before a container's other processes are signalled.
func (j *Journal) BeginLastCall(id string) {
	j.work(func(*State) { j.container(id).LastCall = j.Now() })
	j.flush()
}

// CancelSignal undoes BeginSignal for a signal that was never sent.
func (j *Journal) CancelSignal(id string) { j.change(func(*State) { j.container(id).Signal = nil }) }

// EndContainer records how a container ended. A known exit code is never replaced.
func (j *Journal) EndContainer(id string, end End) {
	j.work(func(*State) {
		if c := j.container(id); c.End == nil || c.End.ExitCode == nil {
			c.End = &end
		}
	})
}

// Spares reports whether the pod is to be left running, because the drain was aborted.
func (s Serving) Spares(pod Pod) bool { return s.Aborting && !pod.Signalled() }
