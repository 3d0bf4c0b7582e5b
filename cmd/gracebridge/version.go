package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"gracebridge/internal/term"
)

// version is set by the Makefile.
var version = "devel"

type build struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func versionCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  gracebridge version -o json",
		Args:    cobra.NoArgs,
	}
	format := outputFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		this := build{version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
		return write(command, format, this, func(w term.Terminal, b build) error {
			_, err := fmt.Fprintf(w, "gracebridge %s (%s, %s)\n", b.Version, b.Go, b.Platform)
			return err
		})
	}
	return command
}
