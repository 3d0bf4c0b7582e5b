package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"gracebridge/grace"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/volume"
	"gracebridge/internal/node/host"
	"gracebridge/internal/node/host/systemd"
)

const (
	// HoldUnit keeps a kubelet stopped that systemd would start again at once.
	HoldUnit grace.Unit = "gracebridge-hold-kubelet.service"
	// IdleVerb is the hidden command that does nothing until it is told to stop.
	IdleVerb = "idle"
)

const (
	// kubeletStopTimeout outlasts the 90 s after which systemd, by default, kills a service.
	kubeletStopTimeout = 100 * time.Second
	// kubeletStopWait is how long the pods of a node that is going down wait for that.
	kubeletStopWait = 10 * time.Second
	// kubectlUnitWait is how long they wait for an administrator's own drain. It goes on beside ours after that.
	kubectlUnitWait = time.Minute
)

// kubelet is the node's kubelet, for one drain.
type kubelet struct {
	worker  Worker
	journal *journal.Journal
	// scopesRefused is set at a shutdown under the systemd cgroup driver. No container can
	// start then, because the slice of its scope has a stop job.
	scopesRefused bool
}

func (w Worker) kubelet(ctx context.Context, j *journal.Journal) kubelet {
	k := kubelet{worker: w, journal: j}
	if j.Progress().Shutdown != "" {
		pods, _ := w.status(ctx, "kubepods.slice")
		k.scopesRefused = pods.Active()
	}
	return k
}

func (w Worker) volumes() volume.Host { return volume.HostOf(w.Paths, w.Config) }

// CanStartPods reports true unless it is certain that kubelet cannot.
func (k kubelet) CanStartPods(ctx context.Context) bool {
	if k.scopesRefused {
		return false
	}
	unit, err := k.worker.status(ctx, k.worker.Config.Machine().KubeletUnit)
	// The configuration may name the wrong unit.
	process, _ := host.FindKubelet(k.worker.Paths)
	return err != nil || unit.Live() || process != nil
}

// VolumeFile follows links, as kubelet's files are, but none that leads out of the pod's volumes.
func (k kubelet) VolumeFile(uid, path string) []byte {
	file, err := os.OpenInRoot(filepath.Join(k.worker.volumes().KubeletRoot, "pods", uid, "volumes"), path)
	if err != nil {
		return nil
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, 1<<20))
	return content
}

// Stop fails only on a node that stays up. Any other drain must go on regardless.
func (k kubelet) Stop(ctx context.Context) error {
	request, unit := k.journal.Progress(), k.worker.Config.Machine().KubeletUnit
	if request.ForShutdown() {
		k.stopKubectlUnits(ctx, unit)
	}
	forced, timeout := request.GoingDown() || request.ForShutdown(), kubeletStopTimeout
	if forced {
		timeout = request.Shorten(kubeletStopWait)
	}
	err := k.worker.WithSystemd(ctx, timeout, func(ctx context.Context, manager Systemd) error {
		// A shutdown may have begun since a drain by hand did. An ordinary stop would then
		// wait for the drain unit, which waits for this process.
		if shutdown, _ := manager.Shutdown(ctx); request.Shutdown == "" && !shutdown.Queued() {
			units, err := manager.StoppedWith(ctx, unit)
			if err != nil {
				k.journal.Note("Resume may not start the units that stop with kubelet: " + err.Error())
			}
			k.recordStopped(units)
			return stopAndKeepStopped(ctx, manager, unit)
		}
		if status, err := manager.Status(ctx, unit); err != nil || !status.Live() {
			return err
		}
		return manager.StopNow(ctx, unit)
	})
	if err != nil && forced && ctx.Err() == nil {
		k.journal.Note("Kubelet may still be running: " + err.Error())
		return nil
	}
	return err
}

// recordStopped comes before the units stop, so that a resume knows to start them.
func (k kubelet) recordStopped(units []grace.Unit) {
	if len(units) > 0 {
		k.journal.Change(func(s *journal.State) { s.StoppedUnits = append(s.StoppedUnits, units...) })
		k.journal.Flush()
	}
}

// stopKubectlUnits lets the services that a stock node stops before kubelet, and that need it, do their work.
// They cannot be ordered before the drain, because nothing may start after the unit that runs it.
func (k kubelet) stopKubectlUnits(ctx context.Context, kubelet grace.Unit) {
	limit := min(k.journal.Progress().Shorten(kubectlUnitWait), k.journal.Progress().Budget/4)
	_ = k.worker.WithSystemd(ctx, limit, func(ctx context.Context, manager Systemd) error {
		units, err := host.KubectlUnits(ctx, manager, k.worker.Paths, kubelet)
		k.recordStopped(units)
		var stopping sync.WaitGroup
		defer stopping.Wait()
		for _, unit := range units {
			k.journal.Note(fmt.Sprintf("Stopping %s before kubelet, because it runs kubectl", unit))
			stopping.Go(func() {
				if err := manager.StopNow(ctx, unit); err != nil {
					k.journal.Note("The drain went on without waiting: " + err.Error())
				}
			})
		}
		return err
	})
}

// stopAndKeepStopped is for a node that stays up. On Flatcar a target upholds kubelet.
func stopAndKeepStopped(ctx context.Context, manager Systemd, unit grace.Unit) error {
	if manager.Upheld(ctx, unit) {
		self, err := os.Executable()
		if err == nil {
			const description = "gracebridge, keeping kubelet stopped until 'gracebridge resume'"
			err = manager.HoldBack(ctx, unit, HoldUnit, description, []string{self, IdleVerb})
		}
		if err != nil && !errors.Is(err, systemd.ErrUnitExists) {
			return err
		}
		// One that is held back has a start job waiting, and systemd would refuse a stop.
		if status, err := manager.Status(ctx, unit); err != nil || status.Stopped() {
			return err
		}
	}
	return manager.Stop(ctx, unit)
}

// startKubelet undoes Stop.
func startKubelet(ctx context.Context, manager Systemd, unit grace.Unit) error {
	if hold, _ := manager.Status(ctx, HoldUnit); hold.Live() {
		if err := manager.StopNow(ctx, HoldUnit); err != nil {
			return err
		}
	}
	return manager.Start(ctx, unit)
}
