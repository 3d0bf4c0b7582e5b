package journal

import (
	"cmp"
	"slices"
	"time"

	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

// Report derives the drain's report. Its pods are in the order of their phases.
func (s State) Report() *report.Report {
	r := &report.Report{
		FormatVersion: report.FormatVersion,
		ID:            s.ID,
		Trigger:       s.Trigger,
		Shutdown:      s.Serving.Shutdown,
		StartedAt:     s.StartedAt,
		Budget:        term.Seconds(s.Budget),
		Took:          term.Seconds(s.Took),
		Outcome:       s.Serving.Outcome,
		Takeovers:     s.Takeovers,
		Notes:         s.Notes,
		Pods:          []*report.Pod{},
	}
	r.Reason, r.Deadline = s.why()
	if s.Finished {
		r.Outcome = report.Completed
	}
	byPhase := func(a, b Pod) int { return cmp.Compare(a.PhaseIndex, b.PhaseIndex) }
	for _, pod := range slices.SortedStableFunc(slices.Values(s.Pods), byPhase) {
		reported := &report.Pod{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, SandboxID: pod.SandboxID, Phase: pod.Phase,
			Stopped: pod.Stopped, Error: pod.Error, HandedOver: pod.Concluded && pod.HasController, WaitingToFinish: pod.Awaited, Containers: []*report.Container{},
			LeftRunning: !pod.Stopped && s.Serving.OnlyHandOver && s.Serving.Route(pod) == plan.Stays,
		}
		if e := pod.Eviction; e != nil {
			reported.Eviction = &report.Eviction{Began: s.since(e.Began), Refusal: e.Refusal, Accepted: s.sinceIfSet(e.Accepted), Deleted: e.Deleted}
		}
		for _, a := range s.Attachments {
			if a.PodUID == pod.UID {
				reported.Attachments = append(reported.Attachments, report.Attachment{Volume: a.Volume, Free: s.sinceIfSet(a.Free)})
			}
		}
		for _, c := range pod.Containers {
			if c.Time != nil {
				reported.Containers = append(reported.Containers, c.report(s.Origin, s.Serving.Spares(pod)))
			}
		}
		r.Pods = append(r.Pods, reported)
	}
	for _, volume := range s.Volumes {
		r.Volumes = append(r.Volumes, &volume)
	}
	if r.Outcome != report.Running {
		r.Abandon()
	}
	return r
}

func (s State) why() (reason string, deadline time.Time) {
	return cmp.Or(s.Serving.Reason, s.Reason), cmp.Or(s.Serving.Deadline.At, s.Deadline).UTC().Truncate(time.Second)
}

func (s State) since(at Instant) term.Seconds { return term.Seconds(at.Sub(s.Origin)) }

func (s State) sinceIfSet(at Instant) *term.Seconds {
	if at == 0 {
		return nil
	}
	return new(s.since(at))
}

func (c Container) report(origin Instant, spared bool) *report.Container {
	r := &report.Container{
		Name: c.Name, ID: c.ID, Outcome: report.Running, ByKubelet: c.ByKubelet,
		Began: term.Seconds(c.Time.Began.Sub(origin)), Asked: term.Seconds(c.Asked), Allowance: term.Seconds(c.Time.Allowance),
	}
	switch {
	case c.End != nil:
		r.Took, r.Outcome, r.ExitCode, r.Reason = term.Seconds(c.End.At.Sub(c.Time.Began)), c.End.Outcome, c.End.ExitCode, c.End.Reason
		r.Overran = c.End.Overran
	case spared:
		r.Outcome = report.Spared
	}
	r.IgnoredStopSignal = c.Signal != nil && c.Signal.Ignored
	if c.PassedDown != 0 {
		r.PassedDown = new(term.Seconds(c.PassedDown.Sub(c.Time.Began)))
	}
	if c.CutOff() {
		r.Reason = "its work was interrupted, so its pod counts as failed although it exited 0"
	}
	if c.LastCall != 0 {
		r.LastCall = new(term.Seconds(c.LastCall.Sub(c.Time.Began)))
	}
	if c.Hook != nil {
		r.Hook = new(c.Hook.Hook)
		if r.Hook.Outcome == report.Running && r.Outcome != report.Running {
			r.Hook.Outcome = report.Interrupted
		}
	}
	return r
}
