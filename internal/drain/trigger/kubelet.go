package trigger

import (
	"context"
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
)

// kubeletStopTimeout outlasts the 90 s after which systemd, by default, kills a service.
const kubeletStopTimeout = 100 * time.Second

// kubelet is the node's kubelet, for one drain.
type kubelet struct {
	node    Node
	journal *journal.Journal
}

// Answers calls kubelet's pod resources socket. Unlike the health port, every
// kubelet has it, at a known place. Even an error from kubelet is an answer.
func (k kubelet) Answers(ctx context.Context) bool {
	socket := filepath.Join(k.node.Paths.Host(string(k.node.Config.Machine().KubeletRootDir)), "pod-resources/kubelet.sock")
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return false
	}
	defer conn.Close()
	err = conn.Invoke(ctx, "/v1.PodResourcesLister/GetAllocatableResources", new(emptypb.Empty), new(emptypb.Empty))
	return !slices.Contains([]codes.Code{codes.Unavailable, codes.DeadlineExceeded, codes.Canceled}, status.Code(err))
}

// Stop fails only on a node that stays up. A shutdown's drain must go on regardless.
func (k kubelet) Stop(ctx context.Context) error {
	unit, shuttingDown := k.node.Config.Machine().KubeletUnit, k.journal.Serving().Shutdown != ""
	err := k.node.withSystemd(ctx, kubeletStopTimeout, func(ctx context.Context, manager Systemd) error {
		// A shutdown may have begun since a drain by hand did. An ordinary stop would then
		// wait for the drain unit, which waits for this process.
		if shutdown, _ := manager.Shutdown(ctx); !shuttingDown && !shutdown.Queued() {
			return manager.Stop(ctx, unit)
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
	if err != nil && shuttingDown && ctx.Err() == nil {
		k.journal.Note("Kubelet may still be running: " + err.Error())
		return nil
	}
	return err
}
