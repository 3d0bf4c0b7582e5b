package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/drain/report"
	"gracebridge/internal/term"
)

// Cluster is told of a drain's progress.
type Cluster interface {
	MarkNotReady(ctx context.Context, cause string) error
	Withdraw(ctx context.Context, pod Pod) error
	// HandOver reports whether it marked the pod as terminal. The codes are by container name.
	HandOver(ctx context.Context, stopped *report.Pod, exitCodes map[string]int32) (bool, error)
}

// Notices are a drain's writes to its Cluster. They are best effort: all of
// them together may hold the drain up for Limit, and after that they go on
// without anyone waiting.
type Notices struct {
	// Cluster is nil on a node that has none.
	Cluster Cluster
	Limit   time.Duration
	// HandOver is set where the node is not coming straight back.
	HandOver bool

	pending []chan struct{}
	sent    map[string]bool
}

// notify begins a write, unless one with that key was begun before.
func (d *Drain) notify(ctx context.Context, key string, write func() error) {
	n := &d.Notices
	if n.Cluster == nil || n.sent[key] {
		return
	}
	if n.sent == nil {
		n.sent = map[string]bool{}
	}
	done := make(chan struct{})
	n.sent[key], n.pending = true, append(n.pending, done)
	// Not part of d.work: a credential plugin that hangs heeds no context.
	go func() {
		defer close(done)
		if err := write(); err != nil && ctx.Err() == nil {
			d.clusterFailed.Do(func() { d.Ledger.Note("Not everything could be told to the API server: " + err.Error()) })
		}
	}()
}

// awaitNotices waits for the writes begun so far, with what is left of the limit.
func (d *Drain) awaitNotices(ctx context.Context) {
	n := &d.Notices
	if len(n.pending) == 0 {
		return
	}
	var waited time.Duration
	d.Ledger.Edit(func(j *Journal) { waited = time.Duration(j.ClusterWait) })
	start := time.Now()
	ctx, cancel := context.WithTimeout(ctx, n.Limit-waited)
	defer cancel()
	for _, done := range n.pending {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	if !allClosed(n.pending) {
		d.Ledger.Note(fmt.Sprintf("The API server has had its %s; no longer waiting for it", n.Limit))
	}
	n.pending = nil
	d.Ledger.Edit(func(j *Journal) { j.ClusterWait += term.Seconds(time.Since(start)) })
}

// withdraw returns once the pods that are about to stop get no more traffic.
func (p *phaseRun) withdraw(ctx context.Context, pods []Pod) {
	begun := len(p.Notices.pending)
	for _, pod := range pods {
		if p.due(pod) {
			p.notify(ctx, "withdraw "+pod.GetId(), func() error { return p.Notices.Cluster.Withdraw(ctx, pod) })
		}
	}
	if len(p.Notices.pending) > begun {
		p.awaitNotices(ctx)
	}
}

// handOver lets controllers replace the pods that have stopped, and whose
// volumes another node may now mount.
func (d *Drain) handOver(ctx context.Context) {
	if !d.Notices.HandOver || d.Notices.Cluster == nil {
		return
	}
	stopped := slices.DeleteFunc(d.Ledger.stopped(), func(pod *report.Pod) bool { return d.Notices.sent["hand over "+pod.SandboxID] })
	if len(stopped) == 0 {
		return
	}
	held, err := d.Volumes.Users()
	if err != nil {
		d.Ledger.Note("Cannot look for volumes: " + err.Error())
		return
	}
	containers := map[string][]*runtimeapi.Container{}
	for _, pod := range d.listed {
		containers[pod.GetId()] = pod.Containers
		// A pod may have had more than one sandbox.
		if len(pod.Running()) > 0 {
			held[pod.GetMetadata().GetUid()] = true
		}
	}
	for _, pod := range stopped {
		if held[pod.UID] {
			continue
		}
		d.notify(ctx, "hand over "+pod.SandboxID, func() error {
			marked, err := d.Notices.Cluster.HandOver(ctx, pod, d.exitCodes(ctx, containers[pod.SandboxID]))
			d.Ledger.Edit(func(*Journal) { pod.HandedOver = marked })
			return err
		})
	}
}

// exitCodes asks the runtime, and not the report: a container may have ended by
// itself after kubelet stopped, and before its turn.
func (d *Drain) exitCodes(ctx context.Context, containers []*runtimeapi.Container) map[string]int32 {
	codes := map[string]int32{}
	byAttempt := func(a, b *runtimeapi.Container) int {
		return cmp.Compare(a.GetMetadata().GetAttempt(), b.GetMetadata().GetAttempt())
	}
	for _, c := range slices.SortedFunc(slices.Values(containers), byAttempt) {
		reply, _ := d.Runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: c.GetId()})
		if delete(codes, c.GetMetadata().GetName()); reply.GetStatus().GetState() == runtimeapi.ContainerState_CONTAINER_EXITED {
			codes[c.GetMetadata().GetName()] = reply.GetStatus().GetExitCode()
		}
	}
	return codes
}
