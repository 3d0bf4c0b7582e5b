package pod

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

// sandboxTimeout leaves room for containerd's own retries. When many pods end at once on a
// busy node, it gives up on each exit after 10 s, and works through them again one by one.
const sandboxTimeout = time.Minute

// StopSandbox gives back a pod's network, once its containers have been stopped.
func (s Stopper) StopSandbox(ctx context.Context, pod journal.Pod) {
	timeout := sandboxTimeout
	// Stopping a sandbox kills its containers first, and that has just been seen to hang.
	if slices.ContainsFunc(pod.Containers, func(c journal.Container) bool { return !c.Exited() }) {
		timeout = KillTimeout
	}
	err := s.stopSandbox(ctx, pod.SandboxID, timeout)
	if ctx.Err() != nil {
		return
	}
	for _, c := range pod.Containers {
		// The runtime was only slow, and may now say how the container ended.
		if err == nil && c.End != nil && c.End.ExitCode == nil {
			s.conclude(ctx, c.ID, attempt{killed: c.End.Outcome == report.Killed || c.End.Outcome == report.Survived})
		}
	}
	if ctx.Err() == nil {
		s.Journal.SandboxStopped(pod.SandboxID, err)
	}
}

func (s Stopper) stopSandbox(ctx context.Context, id string, timeout time.Duration) error {
	ctx, cancel := s.cleanUp(ctx, timeout)
	defer cancel()
	for !s.Runtime.Dead() {
		_, err := s.Runtime.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: id})
		// Kubelet may have removed it.
		if status.Code(err) == codes.NotFound {
			return nil
		}
		// A busy containerd gives up on a shim well before our own timeout.
		if code := status.Code(err); ctx.Err() == nil && code != codes.Unavailable && code != codes.DeadlineExceeded || err == nil {
			return err
		}
		if !wait.For(ctx, pollInterval) {
			return errors.New("the runtime did not stop it in time")
		}
	}
	return ErrRuntimeDead
}
