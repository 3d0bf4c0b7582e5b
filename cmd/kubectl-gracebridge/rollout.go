package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/rollout"
	"gracebridge/internal/term"
)

// rolloutFlags are those of the commands that take nodes out of service.
type rolloutFlags struct {
	task        rollout.Task
	yes, dryRun bool
}

func timeoutFlag(command *cobra.Command, timeout *time.Duration, usage string) {
	*timeout = 30 * time.Minute
	command.Flags().Var((*term.PositiveDuration)(timeout), "timeout", usage)
}

func newRolloutFlags(command *cobra.Command, action nodeapi.Action) *rolloutFlags {
	f := &rolloutFlags{task: rollout.Task{Action: action, Selector: labels.Everything(), MaxUnavailable: 1}}
	flags := command.Flags()
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask first")
	flags.BoolVar(&f.dryRun, "dry-run", false, "show the order and all that stands in the way, and change nothing")
	flags.BoolVar(&f.task.Force, "force", false, "go on past disruption budgets, marked Jobs and the checks")
	flags.BoolVar(&f.task.DeleteEmptyDirData, "delete-emptydir-data", false, "also move the pods whose emptyDir data would be deleted")
	flags.Var((*term.PositiveDuration)(&f.task.WaitForJobs), "wait-for-jobs", "let a node's running Jobs go on for this long before they are stopped; it adds to the default timeout")
	flags.StringSliceVar(&f.task.Skip, "skip", nil, "leave out these `NODES`, and do not wait for them")
	timeoutFlag(command, (*time.Duration)(&f.task.Timeout), "how long a node may wait for its turn, for its pods to be let go, and to come back")
	return f
}

func (p *plugin) rebootCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "reboot (NODE... | -l SELECTOR)",
		Short: "Drain and reboot nodes in turn",
		Long: `Drain and reboot the nodes in turn, and go on only when a node is back. Two nodes of
the control plane are never down at once. The rollout stops at --timeout, at a
container that was killed, and at a node that does not come back. The same command
then continues it, as it does after Ctrl-C. The nodes need remoteControl.`,
		Example:           "  kubectl gracebridge reboot -l pool=db --dry-run\n  kubectl gracebridge reboot -l kubernetes.io/os=linux --max-unavailable 3 --yes",
		ValidArgsFunction: p.completeNodes,
	}
	f := newRolloutFlags(command, nodeapi.Reboot)
	flags := command.Flags()
	selector := flags.StringP("selector", "l", "", "reboot the nodes that have these labels")
	flags.IntVar(&f.task.MaxUnavailable, "max-unavailable", 1, "how many of the nodes may be down at once")
	flags.BoolVar(&f.task.InPlace, "in-place", false, "move no pods: each stops, and starts again on its node")
	flags.BoolVar(&f.task.AllowKilled, "allow-killed", false, "go on after a node whose drain killed a container")
	flags.BoolVar(&f.task.Restart, "restart", false, "begin again, and do not continue an unfinished rollout")
	command.MarkFlagsMutuallyExclusive("in-place", "delete-emptydir-data")
	command.Args = func(command *cobra.Command, names []string) (err error) {
		f.task.Names = names
		f.task.Selector, err = labels.Parse(*selector)
		switch {
		case err != nil:
			return fmt.Errorf("--selector: %w", err)
		// A variable that is empty by mistake must not choose every node.
		case (len(names) > 0) == !f.task.Selector.Empty():
			return errors.New("give either the names of nodes, or --selector")
		case f.task.MaxUnavailable < 1:
			return errors.New("--max-unavailable: expected at least 1")
		default:
			return command.ValidateFlagGroups()
		}
	}
	command.RunE = func(command *cobra.Command, _ []string) error {
		return p.roll(command, f, fmt.Sprintf("Reboot %%s, %d at a time?", f.task.MaxUnavailable))
	}
	return command
}

func (p *plugin) drainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "drain NODE",
		Short: "Take a node out of service, with kubelet running",
		Long: `Cordon the node, move the pods that can move, and stop its Jobs. Kubelet and the
other pods keep running. The node stays out of service until 'resume', or until it
reboots. It needs remoteControl.`,
		Example:           "  kubectl gracebridge drain worker-1 --wait-for-jobs 1h",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: firstOnly(p.completeNodes),
	}
	f := newRolloutFlags(command, nodeapi.Drain)
	command.RunE = func(command *cobra.Command, names []string) error {
		f.task.Names = names
		return p.roll(command, f, "Drain %s?")
	}
	return command
}

