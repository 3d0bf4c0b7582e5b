package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/rollout"
	"gracebridge/internal/term"
)

// rolloutFlags are those of the commands that take nodes out of service.
type rolloutFlags struct {
	task   rollout.Task
	skip   []string
	yes    bool
	dryRun dryRun
}

func timeoutFlag(command *cobra.Command, timeout *time.Duration, usage string) {
	*timeout = 30 * time.Minute
	command.Flags().Var((*term.PositiveDuration)(timeout), "timeout", usage)
}

func newRolloutFlags(command *cobra.Command, action nodeapi.Action) *rolloutFlags {
	f := &rolloutFlags{task: rollout.Task{
		Action: action, Choice: rollout.Choice{Selector: labels.Everything()}, MaxUnavailable: rollout.Share{Count: 1},
	}}
	flags := command.Flags()
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask first")
	f.dryRun.addTo(command, "show the order, how each workload would move and all that stands in the way, and change nothing")
	flags.BoolVar(&f.task.Force, "force", false,
		"go on past disruption budgets, marked Jobs, workloads that do not recover, and the checks")
	flags.BoolVar(&f.task.AllowKilled, "allow-killed", false, "do not fail because a drain killed a container")
	flags.BoolVar(&f.task.DeleteEmptyDirData, "delete-emptydir-data", false, "also move the pods whose emptyDir data would be deleted")
	flags.Var((*term.PositiveDuration)(&f.task.WaitForJobs), "wait-for-jobs",
		"let a node's running Jobs go on for this long before they are stopped; it adds to the default timeout")
	flags.Var(&f.task.Reason, "reason", "why the nodes go down, for their events and reports and for their pods' annotations")
	flags.StringArrayVar(&f.skip, "skip", nil, "leave out these `NODES`, and do not wait for them")
	timeoutFlag(command, (*time.Duration)(&f.task.Timeout),
		"how long a node may wait for its turn, for its pods to be let go, and to come back")
	return f
}

func (p *plugin) rebootCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "reboot (NODE... | -l SELECTOR)",
		Short: "Drain, upgrade and reboot nodes in turn",
		Long: `Reboot the nodes in turn. Each workload leaves a node at the pace of its own rolling
update, and the rollout goes on only when the node and its workloads are back. The
first node goes alone, and the control plane last. The rollout stops at --timeout, at a
container that was killed, and at a pod that crashes after the reboot. Run the command
again to continue it, as after Ctrl-C. The nodes need remoteControl.

Your own commands run on this machine through sh -c, with the node's name in $NODE.`,
		Example: `  kubectl gracebridge reboot -l pool=db --dry-run
  kubectl gracebridge reboot -l pool=gpu --max-unavailable 10% --reason CHG-1042 \
    --before-reboot 'ssh "$NODE" apt-get -y upgrade' --after-reboot 'ssh "$NODE" nvidia-smi'
  kubectl gracebridge reboot -l gracebridge.io/reboot-required --start-within 2h --no-outage --allow-empty --yes`,
		ValidArgsFunction: p.completeNodes,
	}
	f, choice := newRolloutFlags(command, nodeapi.Reboot), chooseNodes(command, "reboot the nodes that have these labels", false)
	flags := command.Flags()
	flags.Var(&f.task.MaxUnavailable, "max-unavailable", "how many of the nodes may be down at once, all in one zone")
	flags.BoolVar(&f.task.InPlace, "in-place", false, "move no pods: each stops, and starts again on its node")
	flags.BoolVar(&f.task.Restart, "restart", false, "begin again, and do not continue an unfinished rollout")
	flags.Var((*term.PositiveDuration)(&f.task.StartWithin), "start-within", "start no node after this long, and say which are left")
	flags.StringVar(&f.task.Window, "window", "",
		"count --start-within from the first run that gave this `NAME`, such as the first pod of a Job")
	flags.BoolVar(&f.task.NoOutage, "no-outage", false, "pass over a node that would cause an outage")
	flags.BoolVar(&f.task.AllowEmpty, "allow-empty", false, "succeed if the selector matches no node")
	f.task.Commands = rollout.Commands{}
	for hook, usage := range map[rollout.Hook]string{
		rollout.BeforeDrain:  "run this before each node's turn, until it passes",
		rollout.BeforeReboot: "run this when a node is drained; if it fails, the node stays drained",
		rollout.AfterReboot:  "run this when a node is ready and still cordoned, until it passes",
	} {
		flags.Var(commandFlag{f.task.Commands, hook}, string(hook), usage)
	}
	command.MarkFlagsMutuallyExclusive("in-place", "delete-emptydir-data")
	command.MarkFlagsMutuallyExclusive("no-outage", "force")
	command.RunE = func(command *cobra.Command, _ []string) error {
		f.task.Choice = *choice
		return p.roll(command, f, func(order rollout.Result) string {
			return fmt.Sprintf("Reboot %s, %d at a time?", countNodes(order.Left()), order.MaxUnavailable)
		})
	}
	return command
}

