package main

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/forecast"
	"gracebridge/internal/plan"
	"gracebridge/internal/term"
	"gracebridge/internal/view"
)

func (a *app) planCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "plan",
		Short: "Show what a shutdown now would do, and how long it could take",
		Long: `Show the phases of a drain, their pods, and the time that each pod gets even if
all before it take all of theirs. GETS NOW is with the pods that the node has now.
GETS AT LEAST holds whatever other pods come. The last column says whether the pod
moves to another node. If it stays, the plan says why, and how to let it move. It
changes nothing, and needs root.`,
		Example: "  gracebridge plan --budget 90s\n  gracebridge plan --for reboot",
		Args:    cobra.NoArgs,
	}
	format := outputFlag(command)
	occasion := plan.PowerOff
	command.Flags().Var(&occasion, "for", "show a power-off, a reboot, or a planned drain that hands pods over")
	var budget time.Duration
	budgetFlag(command, &budget)
	command.RunE = func(command *cobra.Command, _ []string) error {
		return a.withRuntime(command.Context(), func(ctx context.Context, c config.Config, client *cri.Client) error {
			next, err := forecast.Take(ctx, client, c, a.paths, cmp.Or(budget, c.ShutdownGracePeriod))
			if err != nil {
				return err
			}
			for _, doubt := range []error{next.Missing, next.Limits.KubeletUnread} {
				if doubt != nil {
					command.PrintErrln("Warning:", term.Clean(doubt.Error()))
				}
			}
			next.For(occasion)
			if err := next.FindPeers(ctx, c, a.paths); err != nil {
				command.PrintErrln("Warning: no pod moves unless the API server answers:", term.Clean(err.Error()))
			}
			return write(command, format, next.Plan, view.Plan)
		})
	}
	return command
}
