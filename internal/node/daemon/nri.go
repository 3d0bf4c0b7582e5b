package daemon

import (
	"context"
	"os"
	"slices"
	"time"

	"gracebridge/cri"
	"gracebridge/internal/node/host/systemd"
	"gracebridge/internal/wait"
	"gracebridge/shim"
)

const (
	// nriStartWait is how long the daemon's readiness waits for the first attempt.
	nriStartWait = 3 * time.Second
	// nriSocketPoll is how often an unregistered plugin looks for a new socket, and
	// nriRetry how often it asks whether the old one has become safe.
	nriSocketPoll = 500 * time.Millisecond
	nriRetry      = 30 * time.Second
	// nriFreshRuntime is how long after its start kubelet cannot yet have asked a
	// runtime to stop anything.
	nriFreshRuntime = 2 * time.Second
)

// nriMoment is what decides whether registering could freeze the runtime. What
// could not be found out has its unsafe value.
type nriMoment struct {
	socketAge                                   time.Duration
	draining, kubeletStopped, noContainersAlive bool
}

func (m nriMoment) safe() bool {
	justStarted := m.socketAge >= 0 && m.socketAge < nriFreshRuntime
	return !m.draining && (justStarted || m.kubeletStopped || m.noContainersAlive)
}

// runNRI keeps the plugin registered as far as that is safe. It calls tried
// whenever it has done what it can for now.
func (d Daemon) runNRI(ctx context.Context, rule shim.Bridge, runtime *cri.Client, connected func(bool), tried func()) {
	socket := d.Config.NRISocket(d.Paths)
	var lastSocket, lastTry time.Time
	for waiting := false; ctx.Err() == nil; wait.For(ctx, nriSocketPoll) {
		info, err := os.Stat(socket)
		if err != nil || info.ModTime().Equal(lastSocket) && time.Since(lastTry) < nriRetry {
			tried()
			continue
		}
		lastSocket, lastTry = info.ModTime(), time.Now()

		if !d.nriMoment(ctx, runtime, info.ModTime()).safe() {
			if !waiting {
				d.Log.Info("Not registering with NRI while a container may be stopping; repair covers the node until it is safe")
			}
			waiting = true
			tried()
			continue
		}
		waiting = false
		err = shim.RunNRI(ctx, rule, socket, func() {
			d.Log.Info("Registered with NRI")
			connected(true)
			tried()
		})
		connected(false)
		if err != nil {
			d.Log.WithError(err).Warn("The NRI plugin is off, so new containers get their stop timeouts just after they start")
		}
		tried()
	}
}

func (d Daemon) nriMoment(ctx context.Context, client *cri.Client, socketMade time.Time) nriMoment {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	m := nriMoment{draining: d.draining()}
	if manager, err := systemd.Connect(ctx, d.Paths.Root); err == nil {
		defer manager.Close()
		shutdown, _ := manager.Shutdown(ctx)
		m.draining = m.draining || shutdown.Queued()
		kubelet, _ := manager.Status(ctx, d.Config.Machine().KubeletUnit)
		m.kubeletStopped = kubelet.Stopped()
	}
	// A runtime that has only just started may not answer until it no longer has.
	m.socketAge = time.Since(socketMade)
	if m.safe() {
		return m
	}
	if pods, err := cri.ListPods(ctx, client); err == nil {
		m.noContainersAlive = !slices.ContainsFunc(pods, func(p cri.Pod) bool { return len(p.Running()) > 0 })
	}
	return m
}
