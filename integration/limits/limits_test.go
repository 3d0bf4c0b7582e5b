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

	"gracebridge/internal/config"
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
	build := exec.Command("go", "build", "-o", bin+"/", "gracebridge/cmd/...")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}

	huge, deep := input{size: 8 << 30}, input{text: strings.Repeat("[", 15<<20)}
	aliases := input{text: "phases: [&p {name: a, match: [&r {namespace: a}" + strings.Repeat(",*r", 10_000) + "]}" + strings.Repeat(",*p", 10_000) + "]"}
	const (
		readConfig = "gracebridge report --config input"
		readSpec   = "ln -s input config.json; gracebridge-runc create id"
		readState  = "gracebridge-runc hook <input"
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
		// These two must not fail the container.
		{readSpec, huge, 0, "larger than the limit of 16384 KiB"},
		{readSpec, deep, 0, "exceeded max depth"},
		{readState, huge, 0, "larger than the limit of 16384 KiB"},
		{readState, deep, 0, "exceeded max depth"},
	} {
		root := t.TempDir()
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
