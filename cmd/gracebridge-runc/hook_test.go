package main

import (
	"os"
	"strings"
	"testing"
)

func TestHook(t *testing.T) {
	f := newFixture(t)
	const dropIn = "run/systemd/system/cri-containerd-ab.scope.d/50-gracebridge.conf"
	f.check(os.MkdirAll(f.path("run/systemd/system"), 0o755))
	f.write("etc/gracebridge/config.yaml", "liveReload: false")
	for _, bad := range []string{"", "{", strings.Repeat("[", 1<<20), `{"id": "../x", ` + annotations + "}"} {
		if out, err := f.command(bad, "hook").CombinedOutput(); err != nil || len(out) == 0 {
			t.Errorf("%.20q: got %q, %v; want a warning and success", bad, out, err)
		}
	}
	f.check(f.command(`{"id": "ab", "status": "creating", `+annotations+"}", "hook").Run())
	if got := f.read(dropIn); !strings.Contains(got, "TimeoutStopSec=88000000us") {
		t.Errorf("the drop-in: %q", got)
	}
	f.check(f.command(`{"id": "ab", "status": "stopped", `+annotations+"}", "hook").Run())
	if got := f.read(dropIn); got != "" {
		t.Errorf("after poststop: %q", got)
	}
}

func TestHookGivesUpOnInputThatNeverEnds(t *testing.T) {
	f := newFixture(t)
	command := f.command("", "hook")
	command.Stdin = nil
	_, err := command.StdinPipe()
	f.check(err)
	f.check(command.Run())
}
