package drain

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/internal/drain/journal"
	"gracebridge/internal/drain/pod"
	"gracebridge/internal/kube"
	"gracebridge/internal/plan"
)

// census keeps the journal up to date with the pods that the runtime lists.
type census struct {
	runtime *pod.Runtime
	journal *journal.Journal
	planner plan.Planner
	facts   plan.FactSource

	// listed has the containers of the latest list, in any state, by their sandbox's ID.
	listed map[string][]*runtimeapi.Container
	// leftOut are running pods that the drain does not stop.
	leftOut []plan.Pod
}

// take lists the pods, waiting for as long as the runtime's process lives and
// budget remains. If the runtime has died, the drain goes on with the pods in the journal.
func (c *census) take(ctx context.Context) error {
	listed, err := c.runtime.List(ctx, c.journal.Time(c.journal.Serving().End()))
	if errors.Is(err, pod.ErrRuntimeDead) && len(c.journal.State().Pods) > 0 {
		if slices.ContainsFunc(c.journal.State().Pods, func(p journal.Pod) bool { return !p.Stopped }) {
			c.journal.Note("The runtime has died, so the drain signals the remaining containers itself")
		}
		return nil
	}
	if err != nil {
		return err
	}
	c.listed = containersBySandbox(listed)
	if c.leftOut = c.journal.Enter(plan.Live(listed, c.facts, time.Now()), c.planner); len(c.leftOut) > 0 {
		c.journal.Note("Kubelet keeps restarting some pods, so the drain leaves them for systemd to stop")
	}
	return nil
}

// stillRunning returns the UIDs of the pods that have not stopped, and whether any pod has.
func (c *census) stillRunning() (uids map[string]bool, anyStopped bool) {
	uids = map[string]bool{}
	for _, left := range c.leftOut {
		uids[left.UID] = true
	}
	for _, p := range c.journal.State().Pods {
		uids[p.UID], anyStopped = uids[p.UID] || !p.Stopped, anyStopped || p.Stopped
	}
	return uids, anyStopped
}

func containersBySandbox(pods []cri.Pod) map[string][]*runtimeapi.Container {
	containers := make(map[string][]*runtimeapi.Container, len(pods))
	for _, p := range pods {
		containers[p.GetId()] = p.Containers
	}
	return containers
}

// container returns nil if the latest list does not have it.
func (c *census) container(sandboxID, id string) *runtimeapi.Container {
	for _, listed := range c.listed[sandboxID] {
		if listed.GetId() == id {
			return listed
		}
	}
	return nil
}

// learnStopSignals asks for the stop signals of the later phases' containers now,
// because the runtime may be dead when their turn comes.
func (c *census) learnStopSignals(ctx context.Context) {
	pods := c.journal.State().Pods
	if len(pods) == 0 {
		return
	}
	first := slices.MinFunc(pods, func(a, b journal.Pod) int { return cmp.Compare(a.PhaseIndex, b.PhaseIndex) }).PhaseIndex
	for _, p := range pods {
		for _, container := range p.Containers {
			if p.PhaseIndex == first || container.StopSignal != 0 || container.Exited() {
				continue
			}
			if reply, err := c.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: container.ID}); err == nil {
				c.journal.SetStopSignal(container.ID, pod.StopSignal(ctx, c.runtime, reply.GetStatus()))
			}
		}
	}
}

// exits returns a function that asks the runtime how the containers of a sandbox ended, by
// their names. The journal lacks those that ended before their turn.
func (c *census) exits(sandboxID string) func(context.Context) map[string]kube.Exit {
	containers := slices.SortedFunc(slices.Values(c.listed[sandboxID]), func(a, b *runtimeapi.Container) int {
		return cmp.Compare(a.GetMetadata().GetAttempt(), b.GetMetadata().GetAttempt())
	})
	return func(ctx context.Context) map[string]kube.Exit {
		exits := map[string]kube.Exit{}
		for _, container := range containers {
			name := container.GetMetadata().GetName()
			reply, _ := c.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: container.GetId()})
			if delete(exits, name); reply.GetStatus().GetState() == runtimeapi.ContainerState_CONTAINER_EXITED {
				exits[name] = kube.Exit{Code: reply.GetStatus().GetExitCode(), Message: pod.TerminationMessage(reply.GetStatus())}
			}
		}
		return exits
	}
}
