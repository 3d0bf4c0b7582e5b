package drain

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/pod"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// inventory keeps the journal up to date with the pods that the runtime lists.
type inventory struct {
	runtime *pod.Runtime
	journal *journal.Journal
	planner plan.Planner
	facts   plan.FactSource

	mu sync.Mutex
	// listed has the containers of the latest list, in any state, by their pod's UID. listedAt is when that list was asked for.
	listed   map[string][]*runtimeapi.Container
	listedAt time.Time
}

// refresh lists the pods. If the runtime has died, the drain goes on with those in the journal.
func (i *inventory) refresh(ctx context.Context) error {
	asked := time.Now()
	listed, err := i.runtime.List(ctx)
	if errors.Is(err, pod.ErrRuntimeDead) && len(i.journal.State().Pods) > 0 {
		if slices.ContainsFunc(i.journal.State().Pods, func(p journal.Pod) bool { return !p.Stopped() }) {
			i.journal.Note("The runtime has died or does not answer, so the drain signals the remaining containers itself")
		}
		return nil
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if err != nil || asked.Before(i.listedAt) {
		return err
	}
	i.listed, i.listedAt = make(map[string][]*runtimeapi.Container, len(listed)), asked
	for _, p := range listed {
		uid := p.GetMetadata().GetUid()
		i.listed[uid] = append(i.listed[uid], p.Containers...)
	}
	if leftOut := i.journal.Enter(plan.Live(listed, i.facts), i.planner); leftOut {
		i.journal.Note("Kubelet keeps restarting some pods, so the drain leaves them for systemd to stop")
	}
	return nil
}

// follow notices new containers, and a runtime that has died.
func (i *inventory) follow(ctx context.Context) {
	for !i.runtime.Dead() && wait.For(ctx, pollInterval) {
		// It fails only if there is no pod to stop.
		_ = i.refresh(ctx)
	}
}

func (i *inventory) containers(uid string) []*runtimeapi.Container {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.listed[uid]
}

// container returns nil if the latest list does not have it.
func (i *inventory) container(uid, id string) *runtimeapi.Container {
	for _, listed := range i.containers(uid) {
		if listed.GetId() == id {
			return listed
		}
	}
	return nil
}

// learnStopSignals asks for the stop signals of the later phases' containers now,
// because the runtime may be dead when their turn comes.
func (i *inventory) learnStopSignals(ctx context.Context) {
	pods := i.journal.State().Pods
	if len(pods) == 0 {
		return
	}
	first := slices.MinFunc(pods, func(a, b journal.Pod) int { return cmp.Compare(a.PhaseIndex, b.PhaseIndex) }).PhaseIndex
	for _, p := range pods {
		for _, c := range p.Containers {
			if p.PhaseIndex == first || c.StopSignal != 0 || c.Exited() {
				continue
			}
			current, _ := i.runtime.Status(ctx, c.ID, pod.Silence)
			pod.LearnStopSignal(ctx, i.runtime, i.journal, c, current)
		}
	}
}

// exits asks the runtime how the containers of a pod ended, by their names. The journal
// lacks those that ended before their turn. It reports false if the runtime does not say.
func (i *inventory) exits(ctx context.Context, uid string) (map[string]kube.Exit, bool) {
	byAttempt := func(a, b *runtimeapi.Container) int {
		return cmp.Compare(a.GetMetadata().GetAttempt(), b.GetMetadata().GetAttempt())
	}
	exits := map[string]kube.Exit{}
	for _, c := range slices.SortedFunc(slices.Values(i.containers(uid)), byAttempt) {
		final, err := i.runtime.Status(ctx, c.GetId(), pod.Silence)
		if err != nil && status.Code(err) != codes.NotFound {
			return nil, false
		}
		name := c.GetMetadata().GetName()
		delete(exits, name)
		if final.GetState() == runtimeapi.ContainerState_CONTAINER_EXITED {
			exits[name] = kube.Exit{Code: final.GetExitCode(), Message: pod.TerminationMessage(final)}
		}
	}
	// The drain may have removed these from the runtime.
	for _, c := range i.journal.Pod(uid).Containers {
		if c.CutOff() {
			exits[c.Name] = kube.Exit{Message: exits[c.Name].Message, CutOff: true}
		}
	}
	return exits, !i.runtime.Dead()
}
