package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"gracebridge/internal/config"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/doctor"
	"gracebridge/internal/node/drain/worker"
	"gracebridge/internal/node/host/systemd"
	"gracebridge/internal/node/install"
	"gracebridge/internal/term"
)

var errUnprotected = errors.New("the node is not protected")

func (a *app) doctorCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Show what would go wrong at the next shutdown, and the fix",
		Long: `Run every check, whether or not gracebridge is installed. The exit status is 1 if
the node is not protected; warnings alone leave it 0. It changes nothing, and
needs root.`,
		Example: "  gracebridge doctor -o json",
		Args:    cobra.NoArgs,
	}
	format, enter, acceptPending := outputFlag(command), hostRootFlag(command), acceptPendingFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		if err := enter(); err != nil {
			return err
		}
		c, err := a.config()
		if err != nil {
			return err
		}
		d := a.diagnose(command.Context(), c)
		if err := write(command, format, d, printDiagnosis); err != nil || passes(d, *acceptPending) {
			return err
		}
		return errors.Join(errUnprotected, needRoot())
	}
	return command
}

func acceptPendingFlag(command *cobra.Command) *bool {
	return command.Flags().Bool("accept-pending", false, "also exit 0 if the node is protected from the next boot or reload")
}

func (a *app) diagnose(ctx context.Context, c config.Config) doctor.Diagnosis {
	ctx, cancel := context.WithTimeout(ctx, 2*readTimeout)
	defer cancel()
	manager, err := systemd.Connect(ctx, a.paths.Root)
	if err == nil {
		defer manager.Close()
	}
	facts := doctor.Gather(ctx, c, a.paths, doctor.Fact[doctor.Systemd]{Value: bridge.Manager{Manager: manager}, Err: err})
	facts.Installed, facts.Drained = install.Recall(a.paths), err == nil && worker.New(c, a.paths, newLogger(c)).Drained(ctx)
	return doctor.Diagnose(facts)
}

func passes(d doctor.Diagnosis, acceptPending bool) bool {
	return d.Protected || acceptPending && d.ProtectedAfterReload
}

func printDiagnosis(out term.Terminal, d doctor.Diagnosis) error {
	colours := map[doctor.Verdict]term.Colour{
		doctor.Pass: term.Green, doctor.Fail: term.Red, doctor.Warn: term.Yellow, doctor.Unknown: term.Yellow,
	}
	passed := 0
	for _, r := range d.Checks {
		if r.Verdict == doctor.Pass {
			passed++
			continue
		}
		fmt.Fprintf(out, "%s %s\n  %s\n", out.Paint(colours[r.Verdict], string(r.Verdict)), r.Code, term.Clean(r.Finding))
		if r.Fix != "" {
			fmt.Fprintln(out, "  Fix:", r.Fix)
		}
	}
	if d.Platform.Time > 0 {
		fmt.Fprintln(out, d.Platform.Describe())
	}
	conclusion, verdict := d.Conclusion()
	_, err := fmt.Fprintf(out, "%d of %d checks pass. %s\n", passed, len(d.Checks), out.Paint(colours[verdict], conclusion))
	return err
}
