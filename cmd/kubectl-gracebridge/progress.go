package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"gracebridge/internal/plugin/rollout"
	"gracebridge/internal/term"
	"gracebridge/internal/wait"
)

// mostLive keeps the lines that are redrawn within a small terminal.
const mostLive = 15

// board shows the nodes' progress. On a terminal the nodes that are under way are
// redrawn, below a count and a clock. In a pipe each change is a line of its own.
type board struct {
	out   term.Terminal
	began time.Time
	stop  context.CancelFunc

	mu          sync.Mutex
	live        []rollout.Progress
	done, total int
	// drawn is how many lines the next change must draw over.
	drawn int
}

func newBoard(out term.Terminal, order rollout.Result) *board {
	ctx, stop := context.WithCancel(context.Background())
	b := &board{out: out, began: time.Now(), stop: stop, done: order.Done(), total: max(order.Total(), 1)}
	go func() {
		for out.Redraws() && wait.For(ctx, time.Second) {
			b.mu.Lock()
			if ctx.Err() == nil {
				b.redraw()
			}
			b.mu.Unlock()
		}
	}()
	return b
}

// close leaves the nodes that are still under way on the screen.
func (b *board) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stop()
}

// Output implements rollout.Display. The bar keeps a command's line from passing for one of ours.
func (b *board) Output(node, line string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.redraw(term.Clean(node + " | " + line))
}

// Show implements rollout.Display.
func (b *board) Show(p rollout.Progress) {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.IndexFunc(b.live, func(other rollout.Progress) bool { return other.Node == p.Node })
	switch {
	case i >= 0 && b.live[i].Step == p.Step && b.live[i].Detail == p.Detail:
		return
	case i < 0:
		i, b.live = len(b.live), append(b.live, p)
	}
	b.live[i] = p
	var kept []string
	for _, f := range p.Findings {
		kept = append(kept, term.Clean(fmt.Sprintf("%s: %s: %s", p.Node, f.Severity, f.Text)))
	}
	if p.Step.Last() || !b.out.Redraws() {
		kept = append(kept, describeProgress(p))
	}
	if p.Step.Last() {
		b.live = slices.Delete(b.live, i, i+1)
	}
	if p.Step.Done() {
		b.done++
	} else if p.Step == rollout.Skipped {
		b.total--
	}
	b.redraw(kept...)
}

// redraw first prints the lines that are to stay.
func (b *board) redraw(kept ...string) {
	if b.drawn > 0 {
		b.out.Erase(b.drawn)
	}
	for _, line := range kept {
		fmt.Fprintln(b.out, time.Now().Format(time.TimeOnly)+"  "+line)
	}
	if b.drawn = 0; b.out.Redraws() && len(b.live) > 0 {
		lines := b.liveLines(time.Since(b.began))
		fmt.Fprintln(b.out, strings.Join(lines, "\n"))
		b.drawn = len(lines)
	}
}

// liveLines breaks a long line itself. One that the terminal broke would leave a part of itself behind.
func (b *board) liveLines(elapsed time.Duration) (lines []string) {
	add := func(text string) {
		for part := range slices.Chunk([]rune(text), b.out.Width-1) {
			lines = append(lines, string(part))
		}
	}
	add(fmt.Sprintf("%d of %s done after %s", b.done, countNodes(b.total), term.Seconds(elapsed.Truncate(time.Second))))
	for i, p := range b.live {
		if len(lines) >= mostLive {
			add(fmt.Sprintf("and %d more", len(b.live)-i))
			break
		}
		add(describeProgress(p))
	}
	return lines
}

var stepNames = map[rollout.Step]string{
	rollout.Moving: "moving its workloads", rollout.Holding: "keeping its storage up", rollout.Verifying: "up again",
	rollout.Upgrading: "drained", rollout.Checking: "ready and still cordoned",
	rollout.InService: "in service, and has not rebooted",
	rollout.Asking:    "asking its pods to leave", rollout.Stopping: "stopping its pods", rollout.GoingDown: "going down",
	rollout.Returning: "coming back", rollout.PoweringOff: "powering off", rollout.Waiting: "next", rollout.Gone: "no longer exists",
}

func describeProgress(p rollout.Progress) string { return term.Clean(p.Node + ": " + describeStep(p)) }

func describeStep(p rollout.Progress) string {
	text := cmp.Or(stepNames[p.Step], string(p.Step))
	switch {
	case p.Detail != "" && p.Step.Last():
		text += ": " + p.Detail
	case p.Detail != "":
		text += ", waiting for " + p.Detail
	case p.Took > 0 && p.Step != rollout.InService:
		text += " after " + p.Took.String()
	}
	if p.Killed > 0 {
		text += fmt.Sprintf(", with %d killed", p.Killed)
	}
	if p.AlwaysKilled > 0 {
		text += fmt.Sprintf(" (%d as at any stop)", p.AlwaysKilled)
	}
	return text
}

// printOrder shows what a rollout would do, and what stands in its way.
func printOrder(out term.Terminal, r rollout.Result, withMoves bool) {
	if !r.Continues.IsZero() {
		fmt.Fprintf(out, "This continues the rollout that began at %s. Add --restart to reboot every node again.\n",
			r.Continues.Format(time.RFC3339))
	}
	for i, p := range r.Nodes {
		remark := ""
		switch {
		case p.Step == rollout.Skipped:
			fmt.Fprintln(out, describeProgress(p))
			continue
		case p.Step.Last():
			remark = " (done)"
		case p.Step != rollout.Waiting:
			remark = " (under way)"
		}
		fmt.Fprintf(out, "%d. %s%s\n", i+1, term.Clean(p.Node), remark)
		for _, f := range p.Findings {
			colour := map[rollout.Severity]term.Colour{rollout.Blocks: term.Red, rollout.Outage: term.Yellow}[f.Severity]
			fmt.Fprintf(out, "   %s %s\n", out.Paint(colour, string(f.Severity)+":"), term.Clean(f.Text))
		}
		if withMoves {
			printMoves(out, p.Moves)
		}
	}
	if r.Estimate > 0 {
		minutes := max(time.Duration(r.Estimate).Round(time.Minute), time.Minute)
		fmt.Fprintf(out, "This takes about %s, to go by the nodes' last drains.\n", term.Seconds(minutes))
	}
}

func printDryRun(out term.Terminal, r rollout.Result) error {
	printOrder(out, r, true)
	return nil
}

// printMoves gives the workloads that move alike one line.
func printMoves(out term.Terminal, moves []rollout.Move) {
	alike := map[string][]string{}
	for _, move := range moves {
		alike[move.How] = append(alike[move.How], string(move.Workload))
	}
	for _, how := range slices.Sorted(maps.Keys(alike)) {
		fmt.Fprintln(out, term.Clean(fmt.Sprintf("   %s: %s", how, strings.Join(alike[how], ", "))))
	}
}
