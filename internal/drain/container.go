package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/internal/drain/report"
	"gracebridge/internal/term"
	"gracebridge/internal/wait"
)

const (
	// killTimeout is how long a runtime may take over a kill, or to tell of one.
	killTimeout = 10 * time.Second
	// killedStatus is the exit code of a process that got SIGKILL.
	killedStatus = 128 + 9
)

// containerStop is kubelet's sequence for one container.
type containerStop struct {
	*phaseRun
	pod       Pod
	container *runtimeapi.Container
	record    *report.Container
	// now is when this process began on it.
	now time.Time
	// after are the containers that must have stopped before it is signalled.
	after []chan struct{}
}

// stopOrder puts the regular containers first, then the sidecars, last declared first.
func stopOrder(pod Pod) []*runtimeapi.Container {
	containers := pod.Running()
	slices.SortStableFunc(containers, func(a, b *runtimeapi.Container) int { return cmp.Compare(pod.turn(a), pod.turn(b)) })
	return containers
}

// turn is zero for a regular container, and counts up through the sidecars.
func (p Pod) turn(c *runtimeapi.Container) int {
	if i := slices.Index(p.Sidecars, c.GetMetadata().GetName()); i >= 0 {
		return len(p.Sidecars) - i
	}
	return 0
}

func (p *phaseRun) newContainerStop(pod Pod, c *runtimeapi.Container) containerStop {
	s := containerStop{phaseRun: p, pod: pod, container: c, now: time.Now()}
	asked := pod.asked(c)
	s.record = p.Ledger.begin(pod, &report.Container{
		Name:      c.GetMetadata().GetName(),
		ID:        c.GetId(),
		Began:     term.Seconds(s.now.Sub(p.Ledger.origin)),
		Asked:     term.Seconds(asked),
		Allowance: term.Seconds(max(min(asked, p.deadline.Sub(s.now)), p.Planner.minimum)),
		Outcome:   report.Running,
	})
	for _, other := range pod.Running() {
		if pod.turn(other) < pod.turn(c) {
			s.after = append(s.after, p.claimed[other.GetId()])
		}
	}
	return s
}

func (s containerStop) began() time.Time { return s.Ledger.origin.Add(time.Duration(s.record.Began)) }

func (s containerStop) run(ctx context.Context) {
	deadline := s.began().Add(time.Duration(s.record.Allowance))
	// The signal cannot wait so long that the minimum would overrun the phase.
	lastSignal := slices.MinFunc([]time.Time{deadline, s.deadline.Add(-s.Planner.minimum)}, time.Time.Compare)
	before, cancel := context.WithDeadline(ctx, lastSignal)
	defer cancel()

	if hook, err := cri.PreStop(s.container); (hook != nil || err != nil) && s.record.Asked > 0 {
		s.preStop(ctx, before, hook, err)
		s.now = time.Now()
	}
	for _, done := range s.after {
		select {
		case <-done:
		case <-before.Done():
		}
		s.now = time.Now()
	}

	// The CRI counts whole seconds. Round the pod's time down, and the minimum up.
	minimum := (s.Planner.minimum + time.Second - 1).Truncate(time.Second)
	err := s.stop(ctx, max(deadline.Sub(s.now).Truncate(time.Second), minimum))
	if err != nil {
		err = s.stop(ctx, 0)
	}
	s.conclude(ctx, err)
}

// stop has the runtime signal the container, and kill it after the timeout. It
// fails only once that time is up. Asking again does not signal again.
func (s containerStop) stop(ctx context.Context, timeout time.Duration) error {
	kill := time.Now().Add(timeout)
	ctx, cancel := context.WithDeadline(ctx, kill.Add(min(killTimeout, max(s.deadline.Sub(kill), s.overtime()))))
	defer cancel()
	for {
		_, err := s.Runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: s.record.ID, Timeout: int64(timeout / time.Second)})
		if err == nil || status.Code(err) == codes.NotFound {
			return nil
		}
		if s.exited(ctx) {
			return nil
		}
		if !wait.For(ctx, pollInterval) {
			return err
		}
		timeout = max(time.Until(kill).Round(time.Second), 0)
	}
}

func (s containerStop) exited(ctx context.Context) bool {
	reply, err := s.Runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: s.record.ID})
	return status.Code(err) == codes.NotFound || reply.GetStatus().GetState() == runtimeapi.ContainerState_CONTAINER_EXITED
}

// conclude records how the container ended.
func (s containerStop) conclude(ctx context.Context, stopErr error) {
	took := since(s.began())
	call, cancel := s.cleanUp(ctx, killTimeout)
	defer cancel()
	reply, err := s.Runtime.ContainerStatus(call, &runtimeapi.ContainerStatusRequest{ContainerId: s.record.ID})
	if ctx.Err() != nil {
		return
	}
	s.Ledger.update(func(*report.Report) {
		s.record.Took = took
		judge(s.record, reply.GetStatus(), errors.Join(stopErr, err), stopErr != nil)
	})
}

func judge(c *report.Container, final *runtimeapi.ContainerStatus, err error, stopFailed bool) {
	if c.Hook != nil && c.Hook.Outcome == report.Running {
		c.Hook.Outcome = report.Interrupted
	}
	if final.GetState() != runtimeapi.ContainerState_CONTAINER_EXITED {
		c.Outcome, c.Reason = report.Interrupted, fmt.Sprint("the runtime did not say how it ended: ", cmp.Or(err, errors.New(final.GetState().String())))
		if stopFailed {
			c.Outcome, c.Reason = report.Survived, fmt.Sprint("the runtime could not kill it: ", err)
		}
		return
	}
	c.ExitCode, c.Outcome, c.Reason = new(final.GetExitCode()), report.Killed, ""
	switch {
	case final.GetExitCode() != killedStatus:
		c.Outcome = report.Finished
	case final.GetReason() == "OOMKilled":
		c.Reason = "it ran out of memory"
	// Its timeout was rounded down to a whole second.
	case c.Took < c.Allowance-term.Seconds(time.Second):
		c.Reason = "something else sent it SIGKILL"
	case c.Allowance < c.Asked:
		c.Reason = fmt.Sprintf("the budget allowed %s of the %s that it asked for", c.Allowance, c.Asked)
	default:
		c.Reason = fmt.Sprintf("its grace period of %s ran out", c.Asked)
	}
}
