package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"gracebridge/internal/config"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/host"
	"gracebridge/internal/node/host/systemd"
	"gracebridge/internal/node/install"
	"gracebridge/internal/safefile"
	"gracebridge/internal/term"
	"gracebridge/internal/wait"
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
		Example: "  gracebridge install --dry-run\n  gracebridge install --mode proxy\n  gracebridge install --root /mnt/image",
		Args:    cobra.NoArgs,
	}
	var (
		options      install.Options
		binDir, root config.Path
	)
	flags := command.Flags()
	flags.Var(&options.Mode, "mode", "how containers get their stop timeouts (default: the installed mode, or auto)")
	flags.Var(&binDir, "bin-dir", "put the programs here (default: where they are, or the first usual folder that can hold them)")
	flags.Var(&root, "root", "set up the machine image at `DIR`, which finishes the install when its kubelet first starts")
	configFrom := flags.String("config-from", "", "make `FILE` the node's configuration, if it is good")
	urlFrom := flags.String("notify-url-from", "", "set notify.url in the node's configuration to the content of `FILE`")
	replace := flags.Bool("replace-kubelet-shutdown", false, "turn off kubelet's own graceful shutdown, and restart kubelet")
	remoteControl := flags.Bool("remote-control", false, "set remoteControl in the node's configuration")
	awaitKubelet := flags.Bool("wait", false, "first wait until kubelet has started")
	dryRun, enter, acceptPending := dryRunFlag(command), hostRootFlag(command), acceptPendingFlag(command)

	command.RunE = func(command *cobra.Command, _ []string) error {
		needsLiveNode := flags.Changed("host-root") || *awaitKubelet || a.runtimeEndpoint != ""
		if root != "" && needsLiveNode {
			return usageError{errors.New("--root is for a machine that is not running, " +
				"and cannot be used with --host-root, --wait or --runtime-endpoint")}
		}
		// These may be outside the root that we are about to enter.
		programs, err := install.ReadPrograms()
		if err == nil && *configFrom != "" {
			options.NewConfig, err = safefile.Read(*configFrom, config.MaxFileSize)
		}
		if err == nil && *urlFrom != "" {
			options.NotifyURL, err = readURL(*urlFrom)
		}
		if err = cmp.Or(err, needRoot()); err == nil {
			err = enter()
		}
		if flags.Changed("host-root") {
			programs.Dir = ""
		}
		if err == nil && root != "" && root != "/" {
			programs.Dir, err = enterImage(string(root), programs.Dir)
		}
		if err == nil && *awaitKubelet {
			err = a.awaitKubelet(command)
		}
		if err != nil {
			return err
		}
		c, err := a.configFile().LoadOrFallBack()
		if err != nil && options.NewConfig == nil {
			if c, err = a.config(); err != nil {
				return err
			}
		}

		if usual := config.PathsUnder(a.paths.Root); a.paths != usual {
			command.PrintErrf("Warning: the units use %s and %s, whatever --config and --state-dir say; see --config-from.\n",
				usual.Config, usual.StateDir)
		}
		if flags.Changed("replace-kubelet-shutdown") {
			options.ReplaceKubeletShutdown = replace
		}
		if flags.Changed("remote-control") {
			options.RemoteControl = remoteControl
		}
		options.BinDir, options.Endpoint = string(binDir), a.runtimeEndpoint
		err = a.withInstaller(command, a.withFlags(c), *dryRun, func(ctx context.Context, in *install.Installer) error {
			in.Programs, in.CanHoldPrograms, in.Repeated = programs, install.CanHoldPrograms, flags.Changed("host-root")
			if root == "" {
				return in.Install(ctx, options)
			}
			if err := in.InstallImage(options); err != nil || *dryRun || root != "/" {
				return err
			}
			return in.StartFirstBoot(ctx)
		})
		if err != nil || *dryRun || root != "" {
			return err
		}
		return a.checkInstalled(command, *acceptPending)
	}
	return command
}

func readURL(path string) (*config.SecretURL, error) {
	text, err := safefile.Read(path, config.MaxFileSize)
	if err != nil {
		return nil, err
	}
	url := new(config.SecretURL)
	if err := url.Set(strings.TrimSpace(string(text))); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return url, nil
}

// enterImage returns where a folder is in the image, or "" if it is outside.
func enterImage(root, dir string) (string, error) {
	if _, err := os.Stat(filepath.Join(root, "etc")); err != nil {
		return "", fmt.Errorf("%s is not the root of a machine image: %w", root, err)
	}
	inside, isInside := strings.CutPrefix(dir, root+"/")
	if !isInside {
		return "", enterRoot(root)
	}
	return "/" + inside, enterRoot(root)
}

// awaitKubelet reads the configuration each time, because cloud-init may be about to write it.
func (a *app) awaitKubelet(command *cobra.Command) error {
	started := func() bool {
		c, _ := a.configFile().LoadOrFallBack()
		return host.KubeletHasStarted(c, a.paths)
	}
	if !started() {
		command.Println("Waiting for kubelet to start.")
	}
	for !started() {
		if !wait.For(command.Context(), 2*time.Second) {
			return fmt.Errorf("kubelet has not started: %w", command.Context().Err())
		}
	}
	return nil
}

func dryRunFlag(command *cobra.Command) *bool {
	return command.Flags().Bool("dry-run", false, "show the changes as a diff, and make none")
}

func (a *app) withInstaller(
	command *cobra.Command, c config.Config, dryRun bool, task func(context.Context, *install.Installer) error,
) error {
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

func (a *app) checkInstalled(command *cobra.Command, acceptPending bool) error {
	c, err := a.config()
	if err != nil {
		return err
	}
	d := a.diagnose(command.Context(), c)
	command.Println()
	if err := printDiagnosis(term.Detect(command.OutOrStdout()), d); err != nil || passes(d, acceptPending) {
		return err
	}
	return fmt.Errorf("installed, but %w yet", errUnprotected)
}
