package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"
)

// budget is a flag that takes a positive duration.
type budget time.Duration

func budgetFlag(command *cobra.Command, value *time.Duration) {
	command.Flags().Var((*budget)(value), "budget", "the time for all pods together (default: shutdownGracePeriod)")
}

func (b *budget) Set(text string) error {
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 {
		return errors.New("expected a positive duration such as 90s")
	}
	*b = budget(d)
	return nil
}

func (b *budget) String() string {
	if *b == 0 {
		return ""
	}
	return time.Duration(*b).String()
}

func (*budget) Type() string { return "DURATION" }
