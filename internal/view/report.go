package view

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

// Reports prints one line for each.
func Reports(out term.Terminal, reports []*report.Report) error {
	var rows []term.Row
	for _, r := range reports {
		rows = append(rows, term.Row{Colour: outcomeColour(r.Outcome), Cells: []string{
			r.ID, string(r.Trigger), r.Took.String(), strconv.Itoa(len(r.Pods)), strconv.Itoa(r.SentSIGKILL()), string(r.Outcome),
		}})
	}
	return out.Print([]string{"ID", "TRIGGER", "TOOK", "PODS", "KILLED", "OUTCOME"}, rows)
}

// Report prints a drain's timeline. The summary is given apart, because the report may lack some pods.
func Report(out term.Terminal, r *report.Report, summary string) error {
	fmt.Fprintln(out, term.Clean(strings.TrimSpace(fmt.Sprintf("%s  %s %s", r.StartedAt.Format(time.RFC3339), r.Trigger, r.Shutdown))))
	if r.Reason != "" {
		fmt.Fprintln(out, "Reason:", term.Clean(r.Reason))
	}
	if !r.Deadline.IsZero() {
		fmt.Fprintln(out, "Deadline:", r.Deadline.Format(time.RFC3339))
	}
	fmt.Fprint(out, term.Clean(summary), "\n\n")

	var rows []term.Row
	remarks := r.Notes
	for _, pod := range r.Pods {
		if pod.Error != "" {
			remarks = append(remarks, fmt.Sprintf("%s: its sandbox did not stop: %s", pod, pod.Error))
		}
		if e := pod.Eviction; e != nil {
			success := "evicted"
			if e.Deleted {
				success = "deleted"
			}
			rows = append(rows, waitRow(r, pod, "(eviction)", e.Began, e.Accepted, success, "not accepted"))
			if e.Refusal != "" {
				remarks = append(remarks, fmt.Sprintf("%s: %s", pod, e))
			}
		}
		if pod.LeftRunning {
			rows = append(rows, term.Row{Cells: []string{pod.Phase, pod.String(), "", "", "", "", "left running"}})
		} else if len(pod.Containers) == 0 && !pod.Stopped {
			rows = append(rows, term.Row{Colour: term.Yellow, Cells: []string{pod.Phase, pod.String(), "", "", "", "", "not reached"}})
		}
		var ended term.Seconds
		for _, c := range pod.Containers {
			ended = max(ended, c.Began+c.Took)
			result := string(c.Outcome)
			if c.ExitCode != nil {
				result += fmt.Sprintf(" (%d)", *c.ExitCode)
			}
			colour := outcomeColour(c.Outcome)
			if c.Overran {
				result, colour = result+", late", term.Yellow
			}
			rows = append(rows, term.Row{Colour: colour, Cells: []string{
				pod.Phase, pod.String(), c.Name, c.Allowance.String(), c.Took.String(), containerTimeline(c, r.Took), result,
			}})
			if c.Hook != nil && c.Hook.Outcome != report.Succeeded {
				remarks = append(remarks, fmt.Sprintf("%s %s: preStop %s %s", pod, c.Name, c.Hook.Outcome, c.Hook.Error))
			}
			for _, remark := range c.SignalRemarks() {
				remarks = append(remarks, fmt.Sprintf("%s %s: %s", pod, c.Name, remark))
			}
			if c.Reason != "" {
				remarks = append(remarks, fmt.Sprintf("%s %s: %s", pod, c.Name, c.Reason))
			}
		}
		for _, a := range pod.Attachments {
			rows = append(rows, waitRow(r, pod, "(volume "+a.Volume+")", ended, a.Free, "free", "not released"))
		}
	}
	for _, v := range r.Volumes {
		remarks = append(remarks, fmt.Sprintf("%s %s (%s): %s %s", v.Action(), v.Path, v.Type, v.Outcome, v.Remark()))
	}
	err := out.Print([]string{"PHASE", "POD", "CONTAINER", "ALLOWED", "TOOK", "TIMELINE", "RESULT"}, rows)
	if len(remarks) > 0 {
		fmt.Fprintln(out)
	}
	for _, remark := range remarks {
		fmt.Fprintln(out, term.Clean(strings.TrimSpace(remark)))
	}
	return err
}

// waitRow shows a wait for the cluster. Its end is nil if what was waited for never came.
func waitRow(r *report.Report, pod *report.Pod, what string, began term.Seconds, end *term.Seconds, success, failure string) term.Row {
	if end == nil {
		return term.Row{Colour: term.Yellow, Cells: []string{
			pod.Phase, pod.String(), what, "", "", timeline(began, began, r.Took, r.Took, "▒"), failure,
		}}
	}
	return term.Row{Colour: term.Green, Cells: []string{
		pod.Phase, pod.String(), what, "", max(*end-began, 0).String(),
		timeline(began, began, *end, r.Took, "▒"), success + " at " + end.String(),
	}}
}

func containerTimeline(c *report.Container, total term.Seconds) string {
	signal := c.Began
	if c.Hook != nil {
		signal += c.Hook.Took
	}
	return timeline(c.Began, signal, c.Began+c.Took, total, "█")
}

// timeline draws a hook from began to hookEnd, and the mark from there to ended.
func timeline(began, hookEnd, ended, total term.Seconds, mark string) string {
	const width = 16
	column := func(at term.Seconds) int {
		return int(min(max(math.Round(float64(at)/float64(max(total, 1))*width), 0), width))
	}
	start := min(column(began), width-1)
	end := max(column(ended), start+1)
	signal := min(max(column(hookEnd), start), end)
	return strings.Repeat("·", start) + strings.Repeat("░", signal-start) +
		strings.Repeat(mark, end-signal) + strings.Repeat("·", width-end)
}

func outcomeColour(outcome report.Outcome) term.Colour {
	switch outcome {
	case report.Completed, report.Finished:
		return term.Green
	case report.Killed, report.Survived:
		return term.Red
	default:
		return term.Yellow
	}
}
