package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/bridge/survey"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/host/systemd"
	"gracebridge/internal/term"
)

type status struct {
	Containers []survey.Container `json:"containers"`
}

func (a *app) statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "status",
		Short: "Show each container's grace period, and what systemd would give it",
		Long: `Show each running container's grace period beside the timeout that is in force
for its scope. It asks the runtime and systemd, not the daemon, and needs root.`,
		Example: "  gracebridge status -n kube-system",
		Args:    cobra.NoArgs,
	}
	format := outputFlag(command)
	namespace := command.Flags().StringP("namespace", "n", "", "show only the pods of this `NAMESPACE`")
	command.RunE = func(command *cobra.Command, _ []string) error {
		return a.withRuntime(command.Context(), func(ctx context.Context, c config.Config, client *cri.Client) error {
			node, err := survey.Take(ctx, client, c.Policy())
			if err != nil {
				return err
			}
			node.Entries = slices.DeleteFunc(node.Entries, func(e survey.Entry) bool {
				return *namespace != "" && e.Pod.GetMetadata().GetNamespace() != *namespace
			})
			manager, err := systemd.Connect(ctx, a.paths.Root)
			if err != nil {
				return err
			}
			defer manager.Close()
			dropIns, stopping := bridge.DropIns{Dir: a.paths.RuntimeUnits()}, journal.StoreAt(a.paths).Stopping()
			containers, err := node.Status(ctx, bridge.Manager{Manager: manager}, dropIns, stopping)
			if err != nil {
				return err
			}
			return write(command, format, status{containers}, printStatus)
		})
	}
	return command
}

func printStatus(out term.Terminal, s status) error {
	if len(s.Containers) == 0 {
		_, err := fmt.Fprintln(out, "No containers are running.")
		return err
	}
	var rows []term.Row
	for _, c := range s.Containers {
		asked, inForce, verdict, colour := "-", c.InForce.String(), "yes", term.Green
		if c.Asked != nil {
			asked = c.Asked.String()
		}
		switch c.State {
		case survey.NoScope:
			inForce = "no scope"
		case survey.PendingReload:
			inForce += fmt.Sprintf(" (%s pending)", cmp.Or(c.Wanted, c.InForce))
		}
		if !c.Protected {
			verdict, colour = "no: "+c.Reason, term.Red
		}
		if c.Terminating {
			verdict, colour = "Terminating", term.Yellow
		}
		cells := []string{c.Namespace, c.Pod, c.Container, asked, inForce, cmp.Or(string(c.Source), "-"), verdict}
		rows = append(rows, term.Row{Colour: colour, Cells: cells})
	}
	return out.Print([]string{"NAMESPACE", "POD", "CONTAINER", "ASKED", "IN FORCE", "SOURCE", "PROTECTED"}, rows)
}
