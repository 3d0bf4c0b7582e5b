package install

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/host"
	"gracebridge/internal/node/host/systemd"
	"gracebridge/internal/testkit/fakeruntime"
	"gracebridge/internal/testkit/fakesystemd"
)

const kubeletFile = "/var/lib/kubelet/config.yaml"

// fixture is a stock node below a temporary root.
type fixture struct {
	*Installer
	t       *testing.T
	manager *fakesystemd.Manager
	out     strings.Builder
}

// emptyFixture has no file and no runtime.
func emptyFixture(t *testing.T) *fixture {
	t.Parallel()
	// The name of t.TempDir can be too long for a socket.
	root, err := os.MkdirTemp("", "gb")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	f := &fixture{t: t, manager: fakesystemd.New()}
	f.Installer = &Installer{
		Config: config.Default(), Paths: config.PathsUnder(root), Programs: Programs{main: []byte{0}, wrapper: []byte{0}}, Out: &f.out,
		Connect:         func(context.Context) (Systemd, error) { return f.manager, nil },
		CanHoldPrograms: func(string) bool { return true },
	}
	return f
}

func newFixture(t *testing.T) *fixture {
	f := emptyFixture(t)
	socket := f.Paths.Host("/runtime.sock")
	f.write(kubeletFile, "kind: KubeletConfiguration # as typed\nhealthzPort: 0\ncontainerRuntimeEndpoint: unix://"+socket+"\n")
	f.write("/proc/7/comm", "kubelet\n")
	f.write("/proc/7/cmdline", "kubelet\x00--config="+kubeletFile+"\x00")
	f.write("/run/gracebridge/install.lock", "")
	f.write("/run/systemd/system/other.service", "")
	f.write("/etc/gracebridge/config.yaml", "liveReload: false")
	for _, endpoint := range []string{socket, f.Paths.Host(string(proxyEndpoint(grace.Containerd)))} {
		stop, err := fakeruntime.Serve(cri.Endpoint(endpoint), &fakeruntime.Runtime{})
		check(t, err)
		t.Cleanup(stop)
	}
	return f
}

func (f *fixture) write(path, content string) {
	check(f.t, os.MkdirAll(filepath.Dir(f.Paths.Host(path)), 0o755))
	check(f.t, os.WriteFile(f.Paths.Host(path), []byte(content), 0o644))
}

// install loads the configuration afresh, as each run of the command does.
func (f *fixture) install(ctx context.Context, options Options) (err error) {
	f.Config, err = config.File{Paths: f.Paths}.Load()
	check(f.t, err)
	return f.Install(ctx, options)
}

// files returns the content of every file and link, but for the lock.
func (f *fixture) files() map[string]string {
	all := map[string]string{}
	check(f.t, filepath.WalkDir(f.Paths.Root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Type() == fs.ModeSocket || entry.Name() == "install.lock" {
			return err
		}
		content, err := readFile(path)
		all[path] = content.text()
		return err
	}))
	return all
}

func (f *fixture) requireFiles(want map[string]string) {
	f.t.Helper()
	if got := f.files(); !maps.Equal(got, want) {
		f.t.Errorf("got  %q\nwant %q\nafter:\n%s", got, want, &f.out)
	}
}

func (f *fixture) requireError(err error, want string) {
	f.t.Helper()
	if err == nil || !strings.Contains(err.Error()+f.out.String(), want) {
		f.t.Errorf("got %v, want %q, after:\n%s", err, want, &f.out)
	}
}

func TestAFailedInstallLeavesTheNodeAsItWas(t *testing.T) {
	for name, fault := range map[string]func(*fixture, context.CancelFunc){
		"the drain unit does not start": func(f *fixture, _ context.CancelFunc) { f.manager.Refuse("start " + string(grace.DrainUnit)) },
		"the daemon does not start":     func(f *fixture, _ context.CancelFunc) { f.manager.Refuse("restart " + string(host.DaemonUnit)) },
		"the proxy does not answer": func(f *fixture, _ context.CancelFunc) {
			check(f.t, os.Remove(f.Paths.Host(string(proxyEndpoint(grace.Containerd)))))
		},
		"kubelet does not come up on the proxy": func(f *fixture, _ context.CancelFunc) {
			f.manager.Crashing = func(grace.Unit) bool { return strings.Contains(f.files()[f.Paths.Host(kubeletFile)], "gracebridge") }
		},
		"it is interrupted": func(f *fixture, interrupt context.CancelFunc) {
			f.manager.Fail = func(string) error {
				interrupt()
				return nil
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			fault(f, interrupt)
			before := f.files()
			f.requireError(f.install(ctx, Options{Mode: Proxy}), "The node is as it was")
			f.requireFiles(before)
			for unit, state := range f.manager.Units {
				if ours := strings.HasPrefix(string(unit), "gracebridge"); ours == (state == "active") {
					t.Errorf("%s is %s", unit, state)
				}
			}
		})
	}
}

func TestARollbackThatFailsCanBeFinishedLater(t *testing.T) {
	f := newFixture(t)
	before := f.files()
	f.manager.Refuse("restart "+string(host.DaemonUnit), "stop "+string(grace.DrainUnit))
	f.requireError(f.install(t.Context(), Options{}), "run install or uninstall again")
	f.manager.Refuse()
	check(t, f.Uninstall(t.Context(), false))
	f.requireFiles(before)
}

func TestInstallIsRefusedBeforeAnythingChanges(t *testing.T) {
	for want, fault := range map[string]func(*fixture, *Options){
		"shut down": func(f *fixture, _ *Options) { f.manager.Going = systemd.Shutdown{Job: 1} },
		"being drained": func(f *fixture, _ *Options) {
			unlock, err := journal.StoreAt(f.Paths).Lock(f.t.Context())
			check(f.t, err)
			f.t.Cleanup(unlock)
		},
		"no systemd": func(f *fixture, _ *Options) {
			f.Connect = func(context.Context) (Systemd, error) { return nil, errors.New("no systemd") }
		},
		"is damaged":                 func(f *fixture, _ *Options) { f.write("/var/lib/gracebridge/install.json", "{") },
		"no container runtime found": func(f *fixture, _ *Options) { check(f.t, os.Remove(f.Paths.Host("/runtime.sock"))) },
		"expected a duration":        func(_ *fixture, o *Options) { o.NewConfig = []byte("minGracePeriod: soon") },
		"needs kubelet running": func(f *fixture, o *Options) {
			o.Mode, o.NewConfig = Proxy, []byte("containerRuntimeEndpoint: "+f.Paths.Host("/runtime.sock"))
			check(f.t, os.RemoveAll(f.Paths.Host("/proc/7")))
		},
	} {
		t.Run(want, func(t *testing.T) {
			f := newFixture(t)
			var options Options
			fault(f, &options)
			before := f.files()
			f.requireError(f.install(t.Context(), options), want)
			f.requireFiles(before)
			if len(f.manager.Orders) > 0 {
				t.Error(f.manager.Orders)
			}
		})
	}
}
