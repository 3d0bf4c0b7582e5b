package main

import "github.com/spf13/cobra"

func (a *app) resumeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "resume",
		Short: "Start kubelet again after a drain",
		Long: `Start kubelet again after a drain, which starts the pods. If the drain unmounted
volumes it refuses, since a pod could write to the bare directory. Needs root.`,
		Example: "  gracebridge resume",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			node, err := a.node()
			if err == nil {
				err = node.Resume(command.Context())
			}
			if err == nil {
				command.Println("Started", node.Config.KubeletUnit)
			}
			return err
		},
	}
}
