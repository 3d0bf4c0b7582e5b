package pod

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
	"gracebridge/internal/wait"
)

// preStop runs the container's hook until within ends. It never runs a hook that an
// earlier process or kubelet began, except to sleep for the rest of an earlier process's sleep hook.
func (s Stopper) preStop(ctx, within context.Context, target Target) {
	c := s.Journal.Container(target.ID)
	hook, err := cri.PreStop(target.Listed)
	if hook == nil && err == nil || c.Asked == 0 || c.ByKubelet || c.Hook != nil && c.Hook.Outcome != report.Running {
		return
	}
	result := report.Hook{Outcome: report.Succeeded}
	if c.Hook == nil && !s.Journal.BeginHook(c.ID) {
		return
	}
	began := s.Journal.Time(s.Journal.Container(c.ID).Hook.Began)
	switch {
	case err != nil:
	case hook.Sleep != nil:
		err = s.sleep(within, c.ID, began, grace.Seconds(hook.Sleep.Seconds))
	case c.Hook != nil:
		result.Outcome = report.Interrupted
	case hook.Exec != nil:
		err = s.exec(within, c.ID, hook.Exec.Command)
	case hook.HTTPGet != nil:
		err = s.get(within, target, hook.HTTPGet)
	default:
		err = errors.New("only exec, httpGet and sleep hooks can be run")
	}
	switch {
	case ctx.Err() != nil:
		return
	// The runtime is told the deadline too, and may be the first to notice it.
	case err != nil && (within.Err() != nil || time.Until(s.Deadline)-s.Minimum < 100*time.Millisecond):
		result.Outcome = report.TimedOut
	case err != nil:
		result.Outcome, result.Error = report.Failed, fmt.Sprintf("%.512s", err)
	}
	result.Took = term.Seconds(time.Since(began))
	s.Journal.EndHook(c.ID, result)
}

func (s Stopper) exec(ctx context.Context, id string, command []string) error {
	earlier := s.Processes.Of(id)
	reply, err := s.Runtime.ExecSync(ctx, &runtimeapi.ExecSyncRequest{ContainerId: id, Cmd: command})
	if status.Code(err) == codes.Unavailable {
		// The hook's process outlives a runtime that dies, so wait for it to exit.
		isHook := func(p Process) bool { return p.FromOutside && !slices.Contains(earlier, p) }
		for slices.ContainsFunc(s.Processes.Of(id), isHook) {
			if !wait.For(ctx, retryInterval) {
				break
			}
		}
		return errors.New("the runtime went away, so the hook's result is not known")
	}
	if err == nil && reply.GetExitCode() != 0 {
		err = fmt.Errorf("exit status %d: %.512s", reply.GetExitCode(), bytes.TrimSpace(append(reply.GetStderr(), reply.GetStdout()...)))
	}
	return err
}

func (s Stopper) get(ctx context.Context, target Target, action *corev1.HTTPGetAction) error {
	if action.Host == "" {
		reply, err := s.Runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: target.SandboxID})
		action.Host = reply.GetStatus().GetNetwork().GetIp()
		// containerd gives no address for a pod on the host's network.
		if reply.GetStatus().GetLinux().GetNamespaces().GetOptions().GetNetwork() == runtimeapi.NamespaceMode_NODE {
			action.Host = cmp.Or(action.Host, target.HostIP, "localhost")
		}
		if action.Host == "" {
			return errors.Join(errors.New("the hook names no host, and the pod has no IP address"), err)
		}
	}
	return httpGet(ctx, action)
}

func (s Stopper) sleep(ctx context.Context, id string, began time.Time, length time.Duration) error {
	left := func() time.Duration { return length - time.Since(began) }
	for wait.For(ctx, min(left(), pollInterval)) && left() > 0 {
		if s.exited(ctx, id) {
			return errors.New("the container exited first")
		}
	}
	return ctx.Err()
}
