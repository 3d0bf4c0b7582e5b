package daemon

import (
	"context"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"
)

// notifyUntil tells systemd that we are ready, and then that we are alive,
// until ctx is done or a part fails. Without systemd it only waits.
func notifyUntil(ctx context.Context, failed <-chan error) error {
	notify := func(state string) { _, _ = sd.SdNotify(false, state) }
	notify(sd.SdNotifyReady)
	defer notify(sd.SdNotifyStopping)

	var heartbeat <-chan time.Time
	if interval, _ := sd.SdWatchdogEnabled(false); interval > 0 {
		heartbeat = time.Tick(interval / 3)
	}
	for {
		select {
		case <-heartbeat:
			notify(sd.SdNotifyWatchdog)
		case err := <-failed:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}
