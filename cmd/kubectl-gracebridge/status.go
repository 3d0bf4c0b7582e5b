package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"gracebridge/internal/plugin/rollout"
	"gracebridge/internal/term"
)

func (p *plugin) statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "status [NODE... | -l SELECTOR]",
		Short: "Show the latest rollout, while it runs or afterwards",
		Long: `Show who began the latest rollout of reboots, when and why, each node's step and what its
turn has done, and how each workload has fared. -o json also names the pods. The record
is on the Nodes, and each keeps its part until its next rollout.`,
		Example:           "  kubectl gracebridge status -o json >CHG-1042.json",
		ValidArgsFunction: p.completeNodes,
	}
	choice := chooseNodes(command, "show the latest rollout of the nodes that have these labels", true)
	command.RunE = func(command *cobra.Command, _ []string) error {
		c, err := p.connect()
		if err != nil {
			return err
		}
		result, err := rollout.Status(command.Context(), c, choice.Has)
		if err != nil {
			return err
		}
		return write(command, p.format, result, printStatus)
	}
	return command
}

var stateSentences = map[rollout.State]string{
	rollout.Running:      "It is running",
	rollout.Unfinished:   "It is unfinished, and no command is running it",
	rollout.Completed:    "It has completed",
	rollout.WasCancelled: "It was cancelled",
}

func printStatus(out term.Terminal, r rollout.Result) error {
	err := printRecord(out, r)
	fmt.Fprintf(out, "%s: %d of %d nodes are done.\n", stateSentences[r.State], r.Done(), r.Total())
	if r.Error != "" {
		fmt.Fprintln(out, "It stopped for this reason:", term.Clean(r.Error))
	}
	return err
}

func (p *plugin) cancelCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "cancel",
		Short: "End the rollout that is running, and any that is unfinished",
		Long: `Stop the command that is taking nodes down, wherever it runs, and wait for its end. A node
that is still moving its workloads is put back in service, and any other finishes its
turn. Then take every rollout's marks off, so that the next reboot begins anew. A node
on which one of your commands has failed stays out of service until 'resume'.`,
		Example: "  kubectl gracebridge cancel",
		Args:    cobra.NoArgs,
	}
	var timeout time.Duration
	timeoutFlag(command, &timeout, "how long the nodes that are under way may take to finish")
	yes := command.Flags().BoolP("yes", "y", false, "do not ask first")
	command.RunE = func(command *cobra.Command, _ []string) error {
		c, err := p.connect()
		if err == nil && !*yes {
			err = confirm(command, "Cancel every rollout that is running or unfinished?")
		}
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(command.Context(), timeout)
		defer cancel()
		out, said := p.commentary(command), ""
		nodes, err := rollout.Cancel(ctx, c, func(what string) {
			if what != said {
				fmt.Fprintln(out, term.Clean("Waiting for "+what+"."))
			}
			said = what
		})
		if err != nil {
			return err
		}
		return write(command, p.format, rollout.Result{Action: "cancel", Completed: true, Nodes: nodes}, printCancelled)
	}
	return command
}

func printCancelled(out term.Terminal, r rollout.Result) error {
	for _, p := range r.Nodes {
		fmt.Fprintln(out, describeProgress(p))
	}
	_, err := fmt.Fprintln(out, "No rollout is running or unfinished now.")
	return err
}
