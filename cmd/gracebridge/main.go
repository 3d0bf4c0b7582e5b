// Command gracebridge makes a node's shutdown honour its pods' grace periods.
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"gracebridge/internal/term"
)

// usageError is a mistake in the command line that only a command could see.
type usageError struct{ error }

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()

	app := newApp()
	command, err := app.rootCommand().ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	for line := range strings.SplitSeq("gracebridge: "+err.Error(), "\n") {
		fmt.Fprintln(os.Stderr, term.Clean(line))
	}
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
		fmt.Fprintf(os.Stderr, "'%s' needs root.\n", command.CommandPath())
	}
	if !app.parsed || errors.As(err, new(usageError)) {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", command.CommandPath())
		return 2
	}
	return 1
}
