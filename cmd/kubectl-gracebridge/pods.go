package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/fleet"
	"gracebridge/internal/plan"
	"gracebridge/internal/term"
	"gracebridge/internal/view"
)

type podList struct {
	Pods []podRow `json:"pods"`
}

// podRow is what a pod would get if its node shut down now.
type podRow struct {
	Namespace string       `json:"namespace"`
	Name      string       `json:"name"`
	Node      string       `json:"node,omitempty"`
	Asked     term.Seconds `json:"askedSeconds"`
	// Protected and Reason are its node's.
	Protected bool   `json:"protected"`
	Reason    string `json:"reason"`
	// Plan is nil if its node has none to show. Problem then says why.
	Phase   string           `json:"phase,omitempty"`
	Plan    *plan.PlannedPod `json:"plan,omitempty"`
	Problem string           `json:"problem,omitempty"`
}

func (p *plugin) podsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "pods",
		Aliases: []string{"pod"},
		Short:   "Show how long each pod of a namespace would get if its node shut down",
		Long: `Show the time that each pod would get. ALLOWANCE is with the pods that its node has
now, and WORST CASE holds whatever other pods come. The last column says whether the
pod moves to another node. Besides the pods, it needs to list the cluster's Nodes.`,
		Example: "  kubectl gracebridge pods -n training",
		Args:    cobra.NoArgs,
	}
	options := selectorFlags(command)
	all := command.Flags().BoolP("all-namespaces", "A", false, "show the pods of every namespace")
	command.RunE = func(command *cobra.Command, _ []string) error {
		c, err := p.connect()
		namespace := metav1.NamespaceAll
		if err == nil && !*all {
			namespace, _, err = p.kubectl.ToRawKubeConfigLoader().Namespace()
		}
		if err != nil {
			return err
		}
		pods, err := c.LivePods(command.Context(), namespace, *options)
		if err != nil {
			return err
		}
		nodes, err := c.Nodes(command.Context())
		if apierrors.IsForbidden(err) {
			return fmt.Errorf("%w\nEach node publishes its plan on its Node, so ask an administrator for the right to list Nodes", err)
		} else if err != nil {
			return err
		}
		rows := newPodRows(pods)
		for _, node := range nodes {
			rows.fillIn(node, nodes)
		}
		return write(command, p.format, podList{rows.all}, func(out term.Terminal, list podList) error {
			if len(list.Pods) == 0 {
				command.PrintErrln("No pods found.")
				return nil
			}
			return printPods(out, list.Pods, *all, p.format == wide)
		})
	}
	return command
}

// podRows collects the rows as the Nodes go by.
type podRows struct {
	all    []podRow
	byUID  map[string]*podRow
	byNode map[string][]*corev1.Pod
}

func newPodRows(pods []*corev1.Pod) podRows {
	rows := podRows{make([]podRow, len(pods)), map[string]*podRow{}, map[string][]*corev1.Pod{}}
	for i, pod := range pods {
		rows.all[i] = podRow{Namespace: pod.Namespace, Name: pod.Name, Node: pod.Spec.NodeName, Asked: term.Seconds(plan.FromAPI(pod).Asked()), Reason: "no-node"}
		rows.byUID[string(pod.UID)], rows.byNode[pod.Spec.NodeName] = &rows.all[i], append(rows.byNode[pod.Spec.NodeName], pod)
	}
	return rows
}

func (r podRows) fillIn(node *corev1.Node, all []*corev1.Node) {
	pods := r.byNode[node.Name]
	if len(pods) == 0 {
		return
	}
	state := fleet.Read(node, time.Now())
	planned, err := planFor(plan.PowerOff, node, state, pods, all)
	for _, pod := range pods {
		row := r.byUID[string(pod.UID)]
		if row.Protected, row.Reason = state.Protected, state.Reason; err != nil {
			row.Problem = "Its node has no plan to show: " + err.Error()
		}
	}
	for _, phase := range planned.Phases {
		for _, pod := range phase.Pods {
			r.byUID[pod.UID].Phase, r.byUID[pod.UID].Plan = phase.Name, &pod
		}
	}
}

func printPods(out term.Terminal, pods []podRow, namespaces, wide bool) error {
	header := []string{"NAMESPACE", "NAME", "NODE", "PROTECTED", "PHASE", "ASKED", "WORST CASE", "ALLOWANCE", "AT A POWER-OFF", "REMARK"}
	first, end := 1, len(header)-1
	if namespaces {
		first = 0
	}
	if wide {
		end = len(header)
	}
	rows := make([]term.Row, len(pods))
	for i, pod := range pods {
		worst, allowance, route, remark := none, none, none, pod.Problem
		if p := pod.Plan; p != nil {
			worst, allowance, route, remark = p.WorstCase.String(), p.Allowance.String(), view.Route(*p), p.Remedy
			if p.CutShort {
				allowance, remark = allowance+" (cut short)", "limited by: "+string(p.LimitedBy)
			}
		}
		rows[i].Cells = []string{
			pod.Namespace, pod.Name, cmp.Or(pod.Node, none), describeProtection(pod.Protected, fmt.Sprintf("%.40s", pod.Reason)),
			cmp.Or(pod.Phase, none), pod.Asked.String(), worst, allowance, route, remark,
		}[first:end]
	}
	return out.Print(header[first:end], rows)
}
