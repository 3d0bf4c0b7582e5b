// Package limits gives the programs, as they are shipped, hostile input under a
// cap on their memory. The race detector would not fit under one.
package limits

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/testkit/fakeruntime"
)

// memoryCap counts all that a program maps for its data, touched or not.
const memoryCap = 128 << 20

// input is a file's text, and the size that it is then extended to.
type input struct {
	text string
	size int64
}

func TestHostileInputIsRefusedUnderAMemoryCap(t *testing.T) {
	bin := t.TempDir()
	build := exec.Command("go", "build", "-o", bin+"/", "gracebridge/cmd/gracebridge", "gracebridge/cmd/gracebridge-runc")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}

	huge, deep := input{size: 8 << 30}, input{text: strings.Repeat("[", 15<<20)}
	aliases := input{text: "phases: [&p {name: a, match: [&r {namespace: a}" + strings.Repeat(",*r", 10_000) + "]}" + strings.Repeat(",*p", 10_000) + "]"}
	aliasedRules := input{text: "phases: [{name: a, match: &m [&r {selector: 'a in (" + strings.Repeat("b,", 1000) + "b)'}" + strings.Repeat(",*r", 255) + "]}"}
	for i := range 255 {
		aliasedRules.text += fmt.Sprintf(",{name: p%d, match: *m}", i)
	}
	aliasedRules.text += "]"
	manifest := input{text: "metadata: {name: &a " + strings.Repeat("a", 100_000) + "}\nspec: {containers: [{args: [" + strings.Repeat("*a,", 10_000) + "]}]}"}
	report := func(pods string) input { return input{text: `{"formatVersion": 1, "pods": [` + pods + `{}]}`} }
	long := strings.Repeat("a", 500_000)
	const (
		readManifest = "mkdir -p etc/kubernetes/manifests; mv input etc/kubernetes/manifests; gracebridge plan --runtime-endpoint $PWD/runtime"
		readReport   = "mkdir reports; mv input reports/00000001-a.json; gracebridge report --state-dir ."
		readConfig   = "gracebridge report --config input"
		readSpec     = "ln -s input config.json; gracebridge-runc create id"
		readState    = "gracebridge-runc hook <input"
	)
	for _, c := range []struct {
		script string
		input  input
		status int
		want   string
	}{
		{readConfig, huge, 1, "larger than the limit of 64 KiB"},
		{readConfig, input{text: "phases: " + strings.Repeat("[", 60_000)}, 1, "exceeded max depth"},
		{readConfig, aliases, 1, "expected at most 256 entries"},
		{readConfig, aliasedRules, 1, "with its aliases expanded, it is larger than the limit of 256 KiB"},
		{readConfig, input{text: "{" + strings.Repeat("a,", 12_000) + "}"}, 1, `"a" already defined`},
		{readConfig, input{text: "{~: 1}"}, 1, "expected a name as the key"},
		{readConfig, input{text: "phases: &a [*a]"}, 1, "with its aliases expanded"},
		// A bad manifest costs only the facts of its own pod.
		{readManifest, manifest, 0, "with its aliases expanded, it is larger than the limit of 256 KiB"},
		{readManifest, huge, 0, "larger than the limit of 256 KiB"},
		{readManifest, input{text: "spec: {containers: [" + strings.Repeat("{},", 20_000) + "]}"}, 0, "No pods are running"},
		{readManifest, input{text: "spec: {containers: [" + strings.Repeat("{},", 80_000) + "]}"}, 0, "more than the limit of 25000 values"},
		{readReport, report(`{"name": "` + long + `"},` + strings.Repeat("{},", 5000)), 1, "longer than the limit of 512 bytes"},
		{readReport, report(`{"phase": "` + long + `"},` + strings.Repeat("{},", 5000)), 0, "0 of 5002 pods stopped"},
		{readReport, report(strings.Repeat("{},", 3_000_000)), 1, "more than the limit of 50000 entries"},
		// These two must not fail the container.
		{readSpec, huge, 0, "larger than the limit of 16384 KiB"},
		{readSpec, deep, 0, "exceeded max depth"},
		{readState, huge, 0, "larger than the limit of 16384 KiB"},
		{readState, deep, 0, "exceeded max depth"},
	} {
		// The name of t.TempDir is too long for a socket.
		root, err := os.MkdirTemp("", "limits")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = os.RemoveAll(root) })
		stop, err := fakeruntime.Serve(cri.Endpoint(filepath.Join(root, "runtime")), &fakeruntime.Runtime{})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(stop)
		path := filepath.Join(root, "input")
		if err := errors.Join(
			os.WriteFile(path, []byte(c.input.text), 0o644),
			os.Truncate(path, max(c.input.size, int64(len(c.input.text)))),
			os.WriteFile(filepath.Join(root, "runc"), []byte("#!/bin/sh\n"), 0o755),
		); err != nil {
			t.Fatal(err)
		}
		command := exec.CommandContext(t.Context(), "sh", "-ec", fmt.Sprintf("ulimit -d %d; %s", memoryCap>>10, c.script))
		command.Dir, command.Env = root, []string{config.RootVariable + "=" + root, "PATH=" + root + ":" + bin + ":/bin", "GOMAXPROCS=2"}
		out, _ := command.CombinedOutput()
		if status := command.ProcessState.ExitCode(); status != c.status || !strings.Contains(string(out), c.want) {
			t.Errorf("%s: got status %d, want %d and %q in:\n%.500s", c.script, status, c.status, c.want, out)
		}
	}
}
