package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/term"
	"gracebridge/internal/view"
	"gracebridge/internal/wait"
)

func (p *plugin) podsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "pods",
		Aliases: []string{"pod"},
		Short:   "Show how each pod of a namespace would end if its node shut down",
		Long: `Show the time that each pod would get, whether it moves to another node, and what is
wrong with it. ALLOWANCE is with the pods that its node has now, and WORST CASE holds
whatever other pods come. It needs only the right to list the pods. With the right to
list Nodes, it also knows each node's settings, and whether the node is protected.`,
		Example:           "  kubectl gracebridge pods -n training --check",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	options := selectorFlags(command)
	all := command.Flags().BoolP("all-namespaces", "A", false, "show the pods of every namespace")
	check := command.Flags().Bool("check", false, "exit with the status 1 if any pod has a problem, or if there is none; first wait for the nodes to look at new pods")
	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx := command.Context()
		c, namespace, err := p.connectToNamespace()
		if err != nil {
			return err
		}
		if *all {
			namespace = metav1.NamespaceAll
		}
		pods, err := c.LivePods(ctx, namespace, *options)
		if left := untilJudged(pods, time.Now()); *check && left > 0 && err == nil {
			command.PrintErrf("Waiting %s for the nodes to look at the newest pods.\n", term.Seconds(left.Round(time.Second)))
			wait.For(ctx, left)
			pods, err = c.LivePods(ctx, namespace, *options)
		}
		if err != nil {
			return err
		}
		nodes, err := c.Nodes(ctx)
		hidden := apierrors.IsForbidden(err)
		if err != nil && !hidden {
			return err
		}
		rows := describePods(pods, nodes, hidden, time.Now())
		err = write(command, p.format, podList{rows}, func(out term.Terminal, _ podList) error {
			if len(rows) == 0 {
				command.PrintErrln("No pods found.")
				return nil
			}
			return printPods(out, rows, *all, p.format == wide, hidden)
		})
		if err != nil || !*check {
			return err
		}
		return requireHealthy(rows)
	}
	return command
}

func untilJudged(pods []*corev1.Pod, now time.Time) (left time.Duration) {
	for _, pod := range pods {
		left = max(left, untilPodIsJudged(pod, now))
	}
	return left
}

func requireHealthy(rows []podRow) error {
	switch troubled := slices.DeleteFunc(slices.Clone(rows), func(row podRow) bool { return len(row.Problems) == 0 }); {
	// A mistyped selector must not pass.
	case len(rows) == 0:
		return errors.New("no pod was checked")
	case len(troubled) > 0:
		return fmt.Errorf("%d of %d pods would not end well, such as %s", len(troubled), len(rows), troubled[0].Name)
	default:
		return nil
	}
}

func printPods(out term.Terminal, pods []podRow, namespaces, wide, nodesHidden bool) error {
	header := []string{"NAMESPACE", "NAME", "NODE", "PROTECTED", "PHASE", "ASKED", "WORST CASE", "ALLOWANCE", "AT A POWER-OFF", "PROBLEMS", "REMARK"}
	hidden := map[string]bool{"NAMESPACE": !namespaces, "REMARK": !wide, "PROTECTED": nodesHidden, "PHASE": nodesHidden, "WORST CASE": nodesHidden}
	shown := func(cells []string) (kept []string) {
		for i, cell := range cells {
			if !hidden[header[i]] {
				kept = append(kept, cell)
			}
		}
		return kept
	}
	rows, details := make([]term.Row, len(pods)), []string{}
	for i, pod := range pods {
		worst, allowance, route, remark := none, none, none, pod.Problem
		if p := pod.Plan; p != nil {
			worst, allowance, route, remark = p.WorstCase.String(), p.Allowance.String(), view.Route(*p), p.Remedy
			if p.CutShort {
				allowance, remark = allowance+" (cut short)", "limited by: "+string(p.LimitedBy)
			}
		}
		var codes []string
		for _, problem := range pod.Problems {
			codes = append(codes, problem.Code)
			name := pod.Name
			if namespaces {
				name = pod.Namespace + "/" + name
			}
			details = append(details, name+": "+problem.Text, "  Fix: "+problem.Fix+".")
		}
		if len(codes) == 0 && pod.Unjudged {
			codes = []string{"not known yet"}
		}
		rows[i].Cells = shown([]string{
			pod.Namespace, pod.Name, cmp.Or(pod.Node, none), describeProtection(pod.Protected, fmt.Sprintf("%.40s", pod.Reason)),
			cmp.Or(pod.Phase, none), pod.Asked.String(), worst, allowance, route, cmp.Or(strings.Join(slices.Compact(codes), ","), "none"), remark,
		})
	}
	err := out.Print(shown(header), rows)
	if nodesHidden {
		details = append(details, "You may not list Nodes, so this assumes that each node has gracebridge, and that a pod could run on another.")
	}
	if len(details) > 0 {
		fmt.Fprintln(out)
	}
	for _, line := range details {
		fmt.Fprintln(out, term.Clean(line))
	}
	return err
}
