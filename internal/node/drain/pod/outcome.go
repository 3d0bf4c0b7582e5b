package pod

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
	"gracebridge/internal/wait"
)

const (
	// killedStatus is the exit code of a process that got SIGKILL.
	killedStatus = 128 + 9
	// lostStatus is what both runtimes give once a container's monitor has died. CRI-O may also give a negative one.
	lostStatus = 255
)

// conclude records how a container ended, with the exit code if the runtime gives that in time.
func (s Stopper) conclude(ctx context.Context, id string, survived bool) {
	if ctx.Err() != nil {
		return
	}
	// The exit goes into the journal first, as the runtime may be slow to report it.
	ended := s.Journal.Now()
	if c := s.Journal.Container(id); survived || c.Signal != nil {
		end := judge(c, nil, survived, ended)
		if end.Outcome == report.Unknown {
			end.Outcome, end.Reason = report.Running, ""
		}
		s.recordEnd(id, end)
	}
	if !survived {
		s.readExitCode(ctx, id, ended)
	}
}

func (s Stopper) readExitCode(ctx context.Context, id string, ended clock.Instant) {
	within, cancel := context.WithTimeout(ctx, KillTimeout)
	defer cancel()
	final, err := s.Runtime.Status(within, id, KillTimeout)
	for err == nil && !hasExited(final, nil) && wait.For(within, retryInterval/5) {
		final, err = s.Runtime.Status(within, id, KillTimeout)
	}
	if ctx.Err() != nil {
		return
	}
	c := s.Journal.Container(id)
	// The exit may have come while no process of the drain was watching.
	if finished := final.GetFinishedAt(); finished > 0 {
		ended = max(min(ended, s.Journal.Now()-clock.Instant(time.Since(time.Unix(0, finished)))), c.Time.Began)
	}
	end := judge(c, final, false, ended)
	end.Exited = end.Exited || hasExited(final, err)
	s.recordEnd(id, end)
}

// recordEnd never replaces an exit code that is known.
func (s Stopper) recordEnd(id string, end journal.End) {
	s.Journal.RecordContainer(id, func(c *journal.Container) {
		if c.End == nil || c.End.ExitCode == nil {
			c.End = &end
		}
	})
}

// judge takes the runtime's last word on the container, which is nil if it gave none.
func judge(c journal.Container, final *runtimeapi.ContainerStatus, survived bool, at clock.Instant) journal.End {
	end := journal.End{At: at, Exited: true, Outcome: report.Killed, Reason: whyTimeRanOut(c)}
	if hasExited(final, nil) {
		end.ExitCode = new(final.GetExitCode())
	}
	// Kubelet and the runtime count in whole seconds.
	overdue := c.Killed || at.Add(time.Second) > c.Time.Began.Add(c.Time.Allowance)
	known := end.ExitCode != nil
	diedOfKill := known && *end.ExitCode == killedStatus
	switch {
	case survived:
		end.Exited, end.Outcome = false, report.Survived
		end.Reason += fmt.Sprintf(". It was sent SIGKILL, and had not exited %s later", term.Seconds(KillTimeout))
	case diedOfKill && final.GetReason() == "OOMKilled":
		end.Reason = "it ran out of memory"
	case diedOfKill && !overdue:
		end.Reason = "something else sent it SIGKILL"
	case diedOfKill, !known && wasSentKill(c, at):
	case !known && (c.Signal == nil || at > c.Signal.KillAt.Add(time.Second)):
		// Without the runtime, a container that has no process may be one whose processes cannot be seen.
		end.Exited, end.Outcome, end.Reason = c.Signal != nil, report.Interrupted, "it has gone, and the runtime did not say how it ended"
	case !known:
		end.Outcome, end.Reason = report.Unknown, "it has exited, and the runtime did not give its exit code"
	case *end.ExitCode == lostStatus || *end.ExitCode < 0:
		end.Outcome, end.Reason = report.Unknown, "a runtime gives this exit code when it has lost a container's own"
	case c.Signal != nil && c.LastCall >= c.Signal.GraceEnd:
		end.Outcome, end.Overran = report.Finished, true
		end.Reason += ", and it exited only after the last call"
	default:
		end.Outcome, end.Reason = report.Finished, ""
	}
	return end
}

// wasSentKill reports whether the drain has killed the container, or kubelet's time to do so has come.
func wasSentKill(c journal.Container, at clock.Instant) bool {
	return c.Killed || c.ByKubelet && at >= c.Signal.KillAt
}

func whyTimeRanOut(c journal.Container) string {
	if c.Time.Allowance < c.Asked {
		return fmt.Sprintf("the budget allowed %s of the %s that it asked for", term.Seconds(c.Time.Allowance), term.Seconds(c.Asked))
	}
	return fmt.Sprintf("its grace period of %s ran out", term.Seconds(c.Asked))
}

// TerminationMessage returns what a container wrote to its terminationMessagePath,
// within the 4 KiB that Kubernetes allows. It returns "" if there is no such file.
func TerminationMessage(container *runtimeapi.ContainerStatus) string {
	path := container.GetAnnotations()["io.kubernetes.container.terminationMessagePath"]
	// Kubelet adds its own mount last, after any volume that the pod has at the same path.
	for _, mount := range slices.Backward(container.GetMounts()) {
		if mount.GetContainerPath() != path {
			continue
		}
		file, err := os.OpenFile(mount.GetHostPath(), os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
		if err != nil {
			return ""
		}
		message, _ := io.ReadAll(io.LimitReader(file, 4<<10))
		_ = file.Close()
		return string(message)
	}
	return ""
}
