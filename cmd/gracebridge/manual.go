//go:build manual

package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// The man pages' generator stays out of the shipped program.
func init() {
	buildCommands = append(buildCommands, func() *cobra.Command {
		command := &cobra.Command{Use: "man DIR", Hidden: true, Args: cobra.ExactArgs(1)}
		command.RunE = func(command *cobra.Command, args []string) error {
			command.Root().DisableAutoGenTag = true
			return doc.GenManTree(command.Root(), &doc.GenManHeader{Section: "8", Source: "gracebridge " + version}, args[0])
		}
		return command
	})
}
