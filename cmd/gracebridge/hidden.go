package main

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"gracebridge/internal/node/daemon"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/drain/trigger"
	"gracebridge/internal/node/drain/volume"
	"gracebridge/internal/node/drain/worker"
)

// hiddenCommands are what our own units and processes run.
func (a *app) hiddenCommands() []*cobra.Command {
	// A typo in the configuration must not cost the pods their drain.
	node := func() trigger.Node {
		c, bad := a.configFile().LoadOrFallBack()
		node := trigger.NewNode(a.withFlags(c), a.paths, newLogger(c))
		node.BadConfig = bad
		if bad != nil {
			node.Log.Error("Bad configuration: ", bad)
		}
		return node
	}

	atShutdown := &cobra.Command{Use: "drain-at-shutdown", Hidden: true, Args: cobra.NoArgs, RunE: func(command *cobra.Command, _ []string) error {
		return node().AtShutdown(command.Context())
	}}

	settle := &cobra.Command{Use: "settle-scopes", Hidden: true, Args: cobra.NoArgs, RunE: func(command *cobra.Command, _ []string) error {
		return node().SettleScopes(command.Context())
	}}

	// The Helm chart's pod needs a container that runs, and its image has no other program.
	// The unit that keeps kubelet stopped runs this too.
	idle := &cobra.Command{Use: worker.IdleVerb, Hidden: true, Args: cobra.NoArgs, Run: func(command *cobra.Command, _ []string) {
		<-command.Context().Done()
	}}

	ready := &cobra.Command{Use: "ready", Hidden: true, Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error {
		return daemon.AskReadiness(a.paths)
	}}

	serve := &cobra.Command{Use: worker.Verb, Hidden: true, Args: cobra.ExactArgs(1), RunE: func(command *cobra.Command, args []string) error {
		var request kind.Request
		if err := json.Unmarshal([]byte(args[0]), &request); err != nil {
			return err
		}
		return node().Serve(command.Context(), request)
	}}

	unmount := &cobra.Command{Use: volume.UnmountVerb, Hidden: true, Args: cobra.ExactArgs(1), RunE: func(_ *cobra.Command, args []string) error {
		return volume.Unmount(args[0])
	}}
	flush := &cobra.Command{Use: volume.FlushVerb, Hidden: true, Args: cobra.ExactArgs(1), RunE: func(_ *cobra.Command, args []string) error {
		return volume.Flush(args[0])
	}}
	return []*cobra.Command{atShutdown, settle, idle, ready, serve, unmount, flush}
}
