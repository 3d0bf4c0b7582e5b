package bridge

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"gracebridge/internal/node/systemd"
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
		manager.shutdown = systemd.Reboot
		if reload(time.Now()); manager.reloads.Load() != 2 {
			t.Error("reloaded during a shutdown")
		}
	})
}
