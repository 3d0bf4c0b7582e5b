package main

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestHostileConfigurationIsRefusedInLittleMemory(t *testing.T) {
	f := newFixture(t)
	peak := func(text string) int64 {
		t.Helper()
		command := f.command("report")
		if out, _ := command.CombinedOutput(); !strings.Contains(string(out), text) {
			t.Errorf("no %q in:\n%.500s", text, out)
		}
		return command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10
	}
	baseline := peak("has not been drained")
	requireRefusal := func(text string) {
		t.Helper()
		if used := peak(text) - baseline; used > 128<<20 {
			t.Errorf("%s: after using %d MiB", text, used>>20)
		}
	}

	f.write(configPath, "phases: "+strings.Repeat("[", 60_000))
	requireRefusal("exceeded max depth")
	f.write(configPath, "phases: [&p {name: a, match: [&r {namespace: a}"+strings.Repeat(",*r", 10_000)+"]}"+strings.Repeat(",*p", 10_000)+"]")
	requireRefusal("expected at most 256 entries")
	check(t, os.Truncate(f.path(configPath), 8<<30))
	requireRefusal("larger than the limit of 64 KiB")
}
