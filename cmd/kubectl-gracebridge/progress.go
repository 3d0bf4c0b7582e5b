package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"gracebridge/internal/plugin/rollout"
	"gracebridge/internal/term"
)

// mostLive keeps the lines that are redrawn within a small terminal.
const mostLive = 15

// board shows the nodes' progress. On a terminal each node that is under way has one
// line, which is redrawn. In a pipe each change is a line of its own.
type board struct {
	out  term.Terminal
	live []rollout.Progress
	// drawn is how many lines the next change must draw over.
	drawn int
}

func (b *board) show(p rollout.Progress) {
	i := slices.IndexFunc(b.live, func(other rollout.Progress) bool { return other.Node == p.Node })
	switch {
	case i >= 0 && b.live[i].Step == p.Step && b.live[i].Detail == p.Detail:
		return
	case i < 0:
		i, b.live = len(b.live), append(b.live, p)
	}
	b.live[i] = p
	if p.Step.Last() {
		b.live = slices.Delete(b.live, i, i+1)
	}
	stamped := time.Now().Format(time.TimeOnly) + "  " + describeProgress(p)
	if !b.out.Redraws() {
		fmt.Fprintln(b.out, stamped)
		return
	}
	b.out.Erase(b.drawn)
	if p.Step.Last() {
		fmt.Fprintln(b.out, stamped)
	}
	lines := make([]string, min(len(b.live), mostLive))
	for i := range lines {
		lines[i] = describeProgress(b.live[i])
	}
	if more := len(b.live) - mostLive; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	for _, line := range lines {
		// A line that wraps would leave a part of itself behind.
		fmt.Fprintf(b.out, "%.*s\n", b.out.Width-1, line)
	}
	b.drawn = len(lines)
}

var stepNames = map[rollout.Step]string{
	rollout.Asking: "asking its pods to leave", rollout.Stopping: "stopping its pods", rollout.GoingDown: "going down",
	rollout.Returning: "coming back", rollout.PoweringOff: "powering off", rollout.Waiting: "next", rollout.Gone: "no longer exists",
}

func describeProgress(p rollout.Progress) string {
	text := string(p.Step)
	if name, renamed := stepNames[p.Step]; renamed {
		text = name
	}
	switch {
	case p.Step == rollout.Failed:
		text += ": " + strings.ReplaceAll(p.Detail, "\n", "; ")
	case p.Detail != "":
		text += ", waiting for " + p.Detail
	case p.Took > 0:
		text += " after " + p.Took.String()
	}
	if p.Killed > 0 {
		text += fmt.Sprintf(", with %d killed", p.Killed)
	}
	return term.Clean(p.Node + ": " + text)
}

// printOrder shows what a rollout would do, and what stands in its way.
func printOrder(out term.Terminal, r rollout.Result) error {
	if !r.Continues.IsZero() {
		fmt.Fprintf(out, "This continues the rollout that began at %s. Add --restart to reboot every node again.\n", r.Continues.Format(time.RFC3339))
	}
	for i, p := range r.Nodes {
		remark := ""
		if p.Step.Last() {
			remark = " (done)"
		} else if p.Step != rollout.Waiting {
			remark = " (under way)"
		}
		fmt.Fprintf(out, "%d. %s%s\n", i+1, term.Clean(p.Node), remark)
		for _, f := range p.Findings {
			colour := map[rollout.Severity]term.Colour{rollout.Blocks: term.Red, rollout.Outage: term.Yellow}[f.Severity]
			fmt.Fprintf(out, "   %s %s\n", out.Paint(colour, string(f.Severity)+":"), term.Clean(f.Text))
		}
	}
	return nil
}
