package trigger

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"gracebridge/grace"
	"gracebridge/internal/drain/journal"
	"gracebridge/internal/node"
	"gracebridge/internal/node/systemd"
)

const (
	// HoldUnit keeps a kubelet stopped that systemd would start again at once.
	HoldUnit grace.Unit = "gracebridge-hold-kubelet.service"
	// IdleVerb is the hidden command that does nothing until it is told to stop.
	IdleVerb = "idle"
)

// kubeletStopTimeout outlasts the 90 s after which systemd, by default, kills a service.
const kubeletStopTimeout = 100 * time.Second

// kubelet is the node's kubelet, for one drain.
type kubelet struct {
	node    Node
	journal *journal.Journal
	// scopesRefused is set at a shutdown under the systemd cgroup driver. No container can
	// start then, because the slice of its scope has a stop job.
	scopesRefused bool
}

func (n Node) kubelet(ctx context.Context, j *journal.Journal) kubelet {
	k := kubelet{node: n, journal: j}
	if j.Serving().Shutdown != "" {
		_ = n.withSystemd(ctx, systemdTimeout, func(ctx context.Context, manager Systemd) error {
			pods, err := manager.Status(ctx, "kubepods.slice")
			k.scopesRefused = pods.Active()
			return err
		})
	}
	return k
}

// CanStartPods reports true unless it is certain that kubelet cannot.
func (k kubelet) CanStartPods(ctx context.Context) bool {
	if k.scopesRefused {
		return false
	}
	var unit systemd.Status
	err := k.node.withSystemd(ctx, systemdTimeout, func(ctx context.Context, manager Systemd) (err error) {
		unit, err = manager.Status(ctx, k.node.Config.Machine().KubeletUnit)
		return err
	})
	// The configuration may name the wrong unit.
	process, _ := node.FindKubelet(k.node.Paths)
	return err != nil || unit.Live() || process != nil
}

// Answers calls kubelet's pod resources socket. Unlike the health port, every
// kubelet has it, at a known place. Even an error from kubelet is an answer.
func (k kubelet) Answers(ctx context.Context) bool {
	socket := node.PodResourcesSocket(k.node.Paths, k.node.Config.Machine().KubeletRootDir)
	conn, err := grpc.NewClient(socket.URL(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return false
	}
	defer conn.Close()
	err = conn.Invoke(ctx, "/v1.PodResourcesLister/GetAllocatableResources", new(emptypb.Empty), new(emptypb.Empty))
	return !slices.Contains([]codes.Code{codes.Unavailable, codes.DeadlineExceeded, codes.Canceled}, status.Code(err))
}

// VolumeFile follows links, as kubelet's files are, but none that leads out of the pod's volumes.
func (k kubelet) VolumeFile(uid, path string) []byte {
	file, err := os.OpenInRoot(k.node.Paths.Host(filepath.Join(string(k.node.Config.Machine().KubeletRootDir), "pods", uid, "volumes")), path)
	if err != nil {
		return nil
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, 1<<20))
	return content
}

// Stop fails only on a node that stays up. Any other drain must go on regardless.
func (k kubelet) Stop(ctx context.Context) error {
	request := k.journal.Serving()
	if request.SharedUnit {
		return nil
	}
	unit, shuttingDown := k.node.Config.Machine().KubeletUnit, request.Shutdown != ""
	err := k.node.withSystemd(ctx, request.Patience(kubeletStopTimeout), func(ctx context.Context, manager Systemd) error {
		// A shutdown may have begun since a drain by hand did. An ordinary stop would then
		// wait for the drain unit, which waits for this process.
		if shutdown, _ := manager.Shutdown(ctx); !shuttingDown && !shutdown.Queued() {
			return stopAndKeepStopped(ctx, manager, unit)
		} else if !shuttingDown {
			return manager.StopNow(ctx, unit)
		}
		// A unit that is also the runtime is not ordered after the drain unit, and must keep running.
		after, err := manager.After(ctx, unit)
		if status, _ := manager.Status(ctx, unit); err != nil || !status.Live() || !slices.Contains(after, grace.DrainUnit) {
			return err
		}
		return manager.StopNow(ctx, unit)
	})
	if err != nil && request.GoingDown() && ctx.Err() == nil {
		k.journal.Note("Kubelet may still be running: " + err.Error())
		return nil
	}
	return err
}

// stopAndKeepStopped is for a node that stays up. On Flatcar a target upholds kubelet.
func stopAndKeepStopped(ctx context.Context, manager Systemd, unit grace.Unit) error {
	if manager.Upheld(ctx, unit) {
		self, err := os.Executable()
		if err == nil {
			err = manager.HoldBack(ctx, unit, HoldUnit, "gracebridge, keeping kubelet stopped until 'gracebridge resume'", []string{self, IdleVerb})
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
