package main

import (
	"bytes"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/testkit/fakeruntime"
)

// TestMain lets the tests run this binary as gracebridge itself.
func TestMain(m *testing.M) {
	if os.Getenv(config.RootVariable) != "" {
		main()
	}
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is the root of an imaginary node.
type fixture struct {
	t    *testing.T
	root string
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	// Shorter than t.TempDir, whose name can overflow a socket's path.
	root, err := os.MkdirTemp("", "gb")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	return fixture{t, root}
}

// path also makes the directories that lead to it.
func (f fixture) path(name string) string {
	path := filepath.Join(f.root, name)
	check(f.t, os.MkdirAll(filepath.Dir(path), 0o755))
	return path
}

func (f fixture) write(name, content string) {
	check(f.t, os.WriteFile(f.path(name), []byte(content), 0o644))
}

func (f fixture) runtime(socket string) {
	stop, err := fakeruntime.Serve(cri.Endpoint(f.path(socket)), &fakeruntime.Runtime{Name: "containerd"})
	check(f.t, err)
	f.t.Cleanup(stop)
}

func (f fixture) dialProxy() *cri.Client {
	client, err := cri.Dial(cri.Endpoint(f.path("proxy.sock")))
	check(f.t, err)
	f.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (f fixture) command(args ...string) *exec.Cmd {
	command := exec.CommandContext(f.t.Context(), os.Args[0], args...)
	command.Env = []string{config.RootVariable + "=" + f.root, "GORACE=atexit_sleep_ms=0"}
	return command
}

// expect runs a command to its end, and returns all that it printed.
func (f fixture) expect(status int, text string, args ...string) string {
	f.t.Helper()
	command := f.command(args...)
	out, err := command.CombinedOutput()
	if err != nil && !errors.As(err, new(*exec.ExitError)) {
		f.t.Fatal(err)
	}
	if got := command.ProcessState.ExitCode(); got != status || !strings.Contains(string(out), text) {
		f.t.Errorf("%q: got status %d, want %d and %q in:\n%s", args, got, status, text, out)
	}
	return string(out)
}

// served is a daemon, watched as systemd would.
type served struct {
	t       *testing.T
	command *exec.Cmd
	notify  net.PacketConn
	log     bytes.Buffer
}

// serve returns once the daemon says that it is ready.
func (f fixture) serve(args ...string) *served {
	f.t.Helper()
	dir, err := os.MkdirTemp(f.root, "")
	check(f.t, err)
	s := &served{t: f.t, command: f.command(append([]string{"serve"}, args...)...)}
	s.notify, err = net.ListenPacket("unixgram", dir+"/notify")
	check(f.t, err)
	s.command.Env = append(s.command.Env, "NOTIFY_SOCKET="+dir+"/notify", "WATCHDOG_USEC=300000")
	s.command.Stderr = &s.log
	check(f.t, s.command.Start())
	f.t.Cleanup(func() {
		_ = s.notify.Close()
		_ = s.command.Wait()
		if f.t.Failed() {
			f.t.Log(s.log.String())
		}
	})
	s.await("READY=1")
	return s
}

func (s *served) await(state string) {
	s.t.Helper()
	check(s.t, s.notify.SetDeadline(time.Now().Add(time.Minute)))
	for buffer := make([]byte, 256); ; {
		n, _, err := s.notify.ReadFrom(buffer)
		check(s.t, err)
		if string(buffer[:n]) == state {
			return
		}
	}
}

// stop requires a clean exit, and returns the log.
func (s *served) stop() string {
	s.t.Helper()
	check(s.t, s.command.Process.Signal(os.Interrupt))
	s.await("STOPPING=1")
	check(s.t, s.command.Wait())
	return s.log.String()
}

func TestWrongUsageExitsTwo(t *testing.T) {
	f := newFixture(t)
	f.expect(2, "unknown flag", "serve", "--nope")
	f.expect(2, "unknown command", "nope")
	f.expect(2, "unknown command", "serve", "extra")
	f.expect(2, "expected unix:///path or /path", "serve", "--listen", "tcp://127.0.0.1:1")
	f.expect(2, "expected one of text, json", "serve", "--log-format", "xml")
	f.expect(2, "expected text or json", "version", "-o", "yaml")
	f.expect(0, `"version": "devel"`, "version", "-o", "json")
}