func (p *plugin) drainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "drain (NODE... | -l SELECTOR)",
		Short: "Take nodes out of service, with kubelet running",
		Long: `For each node in turn, cordon it, move each workload at its own pace, and stop its Jobs.
Kubelet and the other pods keep running. A node stays out of service until 'resume', or
until it reboots. The nodes need remoteControl.`,
		Example:           "  kubectl gracebridge drain worker-1 --wait-for-jobs 1h",
		ValidArgsFunction: p.completeNodes,
	}
	f, choice := newRolloutFlags(command, nodeapi.Drain), chooseNodes(command, "drain the nodes that have these labels", false)
	command.Flags().Bool("ignore-daemonsets", true, "accepted as kubectl drain does; DaemonSet pods always keep running")
	command.RunE = func(command *cobra.Command, _ []string) error {
		f.task.Choice = *choice
		return p.roll(command, f, func(order rollout.Result) string { return fmt.Sprintf("Drain %s?", countNodes(order.Left())) })
	}
	return command
}

func (p *plugin) powerOffCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "poweroff (NODE | --all)",
		Short: "Drain a node and power it off, or shut the whole cluster down",
		Long: `Drain one node, and power it off. With --all, shut every node down with no eviction:
first the ordinary pods of all nodes, then the workers with their storage, and then the
control plane. Each pod gets its grace period, and no disruption budget is asked.
Powered on again, the nodes come back by themselves. They need remoteControl.`,
		Example:           "  kubectl gracebridge poweroff worker-1\n  kubectl gracebridge poweroff --all",
		ValidArgsFunction: firstOnly(p.completeNodes),
	}
	f := newRolloutFlags(command, nodeapi.PowerOff)
	all := command.Flags().Bool("all", false, "shut the whole cluster down")
	command.MarkFlagsMutuallyExclusive("all", "delete-emptydir-data")
	command.MarkFlagsMutuallyExclusive("all", "wait-for-jobs")
	command.Args = func(command *cobra.Command, names []string) error {
		f.task.Names = namesIn(nodeKinds, names...)
		if count := len(f.task.Names); count > 1 || (count == 1) == *all {
			return errors.New("give either the name of one node, or --all")
		}
		return command.ValidateFlagGroups()
	}
	command.RunE = func(command *cobra.Command, _ []string) error {
		f.task.Immediate, f.task.InPlace = *all, *all
		return p.roll(command, f, func(order rollout.Result) string {
			return fmt.Sprintf("Power off %s? No command can turn a node on again.", countNodes(order.Left()))
		})
	}
	return command
}

var errInterrupted = errors.New("interrupted. " +
	"Nodes that had begun to go down go on by themselves, and the same command continues from there")

func (p *plugin) roll(command *cobra.Command, f *rolloutFlags, question func(rollout.Result) string) error {
	ctx := command.Context()
	f.task.Skip = namesIn(nodeKinds, f.skip...)
	if !command.Flags().Changed("timeout") {
		f.task.Timeout += f.task.WaitForJobs
	} else if f.task.WaitForJobs >= f.task.Timeout {
		return errors.New("--wait-for-jobs must be shorter than --timeout")
	}
	c, err := p.connect()
	if err != nil {
		return err
	}
	r, err := rollout.Prepare(ctx, c, f.task)
	if err != nil {
		return err
	}
	order, out := r.Result(), p.commentary(command)
	if f.dryRun {
		return errors.Join(write(command, p.format, order, printDryRun), order.Blocked())
	}
	printOrder(out, order, false)
	if err = order.Blocked(); err == nil && !f.yes && order.Left() > 0 {
		err = confirm(command, question(order))
	}
	if err == nil {
		progress := newBoard(out, order)
		err = r.Run(ctx, progress)
		progress.close()
	}
	// What had failed before the interruption stays in the error.
	if err != nil && ctx.Err() != nil {
		isInterruption := func(part error) bool { return errors.Is(part, context.Cause(ctx)) || errors.Is(part, ctx.Err()) }
		causes := slices.DeleteFunc(partsOf(err), isInterruption)
		err = errors.Join(append(causes, errInterrupted)...)
	}
	return p.conclude(command, r.Result(), err)
}

func countNodes(count int) string {
	if count == 1 {
		return "1 node"
	}
	return fmt.Sprintf("%d nodes", count)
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
	return errors.Join(failure, write(command, p.format, result, printConclusion))
}

func confirm(command *cobra.Command, question string) error {
	if !term.Confirm(command.Context(), command.InOrStdin(), command.ErrOrStderr(), question) {
		return errors.New("not confirmed, so nothing was done; --yes skips the question")
	}
	return nil
}
