package main

import (
	"strings"

	"github.com/spf13/cobra"

	"gracebridge/deploy"
	"gracebridge/internal/plan"
)

func rbacCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rbac",
		Short: "Print the roles and the policy that a cluster should have",
		Long: `Print what to apply once for the cluster. The Helm chart includes all of it.

One role lets every node list Nodes. Without it, a node cannot tell whether another
could take its pods, so they stay at a power-off that nobody has announced. An admission
policy, which needs Kubernetes 1.30, lets only cluster-admin and those who have the role
gracebridge-operator send nodes a request.`,
		Example: "  " + plan.GrantListing,
		Args:    cobra.NoArgs,
		Run: func(command *cobra.Command, _ []string) {
			command.Print(strings.Join([]string{deploy.RBAC, deploy.OperatorRole, deploy.RequestPolicy}, "---\n"))
		},
	}
}
