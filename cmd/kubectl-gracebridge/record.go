package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/rollout"
	"gracebridge/internal/term"
)

func printConclusion(out term.Terminal, r rollout.Result) (err error) {
	begun := slices.ContainsFunc(r.Nodes, func(p rollout.Progress) bool { return !p.StartedAt.IsZero() })
	if r.Action == nodeapi.Reboot && begun {
		fmt.Fprintln(out)
		err = printRecord(out, r)
	}
	if r.WindowClosed {
		left := strings.Join(r.Names(func(s rollout.Step) bool { return !s.Last() }), ", ")
		fmt.Fprintln(out, term.Clean("The time to start nodes has passed. The same command continues with these: "+left))
	}
	if len(r.Nodes) == 0 {
		fmt.Fprintln(out, "No node was chosen, so there is nothing to do.")
	} else if len(r.Nodes) > 1 {
		fmt.Fprintf(out, "%d of %d nodes are done.\n", r.Done(), r.Total())
	}
	return err
}

// printRecord prints what a change ticket needs.
func printRecord(out term.Terminal, r rollout.Result) error {
	origin := fmt.Sprintf("The rollout was begun by %s at %s.", r.By, r.Began.Format(time.RFC3339))
	if r.Reason != "" {
		origin += " Reason: " + string(r.Reason)
	}
	fmt.Fprintf(out, "%s\n\n", term.Clean(origin))
	nodes := make([]term.Row, len(r.Nodes))
	for i, p := range r.Nodes {
		nodes[i].Cells = accountCells(p)
	}
	err := out.Print([]string{"NODE", "STARTED", "KERNEL", "MOVED", "STOPPED", "KILLED", "COMMANDS", "STEP"}, nodes)
	fmt.Fprintln(out)
	if len(r.Workloads) == 0 {
		return err
	}
	workloads := make([]term.Row, len(r.Workloads))
	for i, w := range r.Workloads {
		workloads[i].Cells = []string{string(w.Workload), strconv.Itoa(w.FewestReady), w.WithNone.String()}
	}
	defer fmt.Fprintln(out)
	return errors.Join(err, out.Print([]string{"WORKLOAD", "FEWEST READY", "WITH NONE"}, workloads))
}

func accountCells(p rollout.Progress) []string {
	kernel := cmp.Or(p.KernelBefore, none)
	if p.KernelAfter != "" {
		kernel += " to " + p.KernelAfter
	}
	var commands []string
	for _, c := range p.Commands {
		commands = append(commands, fmt.Sprintf("%s=%d", c.Hook, c.Status))
	}
	started, pods := none, []string{none, none, none}
	if !p.StartedAt.IsZero() {
		started = p.StartedAt.Format(time.RFC3339)
		pods = []string{strconv.Itoa(len(p.Pods.Moved)), strconv.Itoa(len(p.Pods.Stopped)), strconv.Itoa(len(p.Pods.Killed))}
	}
	step := describeStep(p)
	if p.Step == rollout.Waiting && p.Detail == "" {
		step = "waiting for its turn"
	}
	return slices.Concat([]string{p.Node, started, kernel}, pods, []string{cmp.Or(strings.Join(commands, ","), none), step})
}
