package drain

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/grace"
	"gracebridge/internal/drain/report"
	"gracebridge/internal/wait"
)

// preStop runs the hook within its time, unless an earlier process began it.
// Whatever comes of it, the container is signalled next.
func (s containerStop) preStop(ctx, within context.Context, hook *corev1.LifecycleHandler, err error) {
	begun := s.record.Hook
	if begun != nil && begun.Outcome != report.Running {
		return
	}
	result := report.Hook{Outcome: report.Succeeded}
	switch {
	case err != nil:
	case begun != nil && hook.Sleep == nil:
		result.Outcome = report.Interrupted
	default:
		s.Ledger.update(func(*report.Report) { s.record.Hook = &report.Hook{Outcome: report.Running} })
		s.Ledger.sync()
		err = s.runHook(within, hook)
	}
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		result.Outcome, result.Error = report.Failed, fmt.Sprintf("%.512s", err)
		// The runtime has the same deadline, and may notice it first.
		if deadline, _ := within.Deadline(); time.Until(deadline) < 100*time.Millisecond {
			result.Outcome, result.Error = report.TimedOut, ""
		}
	}
	result.Took = since(s.began())
	s.Ledger.update(func(*report.Report) { s.record.Hook = &result })
}

func (s containerStop) runHook(ctx context.Context, hook *corev1.LifecycleHandler) error {
	switch {
	case hook.Exec != nil:
		reply, err := s.Runtime.ExecSync(ctx, &runtimeapi.ExecSyncRequest{ContainerId: s.record.ID, Cmd: hook.Exec.Command})
		if err == nil && reply.GetExitCode() != 0 {
			err = fmt.Errorf("exit status %d: %.512s", reply.GetExitCode(), bytes.TrimSpace(append(reply.GetStderr(), reply.GetStdout()...)))
		}
		return err
	case hook.HTTPGet != nil:
		if hook.HTTPGet.Host == "" {
			reply, err := s.Runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: s.pod.GetId()})
			if hook.HTTPGet.Host = reply.GetStatus().GetNetwork().GetIp(); hook.HTTPGet.Host == "" {
				return errors.Join(errors.New("the hook names no host, and the pod has no IP address"), err)
			}
		}
		return httpGet(ctx, hook.HTTPGet)
	case hook.Sleep != nil:
		// From when it first began, which may have been in another process.
		left := func() time.Duration { return grace.Seconds(hook.Sleep.Seconds) - time.Since(s.began()) }
		for wait.For(ctx, min(left(), pollInterval)) && left() > 0 {
			if s.exited(ctx) {
				return errors.New("the container exited first")
			}
		}
		return ctx.Err()
	default:
		return errors.New("only exec, httpGet and sleep hooks can be run")
	}
}
