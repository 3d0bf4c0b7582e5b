package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"
)

// positiveDuration is a flag.
type positiveDuration time.Duration

func budgetFlag(command *cobra.Command, value *time.Duration) {
	command.Flags().Var((*positiveDuration)(value), "budget", "the time for all pods together (default: shutdownGracePeriod)")
}

func (b *positiveDuration) Set(text string) error {
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 {
		return errors.New("expected a positive duration such as 90s")
	}
	*b = positiveDuration(d)
	return nil
}

func (b *positiveDuration) String() string {
	if *b == 0 {
		return ""
	}
	return time.Duration(*b).String()
}

func (*positiveDuration) Type() string { return "DURATION" }
