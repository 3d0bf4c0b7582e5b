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
	"gracebridge/internal/drain/report"
	"gracebridge/internal/term"
)

func (a *app) planCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "plan",
		Short: "Show what a shutdown now would do, and how long it could take",
		Long: `Show the phases of a drain, their pods, and the time that each pod gets even if
all before it take all of theirs. ALLOWANCE is with the pods that the node has now.
WORST CASE holds whatever other pods come. The last column says whether the pod
moves to another node, and why not. It changes nothing, and needs root.`,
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
	var remarks []string
	guessed, leaves, limits := 0, false, map[plan.Limit]bool{}
	for _, phase := range p.Phases {
		for _, pod := range phase.Pods {
			row := term.Row{Cells: []string{phase.Name, phase.Deadline.String(), pod.Namespace, pod.Name, pod.Asked.String(), pod.WorstCase.String(), pod.Allowance.String()}}
			if limits[pod.LimitedBy] = true; pod.CutShort {
				row.Cells[len(row.Cells)-1] += " (cut short)"
				row.Colour = term.Yellow
			}
			row.Cells = append(row.Cells, describeRoute(pod))
			leaves = leaves || pod.Route != plan.Stays
			if pod.Guessed {
				guessed++
			}
			for _, container := range pod.IgnoresStopSignal {
				remarks = append(remarks, term.Clean(fmt.Sprintf("%s/%s %s: %s.", pod.Namespace, pod.Name, container, report.IgnoresStopSignal)))
			}
			rows = append(rows, row)
		}
	}
	if len(rows) == 0 {
		_, err := fmt.Fprintln(out, "No pods are running.")
		return err
	}
	if err := out.Print([]string{"PHASE", "ENDS BY", "NAMESPACE", "POD", "ASKED", "WORST CASE", "ALLOWANCE", "AT A POWER-OFF"}, rows); err != nil {
		return err
	}
	if leaves {
		remarks = append(remarks, "The pods that do not stay are ended first, so a drain can take longer, within the budget.")
	}
	if limits[plan.ByKubelet] {
		remarks = append(remarks, "Kubelet's own graceful shutdown goes first, and cuts pods short.\n'gracebridge install --replace-kubelet-shutdown' turns it off.")
	}
	if limits[plan.BySystemd] {
		remarks = append(remarks, "systemd would force the power off before the budget ends, so the drain ends sooner.")
	}
	if platform := p.Platform.Describe(); platform != "" {
		remarks = append(remarks, platform)
	}
	if guessed > 0 {
		remarks = append(remarks, fmt.Sprintf("The priorities and sidecars of %d of %d pods are not known, and count as 0 and none:\nthe daemon has not had them from the API server.", guessed, len(rows)))
	}
	fmt.Fprintf(out, "\nThe pods take at most %s of the %s budget, and then their sandboxes and volumes.\n", p.Longest, p.Budget)
	for _, remark := range remarks {
		fmt.Fprintln(out, remark)
	}
	return nil
}

func describeRoute(pod plan.PlannedPod) string {
	text := string(pod.Route)
	if pod.Route == plan.MovesOnceStopped {
		text = "moves once stopped"
	}
	if pod.RouteReason != "" {
		text += ": " + pod.RouteReason
	}
	return text
}
