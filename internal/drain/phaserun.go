package drain

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/drain/report"
	"gracebridge/internal/wait"
)

// phaseRun is one phase under way.
type phaseRun struct {
	*Drain
	index    int
	deadline time.Time
	// tasks are each closed when done, and then changed rings.
	tasks   []chan struct{}
	changed wait.Bell
}

// stopPods returns once nothing of this phase, or of an earlier one, is left to
// stop. It returns the pods that are still live.
func (p *phaseRun) stopPods(ctx context.Context, pods []Pod) ([]Pod, error) {
	for {
		// Before the list, which a task that is under way would outdate.
		begun, idle := len(p.tasks), allClosed(p.tasks)
		if begun > 0 {
			var err error
			if pods, err = p.look(ctx); err != nil {
				return nil, err
			}
		}
		p.withdraw(ctx, pods)
		p.handOver(ctx)
		// Past its deadline a phase only finishes what it has begun.
		if begun == 0 || time.Now().Before(p.deadline) {
			p.stopContainers(ctx, pods)
		}
		if p.stopSandboxes(ctx, pods); idle && len(p.tasks) == begun {
			return pods, nil
		}

		select {
		case <-p.changed:
			wait.For(ctx, settle)
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// stopContainers begins on those that are due.
func (p *phaseRun) stopContainers(ctx context.Context, pods []Pod) {
	for _, pod := range pods {
		if !p.due(pod) {
			continue
		}
		for _, c := range stopOrder(pod) {
			if p.claimed[c.GetId()] == nil {
				stop := p.newContainerStop(pod, c)
				p.start(c.GetId(), func() { stop.run(ctx) })
			}
		}
	}
}

// stopSandboxes begins on those that are due, and whose containers are done with.
func (p *phaseRun) stopSandboxes(ctx context.Context, pods []Pod) {
	// Stopping a sandbox would kill a container that has had no signal yet.
	unsignalled := map[string]bool{}
	for _, pod := range pods {
		unsignalled[pod.GetId()] = slices.ContainsFunc(pod.Running(), func(c *runtimeapi.Container) bool { return p.claimed[c.GetId()] == nil })
	}
	// By the ledger, since a sandbox whose pause process has died is no longer
	// live, and yet has its network to give back.
	for _, pod := range p.Ledger.remaining() {
		if p.claimed[pod.SandboxID] != nil || !p.reached(pod.Phase) || unsignalled[pod.SandboxID] {
			continue
		}
		var containers []chan struct{}
		for _, c := range pod.Containers {
			if p.claimed[c.ID] == nil && c.Outcome == report.Running {
				// It exited while no process of ours was there to see it.
				p.start(c.ID, func() { containerStop{phaseRun: p, record: c}.conclude(ctx, nil) })
			}
			if done := p.claimed[c.ID]; done != nil {
				containers = append(containers, done)
			}
		}
		if allClosed(containers) {
			unsettled := slices.DeleteFunc(slices.Clone(pod.Containers), func(c *report.Container) bool { return c.ExitCode != nil })
			p.start(pod.SandboxID, func() { p.stopSandbox(ctx, pod, unsettled) })
		}
	}
}

// start claims a container or a sandbox, and works on it in the background.
func (p *phaseRun) start(id string, task func()) {
	done := make(chan struct{})
	p.claimed[id] = done
	p.tasks = append(p.tasks, done)
	p.work.Go(func() {
		task()
		close(done)
		p.changed.Ring()
	})
}

// due goes by the ledger, so that a pod keeps its phase through a takeover.
func (p *phaseRun) due(pod Pod) bool { return p.reached(p.Ledger.pods[pod.GetId()].Phase) }

// reached reports whether the named phase is not still to come.
func (p *phaseRun) reached(name string) bool {
	for _, later := range p.Planner.phases[p.index+1:] {
		if later.Name == name {
			return false
		}
	}
	return true
}

func (p *phaseRun) stopSandbox(ctx context.Context, pod *report.Pod, unsettled []*report.Container) {
	limit := sandboxTimeout
	// Stopping the sandbox kills its containers first, which has just been seen to hang.
	if slices.ContainsFunc(unsettled, func(c *report.Container) bool { return c.Outcome == report.Survived }) {
		limit = killTimeout
	}
	call, cancel := p.cleanUp(ctx, limit)
	defer cancel()
	request := &runtimeapi.StopPodSandboxRequest{PodSandboxId: pod.SandboxID}
	_, err := p.Runtime.StopPodSandbox(call, request)
	// A busy containerd gives up on a shim well before our own deadline.
	for slices.Contains([]codes.Code{codes.Unavailable, codes.DeadlineExceeded}, status.Code(err)) && wait.For(call, pollInterval) {
		_, err = p.Runtime.StopPodSandbox(call, request)
	}
	if err == nil {
		// So the runtime was only slow, and can now say how they ended.
		for _, c := range unsettled {
			containerStop{phaseRun: p, record: c}.conclude(ctx, nil)
		}
	}
	p.Ledger.update(func(*report.Report) {
		if pod.Stopped, pod.Error = err == nil, ""; err != nil {
			pod.Error = err.Error()
		}
	})
}

// cleanUp bounds a step by its own limit, and by what is left of the phase.
func (p *phaseRun) cleanUp(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(limit, max(time.Until(p.deadline), p.overtime())))
}

// overtime is what each step of cleaning up gets once its phase is out of time.
// A runtime that has just killed many containers is slow to say so, and the last
// phase keeps nobody from a reserve by waiting for it.
func (p *phaseRun) overtime() time.Duration {
	if p.deadline.Before(p.Ledger.budgetEnd()) {
		return 3 * time.Second
	}
	return killTimeout
}

func allClosed(channels []chan struct{}) bool {
	for _, c := range channels {
		select {
		case <-c:
		default:
			return false
		}
	}
	return true
}
