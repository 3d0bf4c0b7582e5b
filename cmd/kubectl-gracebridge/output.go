package main

import (
	"errors"

	"github.com/spf13/cobra"

	"gracebridge/internal/term"
)

// format is the -o flag. It is empty for a table.
type format string

const (
	wide   format = "wide"
	asJSON format = "json"
	asYAML format = "yaml"
)

func (f *format) Set(text string) error {
	*f = format(text)
	if *f != wide && *f != asJSON && *f != asYAML {
		return errors.New("expected wide, json or yaml")
	}
	return nil
}

func (f *format) String() string { return string(*f) }

func (*format) Type() string { return "wide|json|yaml" }

// write prints the value for programs, or as table does.
func write[T any](command *cobra.Command, f format, value T, table func(term.Terminal, T) error) error {
	switch out := command.OutOrStdout(); f {
	case asJSON:
		return term.WriteJSON(out, value)
	case asYAML:
		return term.WriteYAML(out, value)
	default:
		return table(term.Detect(out), value)
	}
}
