package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/drain"
	"gracebridge/internal/kube"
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
			planner, err := drain.NewPlanner(c)
			if err != nil {
				return err
			}
			pods, err := cri.ListPods(ctx, client)
			if err != nil {
				return err
			}
			facts, err := kube.LoadFacts(c, a.paths)
			if err != nil {
				command.PrintErrln("Warning:", term.Clean(err.Error()))
			}
			return write(command, format, planner.Plan(drain.Live(pods, facts), cmp.Or(budget, c.ShutdownGracePeriod)), printPlan)
		})
	}
	return command
}

func printPlan(out term.Terminal, plan drain.Plan) error {
	var rows []term.Row
	guessed := 0
	for _, phase := range plan.Phases {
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
	fmt.Fprintf(out, "\nThe pods take at most %s of the %s budget, and then their sandboxes and volumes.\n", plan.Longest, plan.Budget)
	if guessed > 0 {
		fmt.Fprintf(out, "The priorities and sidecars of %d of %d pods are not known, and count as 0 and none:\nthe daemon has not had them from the API server.\n", guessed, len(rows))
	}
	return nil
}
