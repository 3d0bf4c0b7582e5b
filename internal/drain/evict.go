package drain

import (
	"context"
	"fmt"
	"slices"
	"time"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/kube"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

func evictTask(sandboxID string) string { return "evict " + sandboxID }

// evicting begins to take a pod off the node, and gives way to disruption budgets no longer than until
// latest. It reports false if that has failed, or if it is too late because the drain is stopping the pod itself.
func (p *phase) evicting(ctx context.Context, next journal.Pod, latest time.Time) bool {
	task := evictTask(next.SandboxID)
	if p.work.started(task) {
		return p.work.running(task) || p.journal.Pod(next.SandboxID).Deleted()
	}
	stopping := slices.ContainsFunc(next.Containers, func(c journal.Container) bool { return c.Time != nil && !c.ByKubelet })
	if !p.cluster.usable() || stopping && next.Route == plan.Moves {
		return false
	}
	p.work.start(ctx, task, func(ctx context.Context) { p.evict(ctx, next, latest) })
	return true
}

func (p *phase) evict(ctx context.Context, next journal.Pod, latest time.Time) {
	// A pod that has stopped is no longer protected by a disruption budget.
	for next.Route == plan.Moves {
		began, allowed := p.journal.BeginEviction(next.SandboxID)
		left := func() time.Duration { return min(time.Until(latest), p.budgetWait-time.Since(began)) }
		if !allowed || p.cluster.inTurn(ctx, func() error { return p.request(ctx, next, false, left()) }) == nil {
			return
		}
		if left() <= 0 {
			break
		}
		if !wait.For(ctx, min(refusalInterval, left())) {
			return
		}
	}
	// The node is going down regardless.
	if _, allowed := p.journal.BeginEviction(next.SandboxID); allowed && ctx.Err() == nil {
		_ = p.cluster.inTurn(ctx, func() error { return p.request(ctx, next, true, 0) })
	}
}

// request asks once for an eviction or a deletion, and records the answer in the journal.
// It returns nil if there is no need to ask again.
func (p *phase) request(ctx context.Context, next journal.Pod, deletion bool, left time.Duration) error {
	// The operator may have aborted the drain while this request waited for its turn.
	if p.journal.Serving().Spares(p.journal.Pod(next.SandboxID)) {
		return nil
	}
	asked := next.Asked()
	grace := p.stopper.PrepareEviction(ctx, p.journal.Pod(next.SandboxID), asked)
	allowance, kubeletRuns := p.stopper.Allow(asked), p.journal.KubeletRuns()
	err := p.cluster.ask(ctx, max(min(left, requestTimeout), p.cluster.timeout), func(ctx context.Context) error {
		if deletion {
			return p.cluster.cluster.Delete(ctx, next, grace)
		}
		return p.cluster.cluster.Evict(ctx, next, grace)
	})
	switch {
	case err == nil:
		p.journal.Evicted(next.SandboxID, deletion, allowance, grace)
	case kube.Refused(err):
		p.journal.EvictionRefused(next.SandboxID, fmt.Sprintf("%.512s", err))
	case kubeletRuns && !kube.NotSent(err):
		p.journal.EvictionUnanswered(next.SandboxID)
	}
	return err
}
