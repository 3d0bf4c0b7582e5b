package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/drain/forecast"
	"gracebridge/internal/drain/journal"
	"gracebridge/internal/drain/trigger"
	"gracebridge/internal/drain/worker"
	"gracebridge/internal/kube"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

func (a *app) drainCommand() *cobra.Command {
	var yes, wait, handOver, deleteData bool
	var budget, timeout time.Duration
	var powerCut deadline
	var why reason
	command := &cobra.Command{
		Use:   "drain",
		Short: "Cordon the node, and stop kubelet and every pod, now",
		Long: `Cordon the node, and stop kubelet and every pod, as a shutdown would. Where one
unit is both kubelet and the runtime, it only hands over the pods that can move.
The drain runs in a service of its own, and goes on if this command ends. Asked
again while it runs, it shows the same drain. 'gracebridge resume' brings the node
back afterwards, and 'gracebridge resume --abort' aborts a drain that is under
way. Needs root.

--hand-over first evicts the pods that can move, while kubelet is still running. It
never overrides a disruption budget: it waits. After --timeout it fails instead,
names the budget, and puts the node back in service. A pod that would lose the data
in an emptyDir stays, unless --delete-emptydir-data is given.

--deadline is for a power cut that is coming. The drain begins now, and has every
pod stopped and every disk flushed by then, even where one unit is both kubelet and
the runtime. It moves pods only with --hand-over. A drain that is under way keeps
to the deadline too, and so does a shutdown that follows.`,
		Example: "  gracebridge drain --yes --budget 90s\n  gracebridge drain --yes --hand-over --timeout 10m\n  gracebridge drain --yes --deadline 4m --reason 'The UPS is on battery'",
		Args:    cobra.NoArgs,
	}
	command.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	command.Flags().BoolVar(&wait, "wait", true, "return only when everything has stopped")
	command.Flags().BoolVar(&handOver, "hand-over", false, "first send the pods that can move to other nodes")
	command.Flags().BoolVar(&deleteData, "delete-emptydir-data", false, "hand over, and also move the pods whose emptyDir data would be deleted")
	budgetFlag(command, &budget)
	command.Flags().Var((*positiveDuration)(&timeout), "timeout", "fail if a pod's eviction is still refused after this long (default: keep waiting)")
	command.Flags().Var(&powerCut, "deadline", "when the power will be cut, as a duration from now or in RFC 3339")
	command.Flags().Var(&why, "reason", "why the node is going down, for the pods' annotations and the report")

	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx := command.Context()
		node, err := a.node()
		if err != nil {
			return err
		}
		budget = cmp.Or(budget, node.Config.ShutdownGracePeriod)
		running, err := node.Running(ctx)
		if err == nil && !running && !yes {
			err = a.confirmDrain(command, node, budget, powerCut.Time)
		}
		if ctx.Err() != nil && !running {
			return errors.New("interrupted before the drain began, so nothing was stopped")
		} else if err != nil {
			return err
		}

		request := node.NewRequest(report.ByHand, budget, handOver || deleteData, departureByHand(deleteData, powerCut.Time))
		request.Reason, request.Timeout = string(why), timeout
		underWay := "A drain is already under way, with its own budget."
		if !powerCut.IsZero() {
			underWay = "A drain is already under way, and will end before the deadline."
			deadline := journal.Deadline{At: powerCut.Time, Reason: cmp.Or(request.Reason, "power cut"), HandOver: request.HandOver, Departure: request.Departure}
			if err := node.Store.SetDeadline(report.ByHand, deadline); err != nil {
				return err
			}
		}
		// Ctrl-C must not cut this short, or nobody would know whether the drain began.
		if err = worker.ErrUnderWay; !running {
			err = node.Start(context.WithoutCancel(ctx), request)
		}
		if errors.Is(err, worker.ErrUnderWay) {
			node.Join()
			command.Println(underWay)
			request.At = 0
		} else if err != nil {
			return err
		}
		if !wait {
			command.Println("Draining. Follow it with 'gracebridge status' or 'gracebridge drain'.")
			return nil
		}
		final, err := follow(command, node, request.At, "the drain goes on: 'gracebridge resume --abort' aborts it")
		if err != nil {
			return err
		}
		if final.Outcome != report.TimedOut && slices.ContainsFunc(final.Pods, func(pod *report.Pod) bool { return pod.LeftRunning }) {
			command.Println("One unit is both kubelet and the runtime, so the other pods keep running, and stop at the shutdown.")
		}
		return final.Err()
	}
	return command
}

// departureByHand keeps every rule that it can before a power cut, which may hit the other nodes too.
func departureByHand(deleteData bool, powerCut time.Time) plan.Departure {
	switch {
	case deleteData:
		return plan.Discarding
	case powerCut.IsZero():
		return plan.Planned
	default:
		return plan.Expected
	}
}

func (a *app) confirmDrain(command *cobra.Command, node trigger.Node, budget time.Duration, powerCut time.Time) error {
	_, onlyHandOver, err := node.Check(command.Context())
	if err != nil {
		return err
	}
	var next forecast.Forecast
	err = a.withRuntime(command.Context(), func(ctx context.Context, c config.Config, client *cri.Client) (err error) {
		next, err = forecast.Take(ctx, client, c, a.paths, budget)
		return err
	})
	if err != nil {
		return err
	}
	pods := fmt.Sprintf("the %d pods", len(next.Live))
	if len(next.Live) == 1 {
		pods = "the one pod"
	}
	question := "Stop kubelet and %s on node %s, within %s?"
	if !powerCut.IsZero() {
		budget = min(budget, plan.BeforePowerCut(time.Until(powerCut)).Truncate(time.Second))
	}
	if onlyHandOver && !powerCut.IsZero() {
		question = "Stop %s on node %s, within %s?"
	} else if onlyHandOver {
		question = "Hand over what can move of %s on node %s, within %s?"
	}
	return confirm(command, fmt.Sprintf(question, pods, term.Clean(kube.NodeName(node.Config, a.paths)), term.Seconds(budget)))
}

func confirm(command *cobra.Command, question string) error {
	command.PrintErr(question, " [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(command.InOrStdin()).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case text := <-answer:
		if text == "y" || text == "yes" {
			return nil
		}
	case <-command.Context().Done():
	}
	return errors.New("not confirmed, so nothing was stopped; --yes skips the question")
}

// follow prints a drain's progress until it ends. afterInterrupt says what becomes of
// the drain if the user presses Ctrl-C.
func follow(command *cobra.Command, node trigger.Node, since journal.Instant, afterInterrupt string) (*report.Report, error) {
	var progress report.Progress
	final, err := node.Follow(command.Context(), since, func(r *report.Report) {
		for _, line := range progress.Next(r) {
			command.Println(term.Clean(line))
		}
	})
	switch {
	case err == nil:
		command.Println(final.Summary())
	case command.Context().Err() != nil:
		err = errors.New("no longer watching; " + afterInterrupt)
	}
	return final, err
}
