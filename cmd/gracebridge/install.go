package main

import (
	"cmp"
	"context"
	"fmt"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"gracebridge/internal/bridge"
	"gracebridge/internal/config"
	"gracebridge/internal/install"
	"gracebridge/internal/node/systemd"
	"gracebridge/internal/safefile"
	"gracebridge/internal/term"
)

func (a *app) installCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "install",
		Short: "Protect this node, without restarting a container",
		Long: `Detect the node, put the programs and units in place, start them, and check the
result. Run it again to upgrade, to apply a new configuration or to change the
mode. Every mode has the drain, repair and, where the runtime has it on, NRI.

  auto   adds nothing, and touches kubelet only to leave proxy mode
  proxy  points kubelet at the proxy and restarts it, or rolls back
  runc   prints the runtime's lines for the wrapper
  hook   sets up the OCI hook, or prints containerd's lines for it

--replace-kubelet-shutdown holds for later runs too, until one sets it to false.
That, or uninstall, restores kubelet's files. Needs root.`,
		Example: "  gracebridge install --dry-run\n  gracebridge install --mode proxy",
		Args:    cobra.NoArgs,
	}
	var options install.Options
	var binDir config.Path
	command.Flags().Var(&options.Mode, "mode", "the way in (default: the installed one, or auto)")
	command.Flags().Var(&binDir, "bin-dir", "put the programs here (default /usr/local/bin, unless they are in such a place)")
	configFrom := command.Flags().String("config-from", "", "make `FILE` the node's configuration, if it is good")
	replace := command.Flags().Bool("replace-kubelet-shutdown", false, "turn off kubelet's own graceful shutdown, and restart kubelet")
	dryRun, enter := dryRunFlag(command), hostRootFlag(command)

	command.RunE = func(command *cobra.Command, _ []string) error {
		// Both may be in a container that we are about to leave.
		programs, err := install.ReadPrograms()
		if err == nil && *configFrom != "" {
			options.NewConfig, err = safefile.Read(*configFrom, config.MaxFileSize)
		}
		if err = cmp.Or(err, needRoot()); err == nil {
			err = enter()
		}
		if err != nil {
			return err
		}
		if command.Flags().Changed("host-root") {
			programs.Dir = ""
		}
		c, err := a.configFile().LoadOrFallBack()
		if err != nil && options.NewConfig == nil {
			_, err = a.config()
			return err
		}

		if usual := config.PathsUnder(a.paths.Root); a.paths != usual {
			command.PrintErrf("Warning: the units use %s and %s, whatever --config and --state-dir say; see --config-from.\n", usual.Config, usual.StateDir)
		}
		if command.Flags().Changed("replace-kubelet-shutdown") {
			options.ReplaceKubeletShutdown = replace
		}
		options.BinDir, options.Endpoint = string(binDir), a.runtimeEndpoint
		err = a.withInstaller(command, a.withFlags(c), *dryRun, func(ctx context.Context, in *install.Installer) error {
			in.Programs = programs
			return in.Install(ctx, options)
		})
		if err != nil || *dryRun {
			return err
		}
		return a.checkInstalled(command)
	}
	return command
}

func dryRunFlag(command *cobra.Command) *bool {
	return command.Flags().Bool("dry-run", false, "show the changes as a diff, and make none")
}

func (a *app) withInstaller(command *cobra.Command, c config.Config, dryRun bool, task func(context.Context, *install.Installer) error) error {
	// When an SSH session ends, the run must live to roll back, with nowhere to print.
	ctx := command.Context()
	if !signal.Ignored(syscall.SIGHUP) {
		var stop func()
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	signal.Ignore(syscall.SIGPIPE)

	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	connect := func(ctx context.Context) (install.Systemd, error) {
		manager, err := systemd.Connect(ctx, a.paths.Root)
		return bridge.Manager{Manager: manager}, err
	}
	return task(ctx, &install.Installer{Config: c, Paths: a.paths, Connect: connect, DryRun: dryRun, Out: command.OutOrStdout()})
}

func (a *app) checkInstalled(command *cobra.Command) error {
	c, err := a.config()
	if err != nil {
		return err
	}
	d := a.diagnose(command.Context(), c)
	command.Println()
	if err := printDiagnosis(term.Detect(command.OutOrStdout()), d); err != nil || d.Protected {
		return err
	}
	return fmt.Errorf("installed, but %w yet", errUnprotected)
}
