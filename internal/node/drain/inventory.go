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
	Drain
	routes *routes

	mu sync.Mutex
	// listed has the containers of the latest list, in any state, by their pod's UID. listedAt is when that list was asked for.
	listed   map[string][]*runtimeapi.Container
	listedAt time.Time
}

// refresh lists the pods. If the runtime has died, the drain goes on with those in the journal.
func (i *inventory) refresh(ctx context.Context) error {
	asked := time.Now()
	listed, err := i.Runtime.List(ctx)
	if errors.Is(err, pod.ErrRuntimeDead) && len(i.Journal.State().Pods) > 0 {
		if slices.ContainsFunc(i.Journal.State().Pods, func(p journal.Pod) bool { return !p.Stopped() }) {
			i.Journal.Note("The runtime has died or does not answer, so the drain signals the remaining containers itself")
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
	if leftOut := i.Journal.Enter(plan.Live(listed, i.routes.facts), i.Planner); leftOut {
		i.Journal.Note("Kubelet keeps restarting some pods, so the drain leaves them for systemd to stop")
	}
	return nil
}

// follow notices new containers, and a runtime that has died.
func (i *inventory) follow(ctx context.Context) {
	for !i.Runtime.Dead() && wait.For(ctx, pollInterval) {
		// It fails only if there is no pod to stop.
		_ = i.refresh(ctx)
	}
}

func (i *inventory) containers(uid string) []*runtimeapi.Container {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.listed[uid]
}

// learnStopSignals asks for the stop signals of the later phases' containers now,
// because the runtime may be dead when their turn comes.
func (i *inventory) learnStopSignals(ctx context.Context) {
	pods := i.Journal.State().Pods
	for _, p := range pods {
		for _, c := range p.Containers {
			if p.PhaseIndex > pods[0].PhaseIndex && c.StopSignal == 0 && !c.Exited() {
				current, _ := i.Runtime.Status(ctx, c.ID, pod.Silence)
				pod.LearnStopSignal(ctx, i.Runtime, i.Journal, c, current)
			}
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
		final, err := i.Runtime.Status(ctx, c.GetId(), pod.Silence)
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
	for _, c := range i.Journal.Pod(uid).Containers {
		if exit, known := exits[c.Name]; c.CutOff() && (known || c.ExitedZero()) {
			exit.CutOff = true
			exits[c.Name] = exit
		}
	}
	return exits, !i.Runtime.Dead()
}
