package pod

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/wait"
)

// sandboxTimeout leaves room for containerd's own retries. When many pods end at once on a
// busy node, it gives up on each exit after 10 s, and works through them again one by one.
const sandboxTimeout = time.Minute

// StopSandboxes gives back a pod's network, once its containers have been stopped.
func (s Stopper) StopSandboxes(ctx context.Context, pod journal.Pod) {
	var err error
	// Stopping a sandbox kills its containers first, and that has just been seen to hang.
	survived := func(c journal.Container) bool { return !c.Exited() && len(s.Processes.Of(c.ID)) > 0 }
	if slices.ContainsFunc(pod.Containers, survived) {
		err = errors.New("one of its containers is still running")
	}
	for _, id := range pod.Sandboxes[pod.SandboxesStopped:] {
		if err == nil {
			err = s.stopSandbox(ctx, id)
		}
	}
	for _, c := range pod.Containers {
		// The runtime was only slow, and may now say how the container ended.
		if err == nil && c.End != nil && c.End.ExitCode == nil {
			s.readExitCode(ctx, c.ID, c.End.At)
		}
	}
	switch {
	case ctx.Err() != nil:
	case err != nil:
		s.Journal.RecordPod(pod.UID, func(p *journal.Pod) { p.Error = err.Error() })
	default:
		s.Journal.RecordPod(pod.UID, func(p *journal.Pod) { p.SandboxesStopped, p.Error = len(pod.Sandboxes), "" })
	}
}

func (s Stopper) stopSandbox(ctx context.Context, id string) error {
	ctx, cancel := s.Runtime.whileAlive(ctx)
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, sandboxTimeout)
	defer cancel()
	for !s.Runtime.Dead() {
		_, err := s.Runtime.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: id})
		switch code := status.Code(err); {
		// Kubelet may have removed it.
		case err == nil || code == codes.NotFound:
			return nil
		// A busy containerd gives up on a shim well before our own timeout.
		case ctx.Err() == nil && code != codes.Unavailable && code != codes.DeadlineExceeded:
			return err
		case !wait.For(ctx, pollInterval) && !s.Runtime.Dead():
			return errors.New("the runtime did not stop it in time")
		}
	}
	return ErrRuntimeDead
}
