package main

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/term"
)

type nodeList struct {
	Nodes []nodeapi.Node `json:"nodes"`
	// columns are the labels to show, and labels has those of each node.
	columns []string
	labels  map[string]map[string]string
}

func (p *plugin) nodesCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "nodes [NODE...]",
		Aliases: []string{"node"},
		Short:   "Show which nodes are protected, and how long each could take to shut down",
		Long: `Show one row for each node. PODS GET is the longest grace period that an ordinary
pod is sure to get there. LONGEST is how long the pods that it has now could take to
stop, and CUT SHORT counts those that would get less time than they ask for. STATE
says whether the node is in service, and which pods it is missing since it came back.`,
		Example:           "  kubectl gracebridge nodes\n  kubectl gracebridge nodes -l pool=gpu --check",
		ValidArgsFunction: p.completeNodes,
	}
	options := selectorFlags(command)
	check := command.Flags().Bool("check", false,
		"exit with the status 1 if any node is not protected or not in service, or if no node is found")
	columns := command.Flags().StringSliceP("label-columns", "L", nil, "show these labels, each in a column")
	command.RunE = func(command *cobra.Command, args []string) error {
		names := namesIn(nodeKinds, args...)
		c, err := p.connect()
		if err != nil {
			return err
		}
		list := nodeList{Nodes: []nodeapi.Node{}, columns: *columns, labels: map[string]map[string]string{}}
		if err := cluster.Each(command.Context(), c, c.Core.Nodes().List, *options, func(node *corev1.Node) {
			if len(args) == 0 || slices.Contains(names, node.Name) {
				list.Nodes, list.labels[node.Name] = append(list.Nodes, nodeapi.Read(node, c.Now())), node.Labels
			}
		}); err != nil {
			return err
		}
		errs := []error{write(command, p.format, list, func(out term.Terminal, list nodeList) error {
			if len(list.Nodes) == 0 {
				command.PrintErrln("No nodes found.")
				return nil
			}
			return printNodes(out, list, p.format == wide, c.Now())
		})}
		for _, name := range names {
			if !slices.ContainsFunc(list.Nodes, func(n nodeapi.Node) bool { return n.Name == name }) {
				errs = append(errs, fmt.Errorf("the node %s was not found", name))
			}
		}
		if *check {
			errs = append(errs, requireFit(list.Nodes))
		}
		return errors.Join(errs...)
	}
	return command
}

func requireFit(nodes []nodeapi.Node) error {
	unprotected := slices.DeleteFunc(slices.Clone(nodes), func(n nodeapi.Node) bool { return n.Protected })
	switch away := slices.DeleteFunc(slices.Clone(nodes), nodeapi.Node.Available); {
	// A mistyped selector must not open a maintenance window.
	case len(nodes) == 0:
		return errors.New("no node was checked")
	case len(unprotected) > 0:
		return fmt.Errorf("not protected: %d of %d nodes, such as %s", len(unprotected), len(nodes), unprotected[0].Name)
	case len(away) > 0:
		return fmt.Errorf("not in service: %d of %d nodes, such as %s (%s)", len(away), len(nodes), away[0].Name, away[0].DescribeState())
	default:
		return nil
	}
}

const none = "-"

func describeProtection(protected bool, reason string) string {
	if protected {
		return "yes"
	}
	return "no: " + reason
}

func printNodes(out term.Terminal, list nodeList, wide bool, now time.Time) error {
	nodes := list.Nodes
	header := []string{"NAME", "STATUS", "PROTECTED", "PODS GET", "LONGEST", "CUT SHORT", "LAST DRAIN", "STATE"}
	if wide {
		header = append(header, "VERSION", "MODE", "HEARTBEAT", "MESSAGE")
	}
	ago := func(t time.Time) string { return duration.ShortHumanDuration(max(now.Sub(t), 0)) + " ago" }
	rows := make([]term.Row, len(nodes))
	for i, n := range nodes {
		status, promise, longest, cutShort, last, version, heartbeat := "NotReady", none, none, none, none, none, none
		if n.Ready {
			status = "Ready"
		}
		if n.Cordoned {
			status += ",SchedulingDisabled"
		}
		if n.Promise != nil {
			promise = n.Promise.String()
		}
		if n.Plan != nil {
			longest, cutShort, version = n.Plan.Longest.String(), strconv.Itoa(n.Plan.PodsCutShort), fmt.Sprintf("%.40s", n.Plan.Version)
		}
		if d := n.LastDrain; d != nil {
			last = fmt.Sprintf("%.20s %s, %d killed", d.Outcome, ago(d.EndedAt), d.Killed)
		}
		if len(n.Unreadable) > 0 && n.LastDrain == nil {
			last = "unreadable: see -o wide"
		}
		if !n.Heartbeat.IsZero() {
			heartbeat = ago(n.Heartbeat)
		}
		message := cmp.Or(strings.Join(n.Unreadable, "; "), n.Message)
		// One node's long reason must not widen every row.
		protection := describeProtection(n.Protected, fmt.Sprintf("%.40s", n.Reason))
		rows[i].Cells = []string{n.Name, status, protection, promise, longest, cutShort, last, n.DescribeState()}
		if wide {
			rows[i].Cells = append(rows[i].Cells, version, fmt.Sprintf("%.10s", cmp.Or(n.Mode, none)), heartbeat, message)
		}
		for _, key := range list.columns {
			rows[i].Cells = append(rows[i].Cells, list.labels[n.Name][key])
		}
	}
	for _, key := range list.columns {
		header = append(header, strings.ToUpper(path.Base(key)))
	}
	return out.Print(header, rows)
}
