package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/rollout"
	"gracebridge/internal/term"
)

func (p *plugin) resumeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "resume NODE",
		Short: "Bring a drained node back, or abort its drain",
		Long: `Put a node back in service, and wait until it is. A drain that is under way is
aborted first, along with a reboot that was to follow it. The pods that have had no
signal keep running, and a pod that a rollout took from its ReplicaSet is given back.
The node needs remoteControl.`,
		Example:           "  kubectl gracebridge resume worker-1",
		Args:              oneNode,
		ValidArgsFunction: firstOnly(p.completeNodes),
	}
	var timeout time.Duration
	timeoutFlag(command, &timeout, "how long the node may take to come back")
	yes := command.Flags().BoolP("yes", "y", false, "do not ask first")
	var dryRun dryRun
	dryRun.addTo(command, "show the node's state, and change nothing")
	command.RunE = func(command *cobra.Command, args []string) error {
		c, err := p.connect()
		if err != nil {
			return err
		}
		reading, cancel := context.WithTimeout(command.Context(), timeout)
		defer cancel()
		node, err := c.Node(reading, nodeIn(args))
		if err != nil {
			return err
		}
		seen := nodeapi.Read(node, c.Now())
		if dryRun {
			return write(command, p.format, nodeList{Nodes: []nodeapi.Node{seen}}, func(out term.Terminal, list nodeList) error {
				return printNodes(out, list, p.format == wide, c.Now())
			})
		}
		if !*yes {
			if err := confirm(command, term.Clean(fmt.Sprintf("Resume %s, which is %s?", node.Name, seen.DescribeState()))); err != nil {
				return err
			}
		}
		return p.await(command, nodeapi.Resume, func(show func(rollout.Progress)) (rollout.Progress, error) {
			return rollout.Resume(command.Context(), c, node.Name, timeout, show)
		})
	}
	return command
}

func (p *plugin) waitCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "wait NODE",
		Short: "Wait until a node is back",
		Long: `Return when the node is ready, its cordon is lifted, and the pods that stayed on it
have been ready again for a minute. It fails if one of them crashes. A node that is in
service is watched for 10 s, in case its reboot has only just been asked for. It
changes nothing.`,
		Example:           "  ssh worker-1 systemctl reboot; kubectl gracebridge wait worker-1",
		Args:              oneNode,
		ValidArgsFunction: firstOnly(p.completeNodes),
	}
	var timeout time.Duration
	timeoutFlag(command, &timeout, "how long the node may take to come back")
	next := command.Flags().Bool("next", false, "if the node is in service, wait for its next reboot")
	command.RunE = func(command *cobra.Command, args []string) error {
		c, err := p.connect()
		if err != nil {
			return err
		}
		return p.await(command, "wait", func(show func(rollout.Progress)) (rollout.Progress, error) {
			return rollout.Wait(command.Context(), c, nodeIn(args), *next, timeout, show)
		})
	}
	return command
}

// await shows one node's way back.
func (p *plugin) await(command *cobra.Command, action nodeapi.Action, follow func(show func(rollout.Progress)) (rollout.Progress, error)) error {
	progress := newBoard(p.commentary(command), rollout.Result{})
	last, err := follow(progress.show)
	if err == nil {
		progress.show(last)
	}
	if progress.close(); err != nil {
		return err
	}
	switch last.Step {
	case rollout.Back, rollout.InService:
	case rollout.Gone:
		err = fmt.Errorf("%s: its Node has been deleted", last.Node)
	case rollout.Failed:
		err = fmt.Errorf("%s: %s", last.Node, last.Detail)
	default:
		err = errors.New("interrupted before the node was back")
	}
	return p.conclude(command, rollout.Result{Action: action, Completed: err == nil, Nodes: []rollout.Progress{last}}, err)
}
