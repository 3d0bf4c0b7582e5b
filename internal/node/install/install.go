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

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/config/validate"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/host"
)

// Mode says how scopes get their settings, besides through repair and NRI.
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

// Systemd is the part of the service manager that install uses.
type Systemd interface {
	bridge.Systemd
	host.Systemd
	host.StopCommands
	Start(ctx context.Context, unit grace.Unit) error
	StartNow(ctx context.Context, unit grace.Unit) error
	Stop(ctx context.Context, unit grace.Unit) error
	Restart(ctx context.Context, unit grace.Unit) error
	Restarts(ctx context.Context, unit grace.Unit) (uint32, error)
	NeedsReload(ctx context.Context, unit grace.Unit) (bool, error)
	Files(ctx context.Context, unit grace.Unit) ([]string, error)
	BootedAt(ctx context.Context) (time.Duration, error)
	Version(ctx context.Context) (int, error)
	Close()
}

// Installer changes one node.
type Installer struct {
	// Config is the node's as it is now, with the flags.
	Config   config.Config
	Paths    config.Paths
	Programs Programs
	// Connect opens a connection to systemd, which ends with the context.
	Connect func(context.Context) (Systemd, error)
	// CanHoldPrograms reports whether programs can be written to a folder of the node, and run from it.
	CanHoldPrograms func(dir string) bool
	// Repeated is set if something runs install again at each boot, as the chart's pod does.
	Repeated bool
	DryRun   bool
	Out      io.Writer

	systemd Systemd
}

// Options are the flags of install. One that is unset keeps the value of the last run.
type Options struct {
	Mode   Mode
	BinDir string
	// Endpoint is the runtime's socket, if a flag gave it.
	Endpoint config.Socket
	// ReplaceKubeletShutdown says whether to turn off kubelet's own graceful shutdown.
	ReplaceKubeletShutdown *bool
	// RemoteControl and NotifyURL, if not nil, are written to the configuration file.
	RemoteControl *bool
	NotifyURL     *config.SecretURL
	// NewConfig, if not nil, replaces the configuration file.
	NewConfig []byte
}

func (in *Installer) say(format string, args ...any) { fmt.Fprintf(in.Out, format+"\n", args...) }

