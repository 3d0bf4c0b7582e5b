package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/term"
	"gracebridge/internal/view"
	"gracebridge/internal/wait"
)

func (p *plugin) podsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "pods [POD...]",
		Aliases: []string{"pod"},
		Short:   "Show how each pod of a namespace would end if its node shut down",
		Long: `Show the time that each pod would get, whether it moves to another node, and what is
wrong with it. GETS NOW is with the pods that its node has now, and GETS AT LEAST holds
whatever other pods come. It needs only the right to list the pods. With the right to
list Nodes, it also knows each node's settings, and whether the node is protected.`,
		Example:           "  kubectl gracebridge pods -n training --check",
		ValidArgsFunction: p.completePods,
	}
	options := selectorFlags(command)
	all := command.Flags().BoolP("all-namespaces", "A", false, "show the pods of every namespace")
	check := command.Flags().Bool("check", false, "exit with the status 1 if any pod has a problem, or if no pod is found")
	timeout := 5 * time.Minute
	command.Flags().Var((*term.PositiveDuration)(&timeout), "timeout",
		"how long --check waits for new pods to be ready, and for their nodes to look at them")
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx, names := command.Context(), namesIn(podKinds, args...)
		c, namespace, err := p.connectToNamespace()
		if err != nil {
			return err
		}
		if *all {
			namespace = metav1.NamespaceAll
		}
		list := func() ([]*corev1.Pod, error) {
			pods, err := c.LivePods(ctx, namespace, *options)
			if err != nil || len(args) == 0 {
				return pods, err
			}
			return named(pods, names)
		}
		pods, err := list()
		var unjudged []string
		if *check && err == nil {
			pods, unjudged, err = awaitJudgement(command, pods, list, timeout, c.Now)
		}
		if err != nil {
			return err
		}
		nodes, err := c.Nodes(ctx)
		hidden := apierrors.IsForbidden(err)
		if err != nil && !hidden {
			return err
		}
		rows := describePods(pods, nodes, hidden, c.Now())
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
		return requireHealthy(rows, unjudged)
	}
	return command
}

func named(pods []*corev1.Pod, names []string) ([]*corev1.Pod, error) {
	for _, name := range names {
		if !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == name }) {
			return nil, fmt.Errorf("the pod %s was not found, or has finished", name)
		}
	}
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !slices.Contains(names, pod.Name) }), nil
}

// awaitJudgement returns the latest list, and names those of the first that are still not judged. It
// does not wait for pods that come later, or it would never end in a namespace that is busy.
func awaitJudgement(
	command *cobra.Command, first []*corev1.Pod, list func() ([]*corev1.Pod, error), timeout time.Duration, now func() time.Time,
) (pods []*corev1.Pod, unjudged []string, err error) {
	ctx, cancel := context.WithTimeout(command.Context(), timeout)
	defer cancel()
	awaited := map[types.UID]bool{}
	for _, pod := range first {
		awaited[pod.UID] = true
	}
	say := sync.OnceFunc(func() { command.PrintErrln("Waiting for the nodes to look at the newest pods.") })
	for pods = first; err == nil; pods, err = list() {
		unjudged = nil
		for _, pod := range pods {
			if awaited[pod.UID] && pod.DeletionTimestamp == nil && !isJudged(pod, now()) {
				unjudged = append(unjudged, pod.Name)
			}
		}
		if len(unjudged) == 0 {
			break
		}
		say()
		if !wait.For(ctx, 5*time.Second) {
			break
		}
	}
	return pods, unjudged, err
}

func requireHealthy(rows []podRow, unjudged []string) error {
	switch troubled := slices.DeleteFunc(slices.Clone(rows), func(row podRow) bool { return len(row.Problems) == 0 }); {
	// A mistyped selector must not pass.
	case len(rows) == 0:
		return errors.New("no pod was checked")
	case len(troubled) > 0:
		return fmt.Errorf("%d of %d pods would not end well, such as %s", len(troubled), len(rows), troubled[0].Name)
	case len(unjudged) > 0:
		return fmt.Errorf("%d of %d pods could not be judged, such as %s: a pod must have been ready for %s",
			len(unjudged), len(rows), unjudged[0], term.Seconds(nodeapi.FaultsDelay))
	default:
		return nil
	}
}

func printPods(out term.Terminal, pods []podRow, namespaces, wide, nodesHidden bool) error {
	header := []string{
		"NAMESPACE", "NAME", "NODE", "PROTECTED", "PHASE", "ASKED", "GETS AT LEAST", "GETS NOW", "AT A POWER-OFF", "PROBLEMS", "REMARK",
	}
	hidden := map[string]bool{
		"NAMESPACE": !namespaces, "REMARK": !wide,
		"PROTECTED": nodesHidden, "PHASE": nodesHidden, "GETS AT LEAST": nodesHidden,
	}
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
			cmp.Or(pod.Phase, none), pod.Asked.String(), worst, allowance, route,
			cmp.Or(strings.Join(slices.Compact(codes), ","), "none"), remark,
		})
	}
	err := out.Print(shown(header), rows)
	if nodesHidden {
		details = append(details,
			"You may not list Nodes, so this assumes that each node has gracebridge, and that a pod could run on another.")
	}
	if len(details) > 0 {
		fmt.Fprintln(out)
	}
	for _, line := range details {
		fmt.Fprintln(out, term.Clean(line))
	}
	return err
}
