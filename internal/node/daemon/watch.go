package daemon

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/fsnotify/fsnotify"
	"google.golang.org/grpc/connectivity"

	"gracebridge/grace"
	"gracebridge/internal/wait"
)

// watchScopes rings when systemd makes or drops a transient unit, as it does for each
// scope. The runtime's event stream would do, but containerd 1.7 gives each event
// to only one reader, and an open stream can keep CRI-O from stopping.
func (r *repairer) watchScopes(ctx context.Context, changed wait.Bell) {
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
				changed.Ring()
			}
		case err := <-watcher.Errors:
			r.Log.WithError(err).Debug("May have missed a scope")
			changed.Ring()
		case <-ctx.Done():
			return
		}
	}
}

func (r *repairer) watchRuntime(ctx context.Context, reconnected wait.Bell) {
	conn := r.runtime.Conn
	for state := conn.GetState(); conn.WaitForStateChange(ctx, state); {
		state = conn.GetState()
		switch state {
		case connectivity.Ready:
			reconnected.Ring()
		case connectivity.Idle:
			conn.Connect()
		}
	}
}