// begin waits for any other run, connects to systemd, and returns the record.
func (in *Installer) begin(ctx context.Context, installing bool) (_ record, unlock func(), err error) {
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
	if in.systemd, err = in.Connect(ctx); err != nil {
		return record{}, unlock, err
	}
	unlock = func() {
		in.systemd.Close()
		_ = lock.Close()
	}
	// Our drop-ins match scopes by a prefix of their names, which came with this version.
	const oldestSystemd = 239
	if version, err := in.systemd.Version(ctx); err == nil && version < oldestSystemd && installing {
		return record{}, unlock, fmt.Errorf("this node has systemd %d, and gracebridge needs %d or later", version, oldestSystemd)
	}
	// During a shutdown, stopping the drain unit would begin the drain.
	shutdown, err := in.systemd.Shutdown(ctx)
	if err == nil && (shutdown.Queued() || journal.StoreAt(in.Paths).Draining()) {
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
	system := host.OperatingSystem(in.Paths)
	if err := system.Check(); err != nil {
		return err
	}
	if system.LosesEtc && options.Mode == Proxy {
		return fmt.Errorf("%s loses /etc at each boot, so kubelet would start without the proxy's units; use --mode auto", system.Name)
	}
	previous, unlock, err := in.begin(ctx, true)
	defer unlock()
	if err != nil {
		return err
	}
	if options.NewConfig, err = in.editedConfig(options); err != nil {
		return err
	}
	c := in.Config
	// The new file may be there to correct the endpoint that the old one chose.
	if options.NewConfig != nil {
		next, _ := config.Parse(options.NewConfig, c.Detected)
		c.Chosen.ContainerRuntimeEndpoint = cmp.Or(options.Endpoint, next.Chosen.ContainerRuntimeEndpoint)
	}
	machine, err := host.Detect(ctx, c, in.Paths, in.systemd)
	if err != nil {
		return err
	}
	in.say("Found %s at %s in %s, and kubelet in %s.", machine.RuntimeVersion, machine.Endpoint, machine.RuntimeUnit, machine.KubeletUnit)
	nri := "off"
	if machine.NRI {
		nri = "on"
	}
	in.say("The cgroup driver is %s, and NRI is %s.", cmp.Or(machine.CgroupDriver, "not known"), nri)

	t, err := in.planInstall(ctx, options, machine, previous)
	if err != nil {
		return err
	}
	if err := in.run(ctx, t, previous); err != nil {
		return err
	}
	in.advise(ctx, system, machine, t)
	return nil
}

// configuration returns the file that the node will have, as text and parsed.
func (in *Installer) configuration(options Options, detected config.Detected) (content []byte, c config.Config, err error) {
	content = options.NewConfig
	if content == nil {
		if content, err = (config.File{Paths: in.Paths}).Content(); err != nil {
			return nil, c, err
		}
	}
	if c, err = config.Parse(content, detected); err == nil {
		err = validate.Config(c)
	}
	if err != nil {
		return nil, c, fmt.Errorf("the configuration does not fit this node: %w", err)
	}
	return content, c, nil
}

func (in *Installer) planInstall(ctx context.Context, options Options, machine host.Layout, previous record) (_ transition, err error) {
	r := previous
	if r.BinDir, err = in.binDir(options.BinDir, previous); err != nil {
		return transition{}, err
	}
	r.Mode = cmp.Or(options.Mode, previous.Mode, Auto)
	r.ReplaceKubeletShutdown = *cmp.Or(options.ReplaceKubeletShutdown, &previous.ReplaceKubeletShutdown)
	r.InRuntimePath = r.InRuntimePath || r.Mode == Runc || r.Mode == Hook

	content, c, err := in.configuration(options, machine.Detected(in.Config.Detected))
	if err != nil {
		return transition{}, err
	}
	// The digest covers the program too, because a package's upgrade changes nothing else.
	r.Running, r.KubeletUnit = digest(slices.Concat(content, in.Programs.main)), c.Machine().KubeletUnit
	if cycle, err := host.OrderingCycle(ctx, in.systemd, c); err != nil {
		return transition{}, err
	} else if cycle != nil {
		return transition{}, fmt.Errorf("these units would form an ordering cycle, and systemd would skip one of them: %v; "+
			"take %s out of keepRunning, or order it earlier", cycle, cycle[1])
	}

	if r.KubectlUnits, err = host.KubectlUnits(ctx, in.systemd, in.Paths, r.KubeletUnit); err != nil {
		return transition{}, err
	}

	t := transition{record: r, config: c, proxy: cri.Endpoint(in.Paths.Host(string(proxyEndpoint(machine.Runtime))))}
	if t.own, t.record.Files, err = in.planFiles(in.ownFiles(r.Mode, r.BinDir, machine, c), options, previous); err != nil {
		return t, err
	}
	t.restartDaemon = len(t.own) > 0 || r.Running != previous.Running || previous.Unfinished
	// Kubelet leaves the proxy before that goes. Otherwise it changes once our units are up.
	t.kubeletLast = r.Mode == Proxy || len(r.KubeletFiles) == 0
	err = in.planKubelet(ctx, &t, machine)
	return t, err
}

// planFiles returns the changes that replace the files of the last run with the wanted
// ones, and the paths that are ours afterwards.
func (in *Installer) planFiles(wanted map[string]*file, options Options, previous record) (_ changes, ours []string, err error) {
	ours = slices.Collect(maps.Keys(wanted))
	for _, path := range previous.Files {
		switch {
		case wanted[path] != nil:
		case isProgram(path):
			// This run may be from that very file, and containers may be using it.
			ours = append(ours, path)
		default:
			wanted[path] = nil
		}
	}
	slices.Sort(ours)
	if options.NewConfig != nil {
		wanted[in.Paths.Config] = &file{content: options.NewConfig}
	}
	all, err := changesTo(wanted)
	return all, ours, err
}

func isProgram(path string) bool {
	return slices.Contains([]string{mainProgram, runcWrapper, crunWrapper}, filepath.Base(path))
}
