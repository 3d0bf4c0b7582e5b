package pod

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

// killedStatus is the exit code of a process that got SIGKILL.
const killedStatus = 128 + 9

// conclude asks the runtime how a container ended, and records that.
func (s Stopper) conclude(ctx context.Context, id string, result attempt) {
	ended := s.Journal.Now()
	call, cancel := s.cleanUp(ctx, KillTimeout)
	defer cancel()
	if final := s.awaitStatus(call, id); ctx.Err() == nil {
		s.Journal.EndContainer(id, judge(s.Journal.Container(id), final, result, ended))
	}
}

// judge takes the runtime's last word on the container, which is nil if it gave none.
func judge(c journal.Container, final *runtimeapi.ContainerStatus, result attempt, now journal.Instant) journal.End {
	end := journal.End{At: now, Exited: true, Outcome: report.Killed}
	// The timeout that the runtime was given is rounded down to a whole second.
	overdue := c.Signal != nil && now.Add(time.Second) > c.Signal.GraceEnd
	switch exited := final.GetState() == runtimeapi.ContainerState_CONTAINER_EXITED; {
	case exited:
		end.ExitCode = new(final.GetExitCode())
		switch {
		case final.GetExitCode() != killedStatus:
			end.Outcome = report.Finished
		case final.GetReason() == "OOMKilled":
			end.Reason = "it ran out of memory"
		case !overdue:
			end.Reason = "something else sent it SIGKILL"
		default:
			end.Reason = whyTimeRanOut(c)
		}
	case result.err != nil:
		end.Exited, end.Outcome = false, report.Survived
		end.Reason = fmt.Sprintf("%s. It was sent SIGKILL, and its exit had not been confirmed %s later",
			whyTimeRanOut(c), term.Seconds(max(now.Sub(c.Signal.KillAt), 0).Round(time.Second)))
		if failure, ok := status.FromError(result.err); ok && failure.Code() != codes.Canceled {
			end.Reason += ": " + result.err.Error()
		}
	case result.killed:
		end.Reason = whyTimeRanOut(c)
	case c.Signal != nil && now <= c.Signal.KillAt:
		end.Outcome, end.Reason = report.Finished, "the runtime did not give its exit code"
	default:
		end.Outcome, end.Reason = report.Interrupted, "it has gone, and the runtime did not say how it ended"
	}
	return end
}

func whyTimeRanOut(c journal.Container) string {
	if c.Time.Allowance < c.Asked {
		return fmt.Sprintf("the budget allowed %s of the %s that it asked for", term.Seconds(c.Time.Allowance), term.Seconds(c.Asked))
	}
	return fmt.Sprintf("its grace period of %s ran out", term.Seconds(c.Asked))
}
