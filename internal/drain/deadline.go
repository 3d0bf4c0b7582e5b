package drain

import (
	"context"
	"slices"
	"time"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/drain/pod"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

const (
	// writeBackDelay is how long the kernel leaves data in memory before it writes it out by itself.
	writeBackDelay = 30 * time.Second
	// flushPatience is how long one flush may hang on a dead server before the next begins.
	flushPatience = 5 * time.Second
)

// guardDeadline starts two safeguards for a power cut. They work beside the
// sequence, so that a step that hangs cannot hold them up.
func (s sequence) guardDeadline(ctx context.Context) {
	serving := s.journal.Serving()
	if !serving.Deadline.Set() {
		return
	}
	s.work.background(func() {
		for wait.For(ctx, max(time.Until(serving.Deadline.At)-writeBackDelay, time.Second)) && time.Now().Before(serving.Deadline.At) {
			s.volumes.flushAll(ctx, flushPatience)
		}
	})
	// This is a copy, which the last phase does not change.
	stopper := s.phases[len(s.phases)-1].stopper
	// Half of the margin is left for unmounting and signing off.
	budgetEnd := s.journal.Time(serving.BudgetEnd())
	stopper.Deadline, stopper.Overtime = budgetEnd.Add(min(serving.Deadline.At.Sub(budgetEnd)/2, pod.KillTimeout)), briefOvertime
	s.work.background(func() {
		if wait.For(ctx, time.Until(budgetEnd)) {
			s.signalTheRest(ctx, stopper)
		}
	})
}

// signalTheRest signals each container that its phase has not reached in time, with no hook and in no order.
func (s sequence) signalTheRest(ctx context.Context, stopper pod.Stopper) {
	state := s.journal.State()
	for _, next := range state.Pods {
		for _, c := range next.Containers {
			if c.Time == nil && !state.Serving.Spares(next) && stopper.Begin(c) {
				s.journal.Note("The budget ran out before every pod had had its turn, so the others were signalled at once")
				s.work.background(func() { stopper.StopContainer(ctx, pod.Target{ID: c.ID, SandboxID: next.SandboxID}) })
			}
		}
	}
}

// mayServe reports whether a phase has DaemonSet pods that need not stop yet. The power is cut at the deadline
// however soon the drain ends, so until then they may as well carry traffic and ship logs.
func (s sequence) mayServe(p *phase) bool {
	if serving := s.journal.Serving(); !serving.Deadline.Set() || serving.Aborting || s.hurried() {
		return false
	}
	state, due := s.journal.State(), p.due()
	begun := func(next journal.Pod) bool { return next.Deleted() || next.Signalled() }
	if slices.ContainsFunc(due, begun) || !slices.ContainsFunc(due, func(next journal.Pod) bool { return next.DaemonSet }) {
		return false
	}
	left := state.Serving.BudgetEnd().Sub(s.journal.Now()) - kubeletStop
	for _, asked := range state.Demand() {
		if left -= p.planner.Need(min(asked, left)) + 2*briefOvertime; left <= 0 {
			return false
		}
	}
	return left > 0
}

func (s sequence) letDaemonSetsServe(ctx context.Context, p *phase) {
	for s.mayServe(p) {
		s.journal.Note("The DaemonSet pods of the phase " + p.name + " keep running until they have to stop")
		if s.cluster.news.tellProgress(ctx); !wait.For(ctx, pollInterval) {
			return
		}
	}
}

// putOffUnmounting leaves the volumes of the pods that stay mounted for as long as the next phase may
// serve. If the notice is withdrawn by then, kubelet can start those pods again without a reboot.
func (s sequence) putOffUnmounting(ctx context.Context, ended *phase) {
	if !s.journal.Serving().Deadline.Set() {
		return
	}
	later := s.phases[len(s.phases)-len(ended.later):]
	next := slices.IndexFunc(later, func(p *phase) bool { return len(p.due()) > 0 })
	if next < 0 || !s.mayServe(later[next]) {
		return
	}
	users := ended.volumeUsers()
	for _, stopped := range s.journal.State().Pods {
		users[stopped.UID] = users[stopped.UID] || s.cluster.route(stopped) == plan.Stays
	}
	s.volumes.release(ctx, users, ended.stopper.Deadline, ended.stopper.Overtime)
	s.volumes.flushAll(ctx, flushPatience)
	s.cluster.finishPods(ctx)
	s.letDaemonSetsServe(ctx, later[next])
}
