package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
	"gracebridge/internal/view"
)

func (p *plugin) reportCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "report NODE",
		Short: "Show what happened at a node's last drain, even if the node is off",
		Long: `Show the result that a node published during its last drain. In the timeline, ░ is a
preStop hook and █ is the time from then to the container's end. ▒ is a wait for an
eviction or for a volume. With -n, only that namespace's pods are shown.`,
		Example:           "  kubectl gracebridge report worker-1",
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
			result, err := nodeapi.LastResult(node, c.Now())
			if errors.Is(err, nodeapi.ErrAbsent) {
				return fmt.Errorf("the node %s has published no drain", node.Name)
			} else if err != nil {
				return err
			}
			if namespace := *p.kubectl.Namespace; namespace != "" {
				result = inNamespace(result, namespace)
			}
			return write(command, p.format, result, printResult)
		},
	}
}

// inNamespace keeps the summary, which is of the whole drain.
func inNamespace(result nodeapi.Result, namespace string) nodeapi.Result {
	r := result.Report
	r.Pods, r.Volumes = slices.DeleteFunc(r.Pods, func(pod *report.Pod) bool { return pod.Namespace != namespace }), nil
	return result
}

func printResult(out term.Terminal, result nodeapi.Result) error {
	err := view.Report(out, result.Report, result.Summary)
	if err == nil && result.OmittedPods > 0 {
		_, err = fmt.Fprintf(out, "\nPods that did not fit in the Node's annotation: %d. Run 'gracebridge report' on the node to see them.\n",
			result.OmittedPods)
	}
	return err
}
