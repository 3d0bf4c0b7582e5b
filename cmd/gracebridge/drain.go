package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/forecast"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/drain/trigger"
	"gracebridge/internal/node/drain/worker"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

func (a *app) drainCommand() *cobra.Command {
	var yes, wait bool
	var flags drainFlags
	command := &cobra.Command{
		Use:   "drain",
		Short: "Cordon the node, and stop kubelet and every pod, now",
		Long: `Cordon the node, and stop kubelet and every pod, as a shutdown would. Where one
unit is both kubelet and the runtime, it only hands over the pods that can move.
The drain runs in a service of its own, and goes on if this command ends. Asked
again while it runs, it shows the same drain. 'gracebridge resume' brings the node
back afterwards, and 'gracebridge resume --abort' aborts a drain that is under
way. Needs root.

--hand-over, --keep-kubelet, --then and --wait-for-jobs make it a planned drain,
which first gives the cluster its say. It evicts what kubectl drain would, and waits
until each pod's disruption budget lets the pod go. After --timeout it fails
instead, names the budget, and puts the node back in service. A pod that could lose
the data in an emptyDir does not move, unless --delete-emptydir-data is given.

--deadline is for a power cut that is coming. The drain begins now, and has every
pod stopped and every disk flushed by then, even where one unit is both kubelet and
the runtime. It moves pods only with --hand-over. A drain that is under way keeps
to the deadline too, and so does a shutdown that follows.`,
		Example: `  gracebridge drain --yes --budget 90s
  gracebridge drain --yes --hand-over --timeout 10m --then reboot
  gracebridge drain --yes --deadline 4m --reason 'The UPS is on battery'`,
		Args: cobra.NoArgs,
	}
	command.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	command.Flags().BoolVar(&wait, "wait", true, "return only when everything has stopped")
	flags.addTo(command)

	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx := command.Context()
		if err := flags.check(); err != nil {
			return err
		}
		node, err := a.node()
		if err != nil {
			return err
		}
		running, err := node.Running(ctx)
		// Start makes the same check, and says what is wrong.
		_, sharedUnit, _ := node.Check(ctx)
		if err == nil && !running && !yes {
			err = a.confirmDrain(command, node, flags.request(node, sharedUnit), flags.powerCut.Time)
		}
		if ctx.Err() != nil && !running {
			return errors.New("interrupted before the drain began, so nothing was stopped")
		} else if err != nil {
			return err
		}

		request := flags.request(node, sharedUnit)
		since := request.At
		underWay := "A drain is already under way, with its own budget."
		if !flags.powerCut.IsZero() {
			underWay = "A drain is already under way, and will end before the deadline."
			deadline := kind.Deadline{At: flags.powerCut.Time, Reason: cmp.Or(request.Reason, "power cut"), Departure: request.Departure}
			if err := node.Store.SetDeadline(report.ByHand, deadline); err != nil {
				return err
			}
		}
		// Ctrl-C must not cut this short, or nobody would know whether the drain began.
		if err = worker.ErrUnderWay; !running {
			err = node.Start(context.WithoutCancel(ctx), request)
		}
		switch joins := errors.Is(err, worker.ErrUnderWay); {
		case joins && request.Then != "":
			return fmt.Errorf("%w, and no %s will follow it: wait for it with 'gracebridge drain', and run this command again",
				err, request.Then)
		case joins:
			node.Join()
			command.Println(underWay)
			since = 0
		case err != nil:
			return err
		}
		if !wait {
			command.Println("Draining. Follow it with 'gracebridge status' or 'gracebridge drain'.")
			return nil
		}
		goesOn := "the drain goes on"
		if request.Then != "" {
			goesOn += ", and the " + string(request.Then) + " will follow it"
		}
		final, err := follow(command, node, since, goesOn+": 'gracebridge resume --abort' aborts it")
		if err != nil {
			return err
		}
		if request.Then != "" && final.Outcome == report.Completed {
			return sayGoingDown(command, node, request.Then)
		}
		if !flags.keepKubelet && slices.ContainsFunc(final.Pods, func(pod *report.Pod) bool { return pod.LeftRunning }) {
			command.Println("One unit is both kubelet and the runtime, so the other pods keep running, and stop at the shutdown.")
		}
		return final.Err()
	}
	return command
}

func sayGoingDown(command *cobra.Command, node trigger.Node, how report.Shutdown) error {
	if queued, err := node.Shutdown(command.Context()); err == nil && !queued.Queued() {
		return fmt.Errorf("the node is drained, but its %s has not begun; see journalctl -u %s", how, worker.Unit)
	}
	command.Printf("The %s has begun.\n", how)
	return nil
}

func (a *app) confirmDrain(command *cobra.Command, node trigger.Node, request kind.Request, powerCut time.Time) error {
	budget := request.Budget
	_, sharedUnit, err := node.Check(command.Context())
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
	question := "Stop kubelet and %s on node %s, within %s"
	if !powerCut.IsZero() {
		budget = min(budget, plan.BeforePowerCut(time.Until(powerCut)).Truncate(time.Second))
	}
	if sharedUnit && !powerCut.IsZero() {
		question = "Stop %s on node %s, within %s"
	} else if sharedUnit || request.Scope() == kind.LeavingPods {
		question = "Hand over what can move of %s on node %s, within %s"
	}
	if request.Then != "" {
		question += ", and then " + string(request.Then)
	}
	question = fmt.Sprintf(question+"?", pods, term.Clean(kube.NodeName(node.Config, a.paths)), term.Seconds(budget))
	if !term.Confirm(command.Context(), command.InOrStdin(), command.ErrOrStderr(), question) {
		return errors.New("not confirmed, so nothing was stopped; --yes skips the question")
	}
	return nil
}

// follow prints a drain's progress until it ends. afterInterrupt says what becomes of
// the drain if the user presses Ctrl-C.
func follow(command *cobra.Command, node trigger.Node, since clock.Instant, afterInterrupt string) (*report.Report, error) {
	progress := report.Progress{}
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
