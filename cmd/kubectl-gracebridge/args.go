package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/plugin/rollout"
)

// How kubectl's users write these kinds before a name.
var (
	nodeKinds = []string{"node", "nodes", "no"}
	podKinds  = []string{"pod", "pods", "po"}
)

// namesIn takes names, or KIND/NAME, that are separated by commas or white space, as in "$(cat names.txt)".
func namesIn(kinds []string, texts ...string) (names []string) {
	// An editor on Windows begins its files with a byte order mark.
	isSeparator := func(r rune) bool { return r == ',' || r == '\ufeff' || unicode.IsSpace(r) }
	for name := range strings.FieldsFuncSeq(strings.Join(texts, ","), isSeparator) {
		if kind, rest, qualified := strings.Cut(name, "/"); qualified && slices.Contains(kinds, strings.ToLower(kind)) {
			name = rest
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// oneNode is the Args of a command that takes one node.
func oneNode(command *cobra.Command, args []string) error {
	return cobra.ExactArgs(1)(command, namesIn(nodeKinds, args...))
}

func nodeIn(args []string) string { return namesIn(nodeKinds, args...)[0] }

// dryRun is a flag that takes kubectl's values too. A dry run always asks the API server, and never changes anything.
type dryRun bool

func (d *dryRun) Set(text string) error {
	*d = dryRun(slices.Contains([]string{"true", "client", "server"}, text))
	if !*d && text != "false" && text != "none" {
		return errors.New("expected none, client or server")
	}
	return nil
}

func (d *dryRun) String() string { return strconv.FormatBool(bool(*d)) }

func (*dryRun) Type() string { return "bool" }

func (d *dryRun) addTo(command *cobra.Command, usage string) {
	command.Flags().VarPF(d, "dry-run", "", usage).NoOptDefVal = "true"
}

// chooseNodes adds --selector, and makes the command take either that or names. One that is optional takes neither too.
func chooseNodes(command *cobra.Command, usage string, optional bool) *rollout.Choice {
	choice, selector := new(rollout.Choice), command.Flags().StringP("selector", "l", "", usage)
	command.Args = func(command *cobra.Command, args []string) (err error) {
		choice.Names = namesIn(nodeKinds, args...)
		if choice.Selector, err = labels.Parse(*selector); err != nil {
			return fmt.Errorf("--selector: %w", err)
		}
		named, selected := len(choice.Names) > 0, !choice.Selector.Empty()
		// A variable that is empty by mistake must not choose every node.
		missing := !named && !selected && !optional
		if missing || named && selected {
			return errors.New("give either the names of nodes, or --selector")
		}
		return command.ValidateFlagGroups()
	}
	return choice
}

// readNodes needs the right to list Nodes only for a selector.
func readNodes(ctx context.Context, client cluster.Client, choice rollout.Choice) (nodes []*corev1.Node, err error) {
	for _, name := range choice.Names {
		node, err := client.Node(ctx, name)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, node)
	}
	if len(choice.Names) == 0 {
		nodes, err = client.Nodes(ctx)
		nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return !choice.Has(node) })
	}
	if err == nil && len(nodes) == 0 {
		err = errors.New("no node was chosen")
	}
	return nodes, err
}

// commandFlag is a flag that takes one of the operator's commands.
type commandFlag struct {
	commands rollout.Commands
	hook     rollout.Hook
}

// Set refuses what a variable that is not set would give, or the nodes would be rebooted without their upgrade.
func (f commandFlag) Set(text string) error {
	if strings.TrimSpace(text) == "" {
		return errors.New("expected a command")
	}
	if f.commands[f.hook] != "" {
		return errors.New("expected only one; join several with &&")
	}
	f.commands[f.hook] = text
	return nil
}

func (f commandFlag) String() string { return f.commands[f.hook] }

func (commandFlag) Type() string { return "COMMAND" }
