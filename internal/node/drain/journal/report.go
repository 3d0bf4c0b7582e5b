package journal

import (
	"cmp"
	"time"

	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

// Report derives the drain's report.
func (s State) Report() *report.Report {
	r := &report.Report{
		FormatVersion: report.FormatVersion,
		ID:            s.ID,
		Trigger:       s.Trigger,
		Shutdown:      s.Progress.Shutdown,
		StartedAt:     s.StartedAt,
		Budget:        term.Seconds(s.Budget),
		Took:          term.Seconds(s.Took),
		Outcome:       s.Progress.Outcome,
		Takeovers:     s.Takeovers,
		Notes:         s.Notes,
		Pods:          []*report.Pod{},
	}
	r.Reason, r.Deadline = s.why()
	if s.Finished {
		r.Outcome = report.Completed
	}
	for _, pod := range s.Pods {
		r.Pods = append(r.Pods, s.reportOn(pod))
	}
	for _, volume := range s.Volumes {
		r.Volumes = append(r.Volumes, &volume)
	}
	if r.Outcome != report.Running {
		r.Abandon()
	}
	return r
}

func (s State) reportOn(pod Pod) *report.Pod {
	r := &report.Pod{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Phase: pod.Phase,
		Stopped: pod.Stopped(), Error: pod.Error, HandedOver: pod.HandedOver,
		WaitingToFinish: pod.WaitingToFinish, LeftRunning: pod.LeftRunning, Containers: []*report.Container{},
	}
	for _, id := range pod.Sandboxes {
		r.SandboxID = id
	}
	if e := pod.Eviction; e.Began != 0 {
		r.Eviction = &report.Eviction{
			Began: term.Seconds(e.Began.Sub(s.Origin)), Refusal: e.Refusal, Accepted: sinceIfSet(s.Origin, e.Accepted),
			Deleted: e.Overridden && e.Accepted != 0,
		}
	}
	for _, a := range s.Attachments {
		if a.PodUID == pod.UID {
			r.Attachments = append(r.Attachments, report.Attachment{Volume: a.Volume, Free: sinceIfSet(s.Origin, a.Free)})
		}
	}
	for _, c := range pod.Containers {
		if c.Time != nil {
			r.Containers = append(r.Containers, c.report(s.Origin, s.spares(pod)))
		}
	}
	return r
}

// spares reports whether an abort leaves the pod running.
func (s State) spares(pod Pod) bool { return s.Progress.Scope() == kind.DoomedPods && !pod.Doomed() }

func (s State) why() (reason string, deadline time.Time) {
	return cmp.Or(s.Progress.Reason, s.Reason), cmp.Or(s.Progress.Deadline.At, s.Deadline).UTC().Truncate(time.Second)
}

func sinceIfSet(origin, at clock.Instant) *term.Seconds {
	if at == 0 {
		return nil
	}
	return new(term.Seconds(at.Sub(origin)))
}

func (c Container) report(origin clock.Instant, spared bool) *report.Container {
	r := &report.Container{
		Name: c.Name, ID: c.ID, Outcome: report.Running, ByKubelet: c.ByKubelet,
		Began: term.Seconds(c.Time.Began.Sub(origin)), Asked: term.Seconds(c.Asked), Allowance: term.Seconds(c.Time.Allowance),
	}
	switch {
	case c.End != nil:
		r.Took, r.Overran = term.Seconds(c.End.At.Sub(c.Time.Began)), c.End.Overran
		r.Outcome, r.ExitCode, r.Reason = c.End.Outcome, c.End.ExitCode, c.End.Reason
	case spared:
		r.Outcome = report.Spared
	}
	r.IgnoredStopSignal = c.Signal != nil && c.Signal.Ignored
	r.PassedDown, r.LastCall = sinceIfSet(c.Time.Began, c.PassedDown), sinceIfSet(c.Time.Began, c.LastCall)
	if c.CutOff() && c.ExitedZero() {
		r.Reason = "its work was interrupted, so its pod counts as failed although it exited 0"
	}
	if c.Hook != nil {
		r.Hook = new(c.Hook.Hook)
		if r.Hook.Outcome == report.Running && r.Outcome != report.Running {
			r.Hook.Outcome = report.Interrupted
		}
	}
	return r
}
