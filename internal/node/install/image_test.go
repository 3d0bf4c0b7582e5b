package install

import (
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"gracebridge/internal/node/host"
)

func TestAnImageEndsUpAsANodeThatWasInstalledLive(t *testing.T) {
	f := newFixture(t)
	stock := f.files()
	check(t, f.install(t.Context(), Options{}))
	live := f.files()
	check(t, f.Uninstall(t.Context(), false))

	f.manager.Orders = nil
	check(t, f.InstallImage(Options{Mode: Proxy, ReplaceKubeletShutdown: new(false)}))
	unit := f.files()[f.Paths.Host(filepath.Join(unitDir, string(host.FirstBootUnit)))]
	if !strings.HasSuffix(unit, "\nExecStart=/usr/local/bin/gracebridge install --wait --mode=proxy --replace-kubelet-shutdown=false\n") || len(f.manager.Orders) > 0 {
		t.Errorf("%v, and the unit:\n%s", f.manager.Orders, unit)
	}
	image := f.files()
	check(t, f.InstallImage(Options{Mode: Proxy, ReplaceKubeletShutdown: new(false)}))
	if !maps.Equal(f.files(), image) {
		t.Error("a second run changed the image")
	}
	check(t, f.install(t.Context(), Options{}))
	f.requireFiles(live)

	check(t, f.InstallImage(Options{}))
	check(t, f.Uninstall(t.Context(), false))
	f.requireFiles(stock)
}

func TestAnImageKeepsItsKubeletsProxy(t *testing.T) {
	f := newFixture(t)
	check(t, f.install(t.Context(), Options{Mode: Proxy}))
	before := f.files()
	f.requireError(f.InstallImage(Options{}), "installed in proxy mode")
	f.requireFiles(before)
}

func TestTheDaemonIsEnabledOnlyIfItWillBeBack(t *testing.T) {
	f := newFixture(t)
	f.write("/etc/os-release", "ID=cos")
	link, _ := enabling(host.DaemonUnit, host.BootTarget)
	for _, f.Repeated = range []bool{false, true} {
		check(t, f.install(t.Context(), Options{}))
		if _, enabled := f.files()[f.Paths.Host(link)]; enabled != f.Repeated {
			t.Errorf("repeated: %t, enabled: %t", f.Repeated, enabled)
		}
	}
}

func TestNoFolderCanHoldThePrograms(t *testing.T) {
	f := newFixture(t)
	f.CanHoldPrograms = func(string) bool { return false }
	f.requireError(f.install(t.Context(), Options{}), "name another folder with --bin-dir")
}
