package report

import (
	"fmt"
	"strings"
)

// Progress turns successive states of a report into lines, each given once.
type Progress map[string]bool

// Next returns what has happened since the last call.
func (p Progress) Next(r *Report) (lines []string) {
	say := func(id, format string, args ...any) {
		if key := r.ID + id + format; !p[key] {
			p[key] = true
			lines = append(lines, strings.TrimSuffix(fmt.Sprintf(format, args...), ": "))
		}
	}
	for _, note := range r.Notes {
		say(note, "%s", note)
	}
	for _, pod := range r.Pods {
		if e := pod.Eviction; e != nil && e.Accepted != nil {
			say(pod.SandboxID+"accepted", "[%s] %s: %s", pod.Phase, pod, e)
		} else if e != nil && e.Refusal != "" {
			say(pod.SandboxID, "[%s] %s: waiting, as its eviction was refused: %s", pod.Phase, pod, e.Refusal)
		}
		if pod.WaitingToFinish {
			say(pod.SandboxID, "[%s] %s: waiting for it to finish", pod.Phase, pod)
		}
		for _, c := range pod.Containers {
			say(c.ID, "[%s] %s %s: stopping, with %s allowed", pod.Phase, pod, c.Name, c.Allowance)
			if c.Hook != nil && c.Hook.Outcome != Running {
				say(c.ID, "[%s] %s %s: preStop %s after %s: %s", pod.Phase, pod, c.Name, c.Hook.Outcome, c.Hook.Took, c.Hook.Error)
			}
			for _, remark := range c.SignalRemarks() {
				say(c.ID+remark, "[%s] %s %s: %s", pod.Phase, pod, c.Name, remark)
			}
			if c.Outcome != Running {
				say(c.ID+string(c.Outcome), "[%s] %s %s: %s after %s: %s", pod.Phase, pod, c.Name, c.Outcome, c.Took, c.Reason)
			}
		}
		for _, a := range pod.Attachments {
			if a.Free != nil {
				say(pod.SandboxID+a.Volume, "[%s] %s: %s", pod.Phase, pod, a)
			}
		}
		if pod.HandedOver {
			say(pod.SandboxID, "[%s] %s: handed over to its controller", pod.Phase, pod)
		}
		if pod.Stopped {
			say(pod.SandboxID, "[%s] %s: stopped", pod.Phase, pod)
		} else if pod.Error != "" {
			say(pod.SandboxID, "[%s] %s: not stopped: %s", pod.Phase, pod, pod.Error)
		}
	}
	for _, v := range r.Volumes {
		if v.Outcome != Running {
			say(v.Path, "%s %s: %s: %s", v.Action(), v.Path, v.Outcome, v.Remark())
		}
	}
	return lines
}

// Summary returns the state of the drain in one line, which accounts for every container.
func (r *Report) Summary() string {
	text := fmt.Sprintf("%s after %s of %s: %d of %d pods stopped; containers: %d finished, %d killed",
		r.Outcome, r.Took, r.Budget, r.Stopped(), len(r.Pods), r.Count(Finished), r.SentSIGKILL())
	add := func(format string, count int) {
		if count > 0 {
			text += fmt.Sprintf(format, count)
		}
	}
	add(" (%d not seen to exit)", r.Count(Survived))
	add(", %d with an unknown exit status", r.Count(Unknown))
	add(", %d interrupted", r.Count(Interrupted))
	add(", %d spared", r.Count(Spared))
	add(", %d still stopping", r.Count(Running))
	add("; %d finished late", r.Overran())
	return text
}
