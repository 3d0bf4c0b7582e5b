package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/rollout"
	"gracebridge/internal/term"
)

func (p *plugin) resumeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "resume (NODE... | -l SELECTOR)",
		Short: "Bring drained nodes back, or abort their drains",
		Long: `Put the nodes back in service, and wait until they are. A drain that is under way is
aborted first, along with a reboot that was to follow it. The pods that have had no
signal keep running, and a pod that a rollout took from its ReplicaSet is given back.
The nodes need remoteControl.`,
		Example:           "  kubectl gracebridge resume worker-1",
		ValidArgsFunction: p.completeNodes,
	}
	choice := chooseNodes(command, "resume the nodes that have these labels", false)
	var timeout time.Duration
	timeoutFlag(command, &timeout, "how long a node may take to come back")
	yes := command.Flags().BoolP("yes", "y", false, "do not ask first")
	var dryRun dryRun
	dryRun.addTo(command, "show the nodes' states, and change nothing")
	command.RunE = func(command *cobra.Command, _ []string) error {
		poll, nodes, err := p.readChosen(command.Context(), choice, timeout)
		if err != nil {
			return err
		}
		var list nodeList
		for _, node := range nodes {
			list.Nodes = append(list.Nodes, nodeapi.Read(node, poll.Cluster.Now()))
		}
		if dryRun {
			return write(command, p.format, list, func(out term.Terminal, list nodeList) error {
				return printNodes(out, list, p.format == wide, poll.Cluster.Now())
			})
		}
		question := fmt.Sprintf("Resume %s?", countNodes(len(nodes)))
		if len(nodes) == 1 {
			question = term.Clean(fmt.Sprintf("Resume %s, which is %s?", nodes[0].Name, list.Nodes[0].DescribeState()))
		}
		if !*yes {
			if err := confirm(command, question); err != nil {
				return err
			}
		}
		return p.await(command, nodeapi.Resume, nodes, poll.Resume)
	}
	return command
}

func (p *plugin) waitCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "wait (NODE... | -l SELECTOR)",
		Short: "Wait until nodes are back",
		Long: `Return when each node is ready, its cordon is lifted, and the pods that stayed on it
have been ready again for a minute. It fails if one of them crashes. A node that is in
service is watched for 10 s, in case its reboot has only just been asked for. It
changes nothing.`,
		Example:           "  ssh worker-1 systemctl reboot; kubectl gracebridge wait worker-1",
		ValidArgsFunction: p.completeNodes,
	}
	choice := chooseNodes(command, "wait for the nodes that have these labels", false)
	var timeout time.Duration
	timeoutFlag(command, &timeout, "how long a node may take to come back")
	next := command.Flags().Bool("next", false, "if a node is in service, wait for its next reboot")
	command.RunE = func(command *cobra.Command, _ []string) error {
		poll, nodes, err := p.readChosen(command.Context(), choice, timeout)
		if err != nil {
			return err
		}
		if *next {
			return p.await(command, "wait", nodes, poll.WaitForNextReboot)
		}
		return p.await(command, "wait", nodes, poll.Wait)
	}
	return command
}

func (p *plugin) readChosen(ctx context.Context, choice *rollout.Choice, timeout time.Duration) (rollout.Poll, []*corev1.Node, error) {
	c, err := p.connect()
	if err != nil {
		return rollout.Poll{}, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, max(timeout, time.Second))
	defer cancel()
	nodes, err := readNodes(ctx, c, *choice)
	return rollout.Poll{Cluster: c, Timeout: timeout, Nodes: len(nodes)}, nodes, err
}

// follow returns a node's last step, and shows those before it.
type follow func(ctx context.Context, node *corev1.Node, show func(rollout.Progress)) rollout.Progress

// await shows the nodes' ways back, side by side.
func (p *plugin) await(command *cobra.Command, action nodeapi.Action, nodes []*corev1.Node, follow follow) error {
	result := rollout.Result{Action: action, Nodes: make([]rollout.Progress, len(nodes))}
	progress := newBoard(p.commentary(command), result)
	var work sync.WaitGroup
	for i, node := range nodes {
		work.Go(func() {
			result.Nodes[i] = follow(command.Context(), node, progress.Show)
			progress.Show(result.Nodes[i])
		})
	}
	work.Wait()
	progress.close()
	var errs []error
	for _, last := range result.Nodes {
		switch last.Step {
		case rollout.Back, rollout.InService:
		case rollout.Gone:
			errs = append(errs, fmt.Errorf("%s: its Node has been deleted", last.Node))
		case rollout.Failed:
			errs = append(errs, fmt.Errorf("%s: %s", last.Node, last.Detail))
		default:
			errs = append(errs, fmt.Errorf("%s: interrupted before the node was back", last.Node))
		}
	}
	result.Completed = len(errs) == 0
	return p.conclude(command, result, errors.Join(errs...))
}
