package main

import (
	"context"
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

	return []*cobra.Command{
		hidden("drain-at-shutdown", 0, func(ctx context.Context, _ []string) error { return node().AtShutdown(ctx) }),
		hidden("settle-scopes", 0, func(ctx context.Context, _ []string) error { return node().SettleScopes(ctx) }),
		// The Helm chart's pod needs a container that runs, and its image has no shell.
		// The unit that keeps kubelet stopped runs this too.
		hidden(worker.IdleVerb, 0, func(ctx context.Context, _ []string) error {
			<-ctx.Done()
			return nil
		}),
		hidden("ready", 0, func(context.Context, []string) error { return daemon.AskReadiness(a.paths) }),
		hidden(worker.Verb, 1, func(ctx context.Context, args []string) error {
			var request kind.Request
			if err := json.Unmarshal([]byte(args[0]), &request); err != nil {
				return err
			}
			return node().Serve(ctx, request)
		}),
		hidden(volume.UnmountVerb, 1, func(_ context.Context, args []string) error { return volume.Unmount(args[0]) }),
		hidden(volume.FlushVerb, 1, func(_ context.Context, args []string) error { return volume.Flush(args[0]) }),
	}
}

func hidden(verb string, arguments int, run func(context.Context, []string) error) *cobra.Command {
	return &cobra.Command{
		Use: verb, Hidden: true, Args: cobra.ExactArgs(arguments),
		RunE: func(command *cobra.Command, args []string) error { return run(command.Context(), args) },
	}
}
