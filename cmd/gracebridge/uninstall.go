package main

import (
	"context"

	"github.com/spf13/cobra"

	"gracebridge/internal/node/install"
)

func (a *app) uninstallCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "uninstall",
		Short: "Undo install, with the pods still running",
		Long: `Give kubelet its own files back, and remove the units, the programs that install
copied, the caches and the run-time files. It refuses while the runtime's
configuration names our wrapper or hook. Needs root.`,
		Example: "  gracebridge uninstall --dry-run",
		Args:    cobra.NoArgs,
	}
	dryRun, enter := dryRunFlag(command), hostRootFlag(command)
	purge := command.Flags().Bool("purge", false, "also remove the configuration and the reports")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if err := enter(); err != nil {
			return err
		}
		node, err := a.node()
		if err != nil {
			return err
		}
		return a.withInstaller(command, node.Config, *dryRun, func(ctx context.Context, in *install.Installer) error {
			return in.Uninstall(ctx, *purge)
		})
	}
	return command
}
