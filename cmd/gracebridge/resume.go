package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func (a *app) resumeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "resume",
		Short: "Start kubelet again after a drain",
		Long: `Start kubelet again after a drain, and the units that stopped with it. Kubelet
mounts the pods' volumes again and starts the pods, and the daemon lifts the cordon
when the node is ready. With --abort, first abort a drain that no shutdown waits
for: pods that have had no signal and were not evicted keep running, and the others
get their time. A reboot that was to follow does not happen. Needs root.`,
		Example: "  gracebridge resume\n  gracebridge resume --abort",
		Args:    cobra.NoArgs,
	}
	abort := command.Flags().Bool("abort", false, "abort a drain that is under way")
	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx := command.Context()
		node, err := a.node()
		if err != nil {
			return err
		}
		if running, _ := node.Running(ctx); running && *abort {
			known := node.Store.Deadline()
			if err := node.Abort(ctx); err != nil {
				return fmt.Errorf("the drain goes on: %w", err)
			}
			command.Println("Aborting the drain. Waiting for the pods that are already stopping.")
			const ifInterrupted = "the drain is still being aborted: run 'gracebridge resume --abort' again to start kubelet"
			if _, err := follow(command, node, 0, ifInterrupted); err != nil {
				return err
			}
			if latest := node.Store.Deadline(); latest.Before(known) {
				return fmt.Errorf("the node stays drained, because a deadline came meanwhile: %s", latest.Reason)
			}
		}
		if err := node.Resume(ctx); err != nil {
			return err
		}
		command.Println("Started", node.Config.Machine().KubeletUnit)
		return nil
	}
	return command
}
