// Package install wires a node up, and undoes that. It never restarts a
// container, and never edits the runtime's configuration.
package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"gracebridge/internal/config"
	"gracebridge/internal/drain"
	"gracebridge/internal/node"
	"gracebridge/internal/node/systemd"
)

// Mode is the way in that a node gets, besides the drain, repair and NRI.
type Mode string

// The modes.
const (
	notInstalled Mode = ""
	Auto         Mode = "auto"
	Proxy        Mode = "proxy"
	Runc         Mode = "runc"
	Hook         Mode = "hook"
)

// Set implements pflag.Value.
func (m *Mode) Set(text string) error {
	if !slices.Contains([]Mode{Auto, Proxy, Runc, Hook}, Mode(text)) {
		return errors.New("expected auto, proxy, runc or hook")
	}
	*m = Mode(text)
	return nil
}

func (m *Mode) String() string { return string(*m) }

// Type implements pflag.Value.
func (*Mode) Type() string { return "auto|proxy|runc|hook" }

// Installer changes one node.
type Installer struct {
	// Config is the node's as it is now, with the flags.
	Config   config.Config
	Paths    config.Paths
	Programs Programs
	Systemd  *systemd.Manager
	DryRun   bool
	Out      io.Writer
}

// Options are install's. Those that are unset keep what an earlier run had.
type Options struct {
	Mode   Mode
	BinDir string
	// NewConfig, if not nil, replaces the configuration file.
	NewConfig []byte
}

func (in *Installer) say(format string, args ...any) { fmt.Fprintf(in.Out, format+"\n", args...) }

// begin waits for any other run, and returns the record.
func (in *Installer) begin(ctx context.Context) (_ record, unlock func(), err error) {
	lock := flock.New(filepath.Join(in.Paths.RunDir(), "install.lock"))
	unlock = func() { _ = lock.Close() }
	if !in.DryRun {
		if err := os.MkdirAll(in.Paths.RunDir(), 0o755); err != nil {
			return record{}, unlock, err
		}
		if _, err := lock.TryLockContext(ctx, 200*time.Millisecond); err != nil {
			return record{}, unlock, fmt.Errorf("wait for another install: %w", err)
		}
	}
	// During a shutdown, stopping the drain unit would begin the drain.
	shutdown, err := in.Systemd.Shutdown(ctx)
	if err == nil && (shutdown != systemd.NoShutdown || drain.State{Dir: in.Paths.RunDir()}.Draining()) {
		err = errors.New("the node is being drained or shut down")
	}
	if err != nil {
		return record{}, unlock, err
	}
	r, err := in.loadRecord()
	return r, unlock, err
}

// Install takes the node to a mode from any other, or from half-way.
func (in *Installer) Install(ctx context.Context, options Options) error {
	previous, unlock, err := in.begin(ctx)
	defer unlock()
	if err != nil {
		return err
	}
	c := in.Config
	// The old file's endpoint may be the very thing that the new one corrects.
	if old := (config.File{Paths: in.Paths}).Endpoint(); options.NewConfig != nil && old != "" && old == c.ContainerRuntimeEndpoint {
		c.ContainerRuntimeEndpoint = config.EndpointIn(options.NewConfig)
	}
	machine, err := node.Detect(ctx, c, in.Paths, in.Systemd)
	if err != nil {
		return err
	}
	in.say("Found %s at %s in %s, and kubelet in %s.", machine.RuntimeVersion, machine.Endpoint, machine.RuntimeUnit, machine.KubeletUnit)
	in.say("The cgroup driver is %s, and NRI is %s.", cmp.Or(machine.CgroupDriver, "not known"), map[bool]string{true: "on", false: "off"}[machine.NRI])

	t, err := in.planInstall(ctx, options, machine, previous)
	if err != nil {
		return err
	}
	if err := in.run(ctx, t, previous); err != nil {
		return err
	}
	runtimeConfig, _ := node.ReadRuntimeConfig(in.Paths, machine.RuntimeConfigFile)
	if advice := runtimeAdvice(t.record.Mode, machine.Runtime, runtimeConfig.Version, t.record.BinDir); advice != "" && len(runtimeConfig.NamesUs) == 0 {
		in.say("\n%s", advice)
	}
	return nil
}

func (in *Installer) planInstall(ctx context.Context, options Options, machine node.Node, previous record) (transition, error) {
	r := previous
	r.Mode, r.BinDir = cmp.Or(options.Mode, previous.Mode, Auto), in.binDir(options.BinDir, previous)
	r.InRuntimePath = r.InRuntimePath || r.Mode == Runc || r.Mode == Hook

	content, err := config.File{Paths: in.Paths}.Content()
	if options.NewConfig != nil {
		content, err = options.NewConfig, nil
	}
	if err != nil {
		return transition{}, err
	}
	detected := detectedConfig(machine, in.Config)
	c, err := config.Parse(detected, content)
	if err == nil {
		_, err = drain.NewPlanner(c)
	}
	if err != nil {
		return transition{}, fmt.Errorf("the configuration does not fit this node: %w", err)
	}
	// With the program, since a package's upgrade replaces that and nothing of ours.
	r.Running, r.KubeletUnit = digest(slices.Concat(content, in.Programs.main)), c.KubeletUnit
	if cycle, err := node.OrderingCycle(ctx, in.Systemd, c); err != nil {
		return transition{}, err
	} else if cycle != nil {
		return transition{}, fmt.Errorf("these units would each start after the next, and systemd would drop one: %v; take %s out of keepRunning, or order it earlier", cycle, cycle[1])
	}

	wanted := in.ownFiles(r.Mode, r.BinDir, machine, c, detected)
	r.Files = slices.Sorted(maps.Keys(wanted))
	for _, path := range previous.Files {
		switch {
		case wanted[path] != nil:
		case isProgram(path):
			// This run may be from that very file, and containers may be using it.
			r.Files = append(r.Files, path)
		default:
			wanted[path] = nil
		}
	}
	slices.Sort(r.Files)
	if options.NewConfig != nil {
		wanted[in.Paths.Config] = &file{content: content}
	}

	t := transition{record: r, config: c, proxy: proxyEndpoint(machine.Runtime)}
	if t.own, err = changesTo(wanted); err != nil {
		return t, err
	}
	t.restartDaemon = len(t.own) > 0 || r.Running != previous.Running || previous.Unfinished
	t.kubelet, err = in.planKubelet(ctx, &t, machine)
	return t, err
}

func isProgram(path string) bool {
	return slices.Contains([]string{mainProgram, runcWrapper, crunWrapper}, filepath.Base(path))
}
