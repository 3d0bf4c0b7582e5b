package main

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"gracebridge/internal/config"
	"gracebridge/internal/config/validate"
)

// app holds the flags that every command takes.
type app struct {
	paths           config.Paths
	runtimeEndpoint config.Socket
	// parsed is set once cobra has accepted the command line.
	parsed bool
}

// buildCommands are added by files that only the build of the manual has.
var buildCommands []func() *cobra.Command

func newApp() *app { return &app{paths: config.DefaultPaths()} }

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "gracebridge",
		Short:         "Make a node's shutdown honour its pods' grace periods",
		Example:       "  gracebridge install\n  gracebridge doctor",
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(*cobra.Command, []string) error {
			a.parsed = true
			// They are handed on to processes that start elsewhere.
			var errs [2]error
			a.paths.Config, errs[0] = filepath.Abs(a.paths.Config)
			a.paths.StateDir, errs[1] = filepath.Abs(a.paths.StateDir)
			return errors.Join(errs[:]...)
		},
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.paths.Config, "config", a.paths.Config, "read the configuration from `FILE`")
	flags.StringVar(&a.paths.StateDir, "state-dir", a.paths.StateDir, "keep what outlives a reboot in `DIR`")
	flags.Var(&a.runtimeEndpoint, "runtime-endpoint", "the runtime's socket (default: the one found at a usual path)")
	root.AddCommand(a.serveCommand(), a.statusCommand(), a.planCommand(), a.drainCommand(), a.resumeCommand(), a.reportCommand(),
		a.doctorCommand(), a.installCommand(), a.uninstallCommand(), rbacCommand(), versionCommand())
	for _, extra := range buildCommands {
		root.AddCommand(extra())
	}
	root.AddCommand(a.hiddenCommands()...)
	root.SetOut(os.Stdout)
	return root
}

func (a *app) configFile() config.File {
	return config.File{Paths: a.paths, Check: validate.Config}
}

func (a *app) withFlags(c config.Config) config.Config {
	c.Chosen.ContainerRuntimeEndpoint = cmp.Or(a.runtimeEndpoint, c.Chosen.ContainerRuntimeEndpoint)
	return c
}

func newLogger(c config.Config) *logrus.Logger {
	log := logrus.New()
	if c.Logging.Format == "json" {
		log.SetFormatter(&logrus.JSONFormatter{})
	}
	if level, err := logrus.ParseLevel(string(c.Logging.Level)); err == nil {
		log.SetLevel(level)
	}
	return log
}
