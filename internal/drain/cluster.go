package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"gracebridge/internal/drain/journal"
)

// Cluster is the API server, as far as a drain writes to it.
type Cluster interface {
	MarkNotReady(ctx context.Context, cause string) error
	// Withdraw takes a pod out of its Services.
	Withdraw(ctx context.Context, pod journal.Pod) error
	// HandOver reports whether it marked the pod as terminal. The codes are by container name.
	HandOver(ctx context.Context, stopped journal.Pod, exitCodes map[string]int32) (bool, error)
}

// announcer tells the cluster of a drain's progress. All its writes together may hold
// the drain up for timeout. After that they go on with nobody waiting for them.
type announcer struct {
	cluster Cluster
	timeout time.Duration
	journal *journal.Journal
	pods    *census
	volumes Volumes

	pending []<-chan struct{}
	sent    map[string]bool
	failed  sync.Once
}

// send begins a write, unless one with that key was begun before.
func (a *announcer) send(ctx context.Context, key string, write func() error) {
	if a.cluster == nil || a.sent[key] {
		return
	}
	if a.sent == nil {
		a.sent = map[string]bool{}
	}
	done := make(chan struct{})
	a.sent[key], a.pending = true, append(a.pending, done)
	// The drain never waits for this goroutine, because a credential plugin that hangs heeds no context.
	go func() {
		defer close(done)
		if err := write(); err != nil && ctx.Err() == nil {
			a.failed.Do(func() { a.journal.Note("Some updates did not reach the API server: " + err.Error()) })
		}
	}()
}

// await waits for the writes begun so far, for what is left of the timeout.
func (a *announcer) await(ctx context.Context) {
	if len(a.pending) == 0 {
		return
	}
	start := time.Now()
	within, cancel := context.WithTimeout(ctx, a.timeout-a.journal.Serving().ClusterWait)
	defer cancel()
	for _, done := range a.pending {
		select {
		case <-done:
		case <-within.Done():
		}
	}
	if !allClosed(a.pending) && ctx.Err() == nil {
		a.journal.Note(fmt.Sprintf("The API server has held the drain up for %s, so the drain no longer waits for it", a.timeout))
	}
	a.pending = nil
	a.journal.WaitedForCluster(time.Since(start))
}

func (a *announcer) markNotReady(ctx context.Context) {
	request := a.journal.Serving()
	a.send(ctx, "node", func() error {
		return a.cluster.MarkNotReady(ctx, cmp.Or(string(request.Shutdown), string(request.Trigger)))
	})
}

// withdraw returns once the pods that are about to stop get no more traffic.
func (a *announcer) withdraw(ctx context.Context, pods []journal.Pod) {
	begun := len(a.pending)
	for _, pod := range pods {
		a.send(ctx, "withdraw "+pod.SandboxID, func() error { return a.cluster.Withdraw(ctx, pod) })
	}
	if len(a.pending) > begun {
		a.await(ctx)
	}
}

// handOver lets controllers replace the pods that have stopped, and whose volumes
// another node may now mount. It needs the runtime, for their exit codes.
func (a *announcer) handOver(ctx context.Context) {
	if request := a.journal.Serving(); a.cluster == nil || !request.HandOver || request.Aborting || a.pods.runtime.Dead() {
		return
	}
	pods := a.journal.State().Pods
	stopped := slices.DeleteFunc(slices.Clone(pods), func(pod journal.Pod) bool {
		return !pod.Stopped || pod.HandedOver || a.sent["hand over "+pod.SandboxID]
	})
	if len(stopped) == 0 {
		return
	}
	held, err := a.volumes.Users()
	if err != nil {
		a.journal.Note("Cannot look for volumes: " + err.Error())
		return
	}
	// A pod may have had more than one sandbox.
	for _, pod := range pods {
		held[pod.UID] = held[pod.UID] || slices.ContainsFunc(pod.Containers, func(c journal.Container) bool { return !c.Exited() })
	}
	for _, pod := range a.pods.leftOut {
		held[pod.UID] = true
	}
	for _, pod := range stopped {
		if held[pod.UID] {
			continue
		}
		exitCodes := a.pods.exitCodes(pod.SandboxID)
		a.send(ctx, "hand over "+pod.SandboxID, func() error {
			marked, err := a.cluster.HandOver(ctx, pod, exitCodes(ctx))
			if marked {
				a.journal.HandedOver(pod.SandboxID)
			}
			return err
		})
	}
}
