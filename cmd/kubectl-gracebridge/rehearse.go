package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/resource"

	"gracebridge/internal/plan"
	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/plugin/rehearsal"
	"gracebridge/internal/term"
)

func (p *plugin) rehearseCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "rehearse (POD | KIND/NAME)",
		Short: "Evict one pod, and show how it ended",
		Long: `Evict one real pod, and show how it ended and when its replacement was ready. It
honours disruption budgets, and refuses a pod that has no controller or that would
lose local data. The exit status is 1 if the pod did not end well. It needs the
rights of the role edit in the pod's namespace, and nothing on the node.`,
		Example:           "  kubectl gracebridge rehearse deployment/shop",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: firstOnly(p.completePods),
	}
	yes := command.Flags().BoolP("yes", "y", false, "do not ask first")
	deleteData := command.Flags().Bool("delete-emptydir-data", false, "evict the pod although the data in its emptyDir volumes is lost")
	timeout := 5 * time.Minute
	command.Flags().Var((*term.PositiveDuration)(&timeout), "timeout",
		"how long to wait for the replacement, beyond the pod's grace period")
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx, out := command.Context(), p.commentary(command)
		c, namespace, err := p.connectToNamespace()
		if err != nil {
			return err
		}
		pod, err := p.findPod(ctx, c, namespace, args[0])
		if err != nil {
			return err
		}
		if err := rehearsal.Refusal(pod, *deleteData); err != nil {
			return err
		}
		r, err := rehearsal.Prepare(ctx, c, pod)
		if err != nil {
			return err
		}
		for _, service := range r.LastReplicaOf() {
			fmt.Fprintf(out, "The Service %s has no other ready pod.\n", term.Clean(service))
		}
		if plan.FactsOf(pod).RunsToCompletion() {
			fmt.Fprintln(out, "The pod's work will be interrupted, and its Job may count that as a failure.")
		}
		if !*yes {
			if err := confirm(command, "Evict "+term.Clean(pod.Name)+"?"); err != nil {
				return err
			}
		}
		result, err := r.Run(ctx, timeout, func() {
			fmt.Fprintf(out, "Evicted %s, which has %s to stop.\n", term.Clean(pod.Name), term.Seconds(plan.FromAPI(pod).Asked()))
		})
		if err != nil {
			return err
		}
		if err := write(command, p.format, result, printRehearsal); err != nil || result.Passed {
			return err
		}
		return errors.New("the pod did not end well")
	}
	return command
}

// findPod takes a pod's name, or a workload in any of the ways that kubectl does.
func (p *plugin) findPod(ctx context.Context, c cluster.Client, namespace, target string) (*corev1.Pod, error) {
	if names := namesIn(podKinds, target); len(names) == 1 && !strings.Contains(names[0], "/") {
		return c.Core.Pods(namespace).Get(ctx, names[0], metav1.GetOptions{})
	}
	found, err := resource.NewBuilder(p.kubectl).Unstructured().NamespaceParam(namespace).DefaultNamespace().
		ResourceTypeOrNameArgs(false, target).SingleResourceType().Do().Object()
	if err != nil {
		return nil, err
	}
	owner, isOne := found.(*unstructured.Unstructured)
	if !isOne {
		return nil, errors.New("give a pod's name, or KIND/NAME")
	}
	return rehearsal.PodOf(ctx, c, owner)
}

func printRehearsal(out term.Terminal, r rehearsal.Result) error {
	say := func(format string, args ...any) { fmt.Fprintln(out, term.Clean(fmt.Sprintf(format, args...))) }
	for _, service := range r.Services {
		if service.Left != nil {
			say("It left the Service %s after %s.", service.Name, service.Left)
		} else {
			say("It did not leave the Service %s.", service.Name)
		}
	}
	if r.Replacement.Ready != nil {
		say("Its replacement %s was ready after %s.", r.Replacement.Name, r.Replacement.Ready)
	}
	rows := make([]term.Row, len(r.Containers))
	for i, c := range r.Containers {
		took, code := none, none
		if c.ExitCode != nil {
			took, code = fmt.Sprintf("%s of %s", c.Took, r.Asked), strconv.Itoa(int(*c.ExitCode))
		}
		rows[i].Cells = []string{c.Name, cmp.Or(string(c.Hook), none), took, code, string(c.Outcome)}
	}
	say("")
	err := out.Print([]string{"CONTAINER", "PRESTOP", "TOOK", "EXIT CODE", "RESULT"}, rows)
	say("")
	for _, line := range append(r.Faults, r.Remarks...) {
		say("%s", line)
	}
	if r.Suggested > 0 {
		say("Try terminationGracePeriodSeconds: %d.", time.Duration(r.Suggested)/time.Second)
	}
	if r.Passed {
		fmt.Fprintln(out, out.Paint(term.Green, "The rehearsal passed."))
	} else {
		fmt.Fprintln(out, out.Paint(term.Red, "The rehearsal failed."))
	}
	return err
}
