package install

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"gracebridge/internal/node/host"
)

func TestWhatUninstallLeaves(t *testing.T) {
	f := newFixture(t)
	check(t, f.install(t.Context(), Options{}))
	for _, path := range []string{"pod-facts.json", "lifecycle.json", "last-good-config.yaml", "last-good-detected.yaml", "reports/1.json", "../../../run/gracebridge/journal.json"} {
		f.write("/var/lib/gracebridge/"+path, "{}")
	}
	ours := func() string {
		paths := slices.DeleteFunc(slices.Sorted(maps.Keys(f.files())), func(path string) bool { return !strings.Contains(path, "gracebridge") })
		return strings.ReplaceAll(strings.Join(paths, " "), f.Paths.Root, "")
	}
	before := ours()
	f.DryRun = true
	check(t, f.Uninstall(t.Context(), true))
	if ours() != before || !strings.Contains(f.out.String(), "reports would be removed") {
		t.Errorf("a dry run: got the files %s, and said:\n%s", ours(), &f.out)
	}
	f.DryRun = false
	check(t, f.Uninstall(t.Context(), false))
	if want := "/etc/gracebridge/config.yaml /var/lib/gracebridge/reports/1.json"; ours() != want || strings.Count(f.out.String(), "Keeping") != 2 {
		t.Errorf("got the files %s, want %s, each named in:\n%s", ours(), want, &f.out)
	}

	f.manager.Units[host.DaemonUnit] = "active"
	check(t, f.Uninstall(t.Context(), true))
	if !strings.Contains(ours(), "config.yaml") {
		t.Error("the files of a daemon that was set up by hand have gone")
	}
	f.manager.Units[host.DaemonUnit] = "inactive"
	check(t, f.Uninstall(t.Context(), true))
	if ours() != "" || !isAbsent(f.Paths.StateDir) {
		t.Errorf("after --purge, got the files %s, want none", ours())
	}
}

func TestAnOldSystemdIsRefused(t *testing.T) {
	f := newFixture(t)
	before := f.files()
	f.manager.Release = 219
	f.requireError(f.install(t.Context(), Options{}), "this node has systemd 219, and gracebridge needs 239 or later")
	f.requireFiles(before)
}