func (p *plugin) powerOffCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "poweroff (NODE | --all)",
		Short: "Drain a node and power it off, or shut the whole cluster down",
		Long: `Drain one node, and power it off. With --all, shut every node down with no eviction:
the workers together, and then the control plane. Each pod gets its grace period, and
no disruption budget is asked. Powered on again, the nodes come back by themselves.
They need remoteControl.`,
		Example:           "  kubectl gracebridge poweroff worker-1\n  kubectl gracebridge poweroff --all",
		ValidArgsFunction: firstOnly(p.completeNodes),
	}
	f := newRolloutFlags(command, nodeapi.PowerOff)
	all := command.Flags().Bool("all", false, "shut the whole cluster down")
	command.MarkFlagsMutuallyExclusive("all", "delete-emptydir-data")
	command.MarkFlagsMutuallyExclusive("all", "wait-for-jobs")
	command.Args = func(command *cobra.Command, names []string) error {
		if len(names) > 1 || (len(names) == 1) == *all {
			return errors.New("give either the name of one node, or --all")
		}
		return command.ValidateFlagGroups()
	}
	command.RunE = func(command *cobra.Command, names []string) error {
		// A cluster that is half off is worse than a container that was killed.
		f.task.Names, f.task.Immediate, f.task.InPlace, f.task.AllowKilled = names, *all, *all, *all
		return p.roll(command, f, "Power off %s? No command can turn a node on again.")
	}
	return command
}

// roll takes a question with a place for the nodes.
func (p *plugin) roll(command *cobra.Command, f *rolloutFlags, question string) error {
	if !command.Flags().Changed("timeout") {
		f.task.Timeout += f.task.WaitForJobs
	} else if f.task.WaitForJobs >= f.task.Timeout {
		return errors.New("--wait-for-jobs must be shorter than --timeout")
	}
	c, err := p.connect()
	if err != nil {
		return err
	}
	r, err := rollout.Prepare(command.Context(), c, f.task)
	if err != nil {
		return err
	}
	order, out := r.Result(), p.commentary(command)
	if f.dryRun {
		return errors.Join(write(command, p.format, order, printOrder), order.Blocked())
	}
	if err = errors.Join(printOrder(out, order), order.Blocked()); err == nil && !f.yes && order.Left() > 0 {
		nodes := fmt.Sprintf("%d nodes", order.Left())
		if order.Left() == 1 {
			nodes = "1 node"
		}
		err = confirm(command, fmt.Sprintf(question, nodes))
	}
	if err == nil {
		err = r.Run(command.Context(), (&board{out: out}).show)
	}
	if err != nil && command.Context().Err() != nil {
		err = errors.New("interrupted. The nodes that are under way go on by themselves, and the same command continues from there")
	}
	return p.conclude(command, r.Result(), err)
}

// commentary is where progress goes. A program that reads the result must get nothing else.
func (p *plugin) commentary(command *cobra.Command) term.Terminal {
	if p.format == asJSON || p.format == asYAML {
		return term.Detect(command.ErrOrStderr())
	}
	return term.Detect(command.OutOrStdout())
}

func (p *plugin) conclude(command *cobra.Command, result rollout.Result, failure error) error {
	if failure != nil {
		result.Error = failure.Error()
	}
	return errors.Join(failure, write(command, p.format, result, func(out term.Terminal, result rollout.Result) error {
		done := 0
		for _, node := range result.Nodes {
			if node.Step.Last() && node.Step != rollout.Failed {
				done++
			}
		}
		if len(result.Nodes) > 1 {
			fmt.Fprintf(out, "%d of %d nodes are done.\n", done, len(result.Nodes))
		}
		return nil
	}))
}

func confirm(command *cobra.Command, question string) error {
	if !term.Confirm(command.Context(), command.InOrStdin(), command.ErrOrStderr(), question) {
		return errors.New("not confirmed, so nothing was done; --yes skips the question")
	}
	return nil
}
