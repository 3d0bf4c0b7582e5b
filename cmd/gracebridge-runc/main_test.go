package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"gracebridge/internal/config"
)

// TestMain lets the tests run this binary as the wrapper itself.
func TestMain(m *testing.M) {
	if os.Getenv(config.RootVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

const (
	annotations = `"annotations": {"io.kubernetes.cri.container-type": "container", "io.kubernetes.pod.terminationGracePeriod": "88"}`
	spec        = "{" + annotations + "}"
)

// fixture is the root of an imaginary node, whose runtimes are scripts.
type fixture struct {
	*testing.T
	root string
}

func newFixture(t *testing.T) fixture {
	f := fixture{t, t.TempDir()}
	for _, name := range []string{"runc", "crun"} {
		f.write("usr/bin/"+name, "#!/bin/sh\nread -r in; read -r extra <&3; echo "+name+` "$@" "$in" "$extra"; exit 7`)
	}
	return f
}

func (f fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f fixture) path(name string) string {
	f.check(os.MkdirAll(filepath.Dir(filepath.Join(f.root, name)), 0o755))
	return filepath.Join(f.root, name)
}

func (f fixture) write(name, content string) {
	f.check(os.WriteFile(f.path(name), []byte(content), 0o750))
}

func (f fixture) read(name string) string {
	content, _ := os.ReadFile(f.path(name))
	return string(content)
}

func (f fixture) command(stdin string, args ...string) *exec.Cmd {
	self, err := os.Executable()
	f.check(err)
	command := exec.CommandContext(f.Context(), self, args...)
	command.Env = []string{config.RootVariable + "=" + f.root, "PATH=" + f.path("first") + ":" + f.path("second"), "GORACE=atexit_sleep_ms=0"}
	command.Dir, command.Stdin = f.root, strings.NewReader(stdin)
	return command
}

// requireExec checks that the runtime got the call whole, and that nothing else was printed.
func (f fixture) requireExec(calledAs, runtime string, args ...string) {
	f.Helper()
	f.write("extra", "descriptor\n")
	extra, err := os.Open(f.path("extra"))
	f.check(err)
	defer extra.Close()
	command := f.command("input\n", args...)
	command.Args[0], command.ExtraFiles = calledAs, []*os.File{extra}
	out, _ := command.CombinedOutput()
	if want := runtime + " " + strings.Join(args, " ") + " input descriptor\n"; string(out) != want || command.ProcessState.ExitCode() != 7 {
		f.Errorf("got %q, status %d; want %q", out, command.ProcessState.ExitCode(), want)
	}
}

func TestOnlyCreatingPatches(t *testing.T) {
	f := newFixture(t)
	f.write("config.json", spec)
	f.requireExec("gracebridge-runc", "runc", "exec", "id", "create")
	if f.read("config.json") != spec {
		t.Error("exec changed the spec")
	}
	f.requireExec("gracebridge-crun", "crun", "create", "id")
	info, err := os.Stat(f.path("config.json"))
	if got := f.read("config.json"); !strings.Contains(got, "uint64 88000000") || err != nil || info.Mode() != 0o750 {
		t.Errorf("got %s, %v, %v", got, info, err)
	}
}

func TestContainerStartsWhateverIsBroken(t *testing.T) {
	f := newFixture(t)
	f.write("etc/gracebridge/config.yaml", "typo: 1")
	for content, want := range map[string]string{
		spec:                               "unknown key",
		"{":                                "unexpected end of JSON",
		strings.Repeat(" ", maxSpecSize+1): "larger than the limit",
	} {
		f.write("bundle/config.json", content)
		f.requireExec("gracebridge-runc", "runc", "--log", "log.json", "--log-format", "json", "create", "-b", "bundle", "id")
		if log := f.read("log.json"); !strings.Contains(log, want) || strings.Count(log, `{"level":"warning"`) != strings.Count(log, "\n") {
			t.Errorf("the log lacks %q: %s", want, log)
		}
		if patched := f.read("bundle/config.json") != content; patched != (content == spec) {
			t.Errorf("%.20q: patched: %t", content, patched)
		}
	}
}

func TestNeverResolvesToItself(t *testing.T) {
	f := newFixture(t)
	self, err := os.Executable()
	f.check(err)
	f.check(os.Symlink(self, f.path("first/runc")))
	program, err := os.ReadFile(self)
	f.check(err)
	f.write("second/runc", string(program))
	f.requireExec("runc", "runc", "state", "id")

	f.check(os.RemoveAll(f.path("usr")))
	if out, err := f.command("", "state", "id").CombinedOutput(); err == nil || !bytes.Contains(out, []byte("no runc or crun")) {
		t.Errorf("with no real runtime: got %s, %v", out, err)
	}
}

func TestALinkBesideTheConfigurationNamesTheRuntime(t *testing.T) {
	f := newFixture(t)
	f.check(os.Symlink(f.path("usr/bin/crun"), f.path("etc/gracebridge/runc")))
	f.requireExec("gracebridge-runc", "crun", "state", "id")
}

func TestLinksNoGRPCOrKubernetes(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil || !bytes.Contains(out, []byte("gracebridge/grace")) {
		t.Fatalf("go list: %s, %v", out, err)
	}
	for path := range strings.Lines(string(out)) {
		if strings.Contains(path, "k8s.io") || strings.Contains(path, "grpc") || strings.Contains(path, "protobuf") {
			t.Error("links", path)
		}
	}
}
