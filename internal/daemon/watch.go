package daemon

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
	"google.golang.org/grpc/connectivity"

	"gracebridge/grace"
)

// watchScopes signals when systemd makes or drops a transient unit, as it does for each
// scope. The runtime's event stream would do, but containerd 1.7 gives each event
// to only one reader, and an open stream can keep CRI-O from stopping.
func (r *repairer) watchScopes(ctx context.Context, changed chan<- struct{}) {
	watcher, err := fsnotify.NewWatcher()
	if err == nil {
		defer watcher.Close()
		// systemd makes it only for the first such unit.
		dir := r.Paths.Host("/run/systemd/transient")
		err = errors.Join(os.MkdirAll(dir, 0o755), watcher.Add(dir))
	}
	if err != nil {
		r.Log.WithError(err).Warnf("Cannot watch for new scopes: they are checked every %s", repairInterval)
		return
	}
	for {
		select {
		case event := <-watcher.Events:
			if _, _, ours := grace.ParseScope(filepath.Base(event.Name)); ours && event.Has(fsnotify.Create|fsnotify.Remove) {
				wake(changed)
			}
		case err := <-watcher.Errors:
			r.Log.WithError(err).Debug("May have missed a scope")
			wake(changed)
		case <-ctx.Done():
			return
		}
	}
}

func (r *repairer) watchRuntime(ctx context.Context, reconnected chan<- struct{}) {
	conn := r.runtime.Conn
	for state := conn.GetState(); conn.WaitForStateChange(ctx, state); {
		switch state = conn.GetState(); state {
		case connectivity.Ready:
			wake(reconnected)
		case connectivity.Idle:
			conn.Connect()
		}
	}
}

func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
