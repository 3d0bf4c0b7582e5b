package main

import (
	"errors"

	"github.com/spf13/cobra"

	"gracebridge/internal/term"
)

// outputFormat is the -o flag of the commands that only read.
type outputFormat string

func outputFlag(command *cobra.Command) *outputFormat {
	format := outputFormat("text")
	command.Flags().VarP(&format, "output", "o", "the output's format")
	return &format
}

func (f *outputFormat) Set(text string) error {
	if text != "text" && text != "json" {
		return errors.New("expected text or json")
	}
	*f = outputFormat(text)
	return nil
}

func (f *outputFormat) String() string { return string(*f) }

func (*outputFormat) Type() string { return "text|json" }

// write prints the value as JSON, or as text does.
func write[T any](command *cobra.Command, format *outputFormat, value T, text func(term.Terminal, T) error) error {
	if *format == "json" {
		return term.WriteJSON(command.OutOrStdout(), value)
	}
	return text(term.Detect(command.OutOrStdout()), value)
}
