package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"gracebridge/internal/drain"
	"gracebridge/internal/drain/report"
	"gracebridge/internal/drain/trigger"
	"gracebridge/internal/term"
)

func (a *app) drainCommand() *cobra.Command {
	var yes, wait bool
	request := trigger.Request{Trigger: report.ByHand}
	command := &cobra.Command{
		Use:   "drain",
		Short: "Stop kubelet, then every pod, now",
		Long: `Stop kubelet, then every pod, as a shutdown would. The drain runs in a service
of its own, and goes on if this command ends. Asked again while it runs, it shows
the same drain. 'gracebridge resume' brings the node back. Needs root.`,
		Example: "  gracebridge drain --yes --budget 90s",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			node, err := a.node()
			if err != nil {
				return err
			}
			request.Budget = cmp.Or(request.Budget, node.Config.ShutdownGracePeriod)
			var asked time.Duration
			running, err := node.Running(command.Context())
			if running {
				err = trigger.ErrUnderWay
			} else if err == nil {
				asked, err = startDrain(command, node, request, yes)
			}
			if errors.Is(err, trigger.ErrUnderWay) {
				command.Println("A drain is already under way, with its own budget.")
			} else if err != nil {
				return err
			}
			if !wait {
				command.Println("Draining. Follow it with 'gracebridge status' or 'gracebridge drain'.")
				return nil
			}
			return follow(command, node, asked)
		},
	}
	command.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	command.Flags().BoolVar(&wait, "wait", true, "return only when everything has stopped")
	command.Flags().BoolVar(&request.HandOver, "hand-over", false, "mark the pods that a controller will replace as terminal, as at a power-off")
	budgetFlag(command, &request.Budget)
	return command
}

// startDrain returns when it asked, by drain.Uptime, if it began a drain.
func startDrain(command *cobra.Command, node trigger.Node, request trigger.Request, confirmed bool) (time.Duration, error) {
	if !confirmed {
		if _, err := node.Check(command.Context()); err != nil {
			return 0, err
		}
		if err := confirm(command, fmt.Sprintf("Stop kubelet and every pod on this node, within %s?", request.Budget)); err != nil {
			return 0, err
		}
	}
	asked := drain.Uptime()
	if err := node.Start(command.Context(), request); err != nil {
		return 0, err
	}
	return asked, nil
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

func follow(command *cobra.Command, node trigger.Node, asked time.Duration) error {
	var progress report.Progress
	show := func(r *report.Report) {
		for _, line := range progress.Next(r) {
			command.Println(term.Clean(line))
		}
	}
	final, err := node.Follow(command.Context(), show)
	switch {
	case errors.Is(err, context.Canceled):
		return errors.New("no longer watching; the drain goes on")
	case err != nil:
		return err
	case final == nil || final.Touched < asked:
		return fmt.Errorf("the drain did not begin; see journalctl -u %s", trigger.WorkerUnit)
	}
	final.Report.Abandon()
	show(final.Report)
	command.Println(final.Report.Summary())
	return final.Report.Err()
}
