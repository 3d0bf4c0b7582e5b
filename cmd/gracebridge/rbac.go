package main

import (
	"github.com/spf13/cobra"

	"gracebridge/deploy"
	"gracebridge/internal/plan"
)

func rbacCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rbac",
		Short: "Print the role that lets nodes list Nodes",
		Long: `Print a ClusterRole that lets every node list Nodes, and its binding. Apply it once
for the cluster. Without it, a node cannot tell whether another could take its pods,
so they stay at a power-off that nobody has announced. The Helm chart includes it.`,
		Example: "  " + plan.GrantListing,
		Args:    cobra.NoArgs,
		Run:     func(command *cobra.Command, _ []string) { command.Print(deploy.RBAC) },
	}
}
