package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/trigger"
	"gracebridge/internal/node/host"
	"gracebridge/internal/term"
)

// readTimeout bounds a command that only looks at the node.
const readTimeout = 30 * time.Second

// config refuses a bad file of the administrator's. Only the daemon and the drain carry on with one.
func (a *app) config() (config.Config, error) {
	c, err := a.configFile().Load()
	if errors.Is(err, config.ErrDetected) {
		fmt.Fprintln(os.Stderr, "Warning:", term.Clean(err.Error()))
		err = nil
	}
	return a.withFlags(c), err
}

// node is for the commands that drain the node, resume it or uninstall. They need root,
// and a setting that can never work must not stand in their way.
func (a *app) node() (trigger.Node, error) {
	c, err := a.config()
	if config.IsFlaw(err) {
		fmt.Fprintln(os.Stderr, "Warning:", term.Clean(err.Error()))
		err = nil
	}
	return trigger.NewNode(c, a.paths, newLogger(c)), cmp.Or(err, needRoot())
}

func needRoot() error {
	if os.Geteuid() != 0 {
		return fs.ErrPermission
	}
	return nil
}

// withRuntime runs a command that reads the node.
func (a *app) withRuntime(ctx context.Context, read func(context.Context, config.Config, *cri.Client) error) error {
	c, err := a.config()
	if err != nil {
		return err
	}
	client, err := host.DialRuntime(ctx, c, a.paths)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	return read(ctx, c, client)
}
