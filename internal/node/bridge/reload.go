package bridge

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"gracebridge/internal/config"
	"gracebridge/internal/wait"
)

const (
	// reloadBatch is how long a reload waits for more drop-ins to share it.
	reloadBatch = 2 * time.Second
	// reloadInterval is the least time from one live reload to the next.
	reloadInterval = 10 * time.Second
)

// MayReloadLive reports whether systemd may be reloaded other than at shutdown. By
// default it may not beside an NVIDIA driver, because a reload can take from running
// containers the devices that NVIDIA's hook gave them.
func MayReloadLive(c config.Config, paths config.Paths) bool {
	if c.LiveReload != nil {
		return *c.LiveReload
	}
	devices, _ := filepath.Glob(paths.Host("/dev/nvidia*"))
	// A driver that runs in a container may make its devices only there.
	_, err := os.Stat(paths.Host("/proc/driver/nvidia"))
	return len(devices) == 0 && err != nil
}

// Reloader shares live reloads among all our processes, through files in Dir.
type Reloader struct{ Dir string }

func (r Reloader) file(name string) string { return filepath.Join(r.Dir, "reload."+name) }

func (r Reloader) stamp(name string) time.Time {
	info, err := os.Stat(r.file(name))
	// A stamp in the future is from before the clock was set back.
	if err != nil || info.ModTime().After(time.Now()) {
		return time.Time{}
	}
	return info.ModTime()
}

// Reload makes sure that a reload has begun since the time a drop-in was
// written, and reports whether it took one. So a drop-in that does not work
// costs one reload, however often it is found not to have.
func (r Reloader) Reload(ctx context.Context, manager Systemd, written time.Time) (bool, error) {
	if err := os.MkdirAll(r.Dir, 0o755); err != nil {
		return false, err
	}
	lock := flock.New(r.file("lock"))
	if _, err := lock.TryLockContext(ctx, 200*time.Millisecond); err != nil {
		return false, err
	}
	defer lock.Close()

	if r.stamp("succeeded").After(written) {
		return false, nil
	}
	if !wait.For(ctx, max(reloadBatch, time.Until(r.stamp("tried").Add(reloadInterval)))) {
		return false, ctx.Err()
	}
	// During a shutdown only the drain unit reloads, once the pods have stopped.
	if shutdown, err := manager.Shutdown(ctx); err != nil || shutdown.Queued() {
		return false, err
	}

	// A file's stamp lags the clock by up to a tick, so a drop-in written just
	// after this moment can look a little older than it is.
	began := time.Now().Add(-20 * time.Millisecond)
	if err := r.touch("tried", began); err != nil {
		return false, err
	}
	if err := manager.Reload(ctx); err != nil {
		return false, err
	}
	return true, r.touch("succeeded", began)
}

func (r Reloader) touch(name string, at time.Time) error {
	if err := os.WriteFile(r.file(name), nil, 0o644); err != nil {
		return err
	}
	return os.Chtimes(r.file(name), at, at)
}
