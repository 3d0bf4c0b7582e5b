package journal

import (
	"slices"
	"syscall"
	"time"

	"gracebridge/internal/report"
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

// Container returns a container that is in the journal.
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

// Begin gives a container its time, from now. One that has had its signal keeps its time, as far as
// that fits before the phase's deadline. Begin reports false if the container has left the journal.
func (j *Journal) Begin(id string, allowance time.Duration, deadline Instant) (found bool) {
	j.work(func(*State) {
		c := j.container(id)
		found = c != nil
		switch {
		case !found:
		case c.ByKubelet:
			// Kubelet may not have sent the signal. If it has, the runtime sends no second one.
			c.ByKubelet, c.Signal = false, nil
		case c.Signal == nil:
			c.Time = &Time{Began: j.Now(), Allowance: allowance}
		case c.Signal.KillAt > deadline:
			signal := *c.Signal
			signal.LastCallAt = min(signal.LastCallAt, max(deadline-(signal.KillAt-signal.LastCallAt), j.Now()))
			signal.GraceEnd, signal.KillAt = min(signal.GraceEnd, deadline), deadline
			c.Signal = &signal
			c.Time = &Time{Began: c.Time.Began, Allowance: min(c.Time.Allowance, deadline.Sub(c.Time.Began))}
		}
	})
	return found
}

// BeginHook returns when any process first began the hook. It reports false if an abort has spared the pod.
func (j *Journal) BeginHook(id string) (first time.Time, allowed bool) {
	allowed = j.unlessSpared(id, func(c *Container) {
		if c.Hook == nil {
			c.Hook = &Hook{Began: j.Now(), Hook: report.Hook{Outcome: report.Running}}
		}
		first = j.Time(c.Hook.Began)
	})
	return first, allowed
}

func (j *Journal) unlessSpared(id string, step func(*Container)) (allowed bool) {
	j.work(func(s *State) {
		allowed = !s.Serving.Spares(s.Pods[j.pods[id]])
		if allowed {
			step(j.container(id))
		}
	})
	return allowed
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
func (j *Journal) BeginSignal(id string, signal Signal) bool {
	defer j.flush()
	return j.unlessSpared(id, func(c *Container) { c.Signal = &signal })
}

// BeginPassDown must be called before a container's stop signal is passed down.
func (j *Journal) BeginPassDown(id string) {
	j.work(func(*State) { j.container(id).PassedDown = j.Now() })
	j.flush()
}

// BeginLastCall must be called before a container's other processes are signalled.
func (j *Journal) BeginLastCall(id string) {
	j.work(func(*State) { j.container(id).LastCall = j.Now() })
	j.flush()
}

// BeginKill must be called before a container is sent SIGKILL.
func (j *Journal) BeginKill(id string) { j.work(func(*State) { j.container(id).Killed = true }) }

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
func (s Serving) Spares(pod Pod) bool { return s.Aborting && !pod.Signalled() && !pod.Deleted() }
