package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/term"
	"gracebridge/internal/view"
)

func (p *plugin) planCommand() *cobra.Command {
	occasion := plan.PowerOff
	command := &cobra.Command{
		Use:   "plan NODE",
		Short: "Show what a shutdown of a node would do to its pods",
		Long: `Show the phases of a node's drain, their pods, and the time that each pod gets, as
'gracebridge plan' does on the node. It needs to list pods in every namespace.`,
		Example:           "  kubectl gracebridge plan worker-1\n  kubectl gracebridge plan worker-1 --for maintenance",
		Args:              oneNode,
		ValidArgsFunction: firstOnly(p.completeNodes),
		RunE: func(command *cobra.Command, args []string) error {
			c, err := p.connect()
			if err != nil {
				return err
			}
			node, err := c.Node(command.Context(), nodeIn(args))
			if err != nil {
				return err
			}
			pods, err := c.PodsOn(command.Context(), node.Name)
			if err != nil {
				return err
			}
			nodes, err := c.Nodes(command.Context())
			if apierrors.IsForbidden(err) {
				command.PrintErrln("Warning: you may not list Nodes, so this plan takes it that another Node could run each pod.")
			} else if err != nil {
				return err
			}
			state := nodeapi.Read(node, c.Now())
			planned, err := planFor(occasion, node, state, pods, nodes)
			if err != nil {
				return fmt.Errorf("the node %s has no plan to show: %w", node.Name, err)
			}
			if !state.Protected {
				const warning = "Warning: the node is not protected (%.40s), so this plan may not hold. %.300s"
				command.PrintErrln(term.Clean(fmt.Sprintf(warning, state.Reason, state.Message)))
			}
			return write(command, p.format, planned, view.Plan)
		},
	}
	command.Flags().Var(&occasion, "for", "show a power-off, a reboot, or the maintenance that the command reboot begins with")
	return command
}

func planFor(occasion plan.Occasion, node *corev1.Node, state nodeapi.Node, pods []*corev1.Pod, nodes []*corev1.Node) (plan.Plan, error) {
	summary, err := nodeapi.SummaryOf(node)
	// Without the label, no drain would follow the plan.
	if errors.Is(err, nodeapi.ErrAbsent) || state.Promise == nil {
		return plan.Plan{}, fmt.Errorf("it is not protected (%.40s). %.300s", state.Reason, state.Message)
	}
	if err != nil {
		return plan.Plan{}, err
	}
	return summary.Plan(occasion, pods, nodes)
}
