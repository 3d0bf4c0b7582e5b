package bridge

import (
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"gracebridge/internal/config"
	"gracebridge/internal/node/host/systemd"
)

func TestReloadsAreSharedSpacedAndNotRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reloader, manager := Reloader{t.TempDir()}, &fakeSystemd{}
		reload := func(written time.Time) {
			if _, err := reloader.Reload(t.Context(), manager, written); err != nil {
				t.Error(err)
			}
		}
		first := time.Now()
		var burst sync.WaitGroup
		for range 20 {
			burst.Go(func() { reload(time.Now()) })
			time.Sleep(50 * time.Millisecond)
		}
		burst.Wait()
		reload(first)
		if got := manager.reloads.Load(); got != 1 {
			t.Errorf("%d reloads for a burst and a fix that did not take", got)
		}

		reload(time.Now())
		if got := manager.reloads.Load(); got != 2 || time.Since(first) < reloadInterval {
			t.Errorf("%d reloads after %s", got, time.Since(first))
		}
		manager.shutdown = systemd.Shutdown{Job: 1}
		reload(time.Now())
		if manager.reloads.Load() != 2 {
			t.Error("reloaded during a shutdown")
		}
	})
}

func TestNoLiveReloadBesideAnNVIDIADriver(t *testing.T) {
	for path, want := range map[string]bool{"/dev/null": true, "/dev/nvidia0": false, "/proc/driver/nvidia": false} {
		paths := config.PathsUnder(t.TempDir())
		if err := os.MkdirAll(paths.Host(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if got := MayReloadLive(config.Default(), paths); got != want || !MayReloadLive(config.Config{LiveReload: new(true)}, paths) {
			t.Errorf("with %s: got %t, or the key did not override it", path, got)
		}
	}
}
