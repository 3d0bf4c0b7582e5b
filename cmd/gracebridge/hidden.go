package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"gracebridge/internal/drain/report"
	"gracebridge/internal/drain/trigger"
	"gracebridge/internal/drain/volume"
)

// hiddenCommands are what our own units and processes run.
func (a *app) hiddenCommands() []*cobra.Command {
	// A typo in the configuration must not cost the pods their drain.
	node := func() (trigger.Node, error) {
		c, bad := a.configFile().LoadOrFallBack()
		node := trigger.Node{Config: a.withFlags(c), Paths: a.paths, Log: newLogger(c)}
		if bad != nil {
			node.Log.Error("Bad configuration: ", bad)
		}
		return node, bad
	}

	atShutdown := &cobra.Command{Use: "drain-at-shutdown", Hidden: true, Args: cobra.NoArgs, RunE: func(command *cobra.Command, _ []string) error {
		node, bad := node()
		return node.AtShutdown(command.Context(), bad)
	}}

	settle := &cobra.Command{Use: "settle-scopes", Hidden: true, Args: cobra.NoArgs, RunE: func(command *cobra.Command, _ []string) error {
		node, _ := node()
		return node.SettleScopes(command.Context())
	}}

	// The Helm chart's pod needs a container that runs, and its image has no other program.
	idle := &cobra.Command{Use: "idle", Hidden: true, Args: cobra.NoArgs, Run: func(command *cobra.Command, _ []string) {
		<-command.Context().Done()
	}}

	var request trigger.Request
	worker := &cobra.Command{Use: trigger.WorkerVerb, Hidden: true, Args: cobra.NoArgs, RunE: func(command *cobra.Command, _ []string) error {
		node, _ := node()
		request.Budget = cmp.Or(request.Budget, node.Config.ShutdownGracePeriod)
		return node.Work(command.Context(), request)
	}}
	worker.Flags().StringVar((*string)(&request.Trigger), "trigger", string(report.ByHand), "what asked")
	worker.Flags().BoolVar(&request.HandOver, "hand-over", false, "as for drain")
	budgetFlag(worker, &request.Budget)

	unmount := &cobra.Command{Use: volume.UnmountVerb, Hidden: true, Args: cobra.ExactArgs(1), RunE: func(_ *cobra.Command, args []string) error {
		return volume.Unmount(args[0])
	}}
	return []*cobra.Command{atShutdown, settle, idle, worker, unmount}
}
