package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
	"gracebridge/internal/view"
)

type reportList struct {
	Reports []*report.Report `json:"reports"`
}

func (a *app) reportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "report [ID]",
		Short: "Show what happened at the last shutdown",
		Long: `Show the report of the last drain, or of an earlier one. In the timeline, ░ is a
preStop hook and █ is the time from then to the container's end. ▒ is a wait for
an eviction or for a volume. Needs root.`,
		Example: "  gracebridge report\n  gracebridge report --list",
		Args:    cobra.MaximumNArgs(1),
	}
	format := outputFlag(command)
	list := command.Flags().Bool("list", false, "list the reports, newest first")
	command.RunE = func(command *cobra.Command, args []string) error {
		if *list && len(args) > 0 {
			return usageError{errors.New("--list takes no ID")}
		}
		if _, err := a.config(); err != nil {
			return err
		}
		history := journal.HistoryAt(a.paths)
		if !*list {
			r, err := history.Load(strings.Join(args, ""))
			if err != nil {
				return err
			}
			return write(command, format, r, func(out term.Terminal, r *report.Report) error { return view.Report(out, r, r.Summary()) })
		}

		ids, err := history.IDs()
		all, errs := reportList{[]*report.Report{}}, []error{err}
		for _, id := range ids {
			r, err := history.Load(id)
			errs = append(errs, err)
			if err == nil {
				all.Reports = append(all.Reports, r)
			}
		}
		err = write(command, format, all, func(out term.Terminal, all reportList) error { return view.Reports(out, all.Reports) })
		return errors.Join(append(errs, err)...)
	}
	return command
}
