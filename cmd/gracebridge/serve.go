package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"gracebridge/internal/config"
	"gracebridge/internal/config/validate"
	"gracebridge/internal/node/daemon"
)

func (a *app) serveCommand() *cobra.Command {
	var flags config.Config
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run the daemon",
		Long: `Run the daemon. With --listen, or a socket from systemd, it is a proxy that
kubelet can use as its runtime and image endpoint.`,
		Example: "  gracebridge serve --listen unix:///run/gracebridge/cri.sock",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			c, bad := a.configFile().LoadOrFallBack()
			c = a.withFlags(c)
			if err := validate.Address(flags.MetricsAddress); err != nil {
				return usageError{fmt.Errorf("--metrics-address: %w", err)}
			}
			if command.Flags().Changed("listen") {
				c.Listen = flags.Listen
			}
			if command.Flags().Changed("metrics-address") {
				c.MetricsAddress = flags.MetricsAddress
			}
			c.Logging.Format = cmp.Or(flags.Logging.Format, c.Logging.Format)
			c.Logging.Level = cmp.Or(flags.Logging.Level, c.Logging.Level)

			// The daemon mostly waits. With one thread, a proxied call is not handed from
			// one core to another on its way through.
			if os.Getenv("GOMAXPROCS") == "" {
				runtime.GOMAXPROCS(1)
			}

			// The daemon needs a fraction of this. Past it, Go gives the buffers of a burst of large replies back without delay.
			if os.Getenv("GOMEMLIMIT") == "" {
				debug.SetMemoryLimit(96 << 20)
			}

			log := newLogger(c)
			if bad != nil {
				log.Error("Bad configuration: ", bad)
			} else if err := a.configFile().Remember(); err != nil {
				log.WithError(err).Warn("Cannot keep a copy of the configuration to fall back on")
			}

			err := daemon.Daemon{Config: c, Paths: a.paths, Log: log, BadConfig: bad != nil, Version: version}.Run(command.Context())
			if errors.Is(err, daemon.ErrLoop) {
				return usageError{err}
			}
			return err
		},
	}
	command.Flags().Var(&flags.Listen, "listen", "proxy the CRI on this socket")
	command.Flags().Var(&flags.MetricsAddress, "metrics-address", "serve /metrics, /healthz and /readyz here (default: off)")
	command.Flags().Var(&flags.Logging.Format, "log-format", "the log's format (default text)")
	command.Flags().Var(&flags.Logging.Level, "log-level", "debug, info, warn or error (default info)")
	return command
}
