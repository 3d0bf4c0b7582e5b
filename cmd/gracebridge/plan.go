package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/drain/forecast"
	"gracebridge/internal/drain/plan"
	"gracebridge/internal/term"
)

func (a *app) planCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "plan",
		Short: "Show what a shutdown now would do, and how long it could take",
		Long: `Show the phases of a drain, their pods, and the time that each pod is sure of
even if all before it take all of theirs. It changes nothing, and needs root.`,
		Example: "  gracebridge plan --budget 90s",
		Args:    cobra.NoArgs,
	}
	format := outputFlag(command)
	var budget time.Duration
	budgetFlag(command, &budget)
	command.RunE = func(command *cobra.Command, _ []string) error {
		return a.withRuntime(command.Context(), func(ctx context.Context, c config.Config, client *cri.Client) error {
			next, err := forecast.Take(ctx, client, c, a.paths, cmp.Or(budget, c.ShutdownGracePeriod))
			if err != nil {
				return err
			}
			if next.Missing != nil {
				command.PrintErrln("Warning:", term.Clean(next.Missing.Error()))
			}
			return write(command, format, next.Plan, printPlan)
		})
	}
	return command
}

func printPlan(out term.Terminal, p plan.Plan) error {
	var rows []term.Row
	guessed := 0
	for _, phase := range p.Phases {
		for _, pod := range phase.Pods {
			row := term.Row{Cells: []string{phase.Name, phase.Deadline.String(), pod.Namespace, pod.Name, pod.Asked.String(), pod.Allowance.String()}}
			if pod.CutShort {
				row.Cells[len(row.Cells)-1] += " (cut short)"
				row.Colour = term.Yellow
			}
			if pod.Guessed {
				guessed++
			}
			rows = append(rows, row)
		}
	}
	if len(rows) == 0 {
		_, err := fmt.Fprintln(out, "No pods are running.")
		return err
	}
	if err := out.Print([]string{"PHASE", "ENDS BY", "NAMESPACE", "POD", "ASKED", "ALLOWANCE"}, rows); err != nil {
		return err
	}
	fmt.Fprintf(out, "\nThe pods take at most %s of the %s budget, and then their sandboxes and volumes.\n", p.Longest, p.Budget)
	if guessed > 0 {
		fmt.Fprintf(out, "The priorities and sidecars of %d of %d pods are not known, and count as 0 and none:\nthe daemon has not had them from the API server.\n", guessed, len(rows))
	}
	return nil
}
