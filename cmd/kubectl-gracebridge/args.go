package main

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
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
