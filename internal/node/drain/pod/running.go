package pod

import (
	"context"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/wait"
)

// watchInterval is short, because kubelet soon removes a container, and its exit code with it.
const watchInterval = 500 * time.Millisecond

// exitWatch follows a container that has had its signal. It goes by the container's processes as well as by
// the runtime, because a busy runtime can take a long time to report an exit.
type exitWatch struct {
	Stopper
	journal.Container
	// running ends when the container has exited, or the drain no longer cares.
	running context.Context
	end     context.CancelFunc
	work    sync.WaitGroup
}

// watchExit also has the runtime send the signal, if that is its job. The runtime's own kill
// comes a second after killAt, in case the drain has died by then.
func (s Stopper) watchExit(ctx context.Context, c journal.Container, killAt clock.Instant) *exitWatch {
	w := &exitWatch{Stopper: s, Container: c}
	w.running, w.end = context.WithCancel(ctx)
	w.work.Go(func() { w.askRuntime(killAt.Add(time.Second)) })
	w.work.Go(func() {
		for wait.For(w.running, watchInterval) {
			w.lookAtProcesses()
		}
	})
	return w
}

func (w *exitWatch) close() {
	w.end()
	w.work.Wait()
}

// runsAt waits until that time, and reports whether the container is still running then.
func (w *exitWatch) runsAt(at clock.Instant) bool {
	if wait.For(w.running, at.Sub(w.Journal.Now())) {
		w.lookAtProcesses()
	}
	return w.running.Err() == nil
}

func (w *exitWatch) lookAtProcesses() {
	if w.Signal.Visible && len(w.Processes.Of(w.ID)) == 0 {
		w.end()
	}
}

func (w *exitWatch) askRuntime(killAt clock.Instant) {
	ctx, cancel := w.Runtime.whileAlive(w.running)
	defer cancel()
	for ; ctx.Err() == nil; wait.For(ctx, watchInterval) {
		// A runtime that has restarted has forgotten the signal, and would send a second.
		pid, _ := w.Runtime.pid()
		sends, left := w.Signal.ByRuntime && w.Signal.Sender == pid, max(roundUp(killAt.Sub(w.Journal.Now())), 0)
		if sends && w.stop(ctx, left) || hasExited(w.Runtime.Status(ctx, w.ID, Silence)) {
			w.end()
		}
	}
}

// stop reports whether the runtime has seen the container exit.
func (w *exitWatch) stop(ctx context.Context, timeout time.Duration) bool {
	_, err := w.Runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: w.ID, Timeout: int64(timeout / time.Second)})
	return err == nil || status.Code(err) == codes.NotFound
}

// kill does not depend on the runtime, unless the processes cannot be seen.
func (w *exitWatch) kill() {
	for _, process := range w.Processes.Of(w.ID) {
		w.Processes.Signal(w.ID, process.PID, syscall.SIGKILL)
	}
	w.work.Go(func() {
		ctx, cancel := w.Runtime.whileAlive(w.running)
		defer cancel()
		if w.stop(ctx, 0) {
			w.end()
		}
	})
}
