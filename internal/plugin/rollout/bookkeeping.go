package rollout

import (
	"context"
	"errors"
	"time"

	"gracebridge/internal/wait"
)

// keepAccount looks at the node and its workloads until ctx is done.
func (t *turn) keepAccount(ctx context.Context) {
	for ; ctx.Err() == nil; wait.For(ctx, viewInterval) {
		t.observe()
	}
}

// observe passes over a view that is out of date. The next look accounts for the gap.
func (t *turn) observe() {
	if node, found := t.view.nodes.Get(t.name); found && t.view.fresh() {
		t.ledger.observe(t.view, node, t.mark)
	}
}

// saveAccount lets anyone see the node's step. It ignores a failure, which the next write makes up for.
func (t *turn) saveAccount(ctx context.Context) {
	saved, savedAt := t.ledger.read().Node, time.Now()
	for wait.For(ctx, saveInterval) {
		now := t.ledger.read().Node
		due := now.Step != saved.Step || now.Detail != saved.Detail || time.Since(savedAt) > renewHoldInterval
		if due && t.ledger.save(ctx) == nil {
			saved, savedAt = now, time.Now()
		}
	}
}

// settle brings the account up to date with the end of the turn.
func (t *turn) settle(last Progress) {
	t.observe()
	t.ledger.noteProgress(last)
	if node, found := t.view.nodes.Get(t.name); found {
		t.ledger.noteDrain(node)
	}
}

// close returns the node's last progress, with its account. That of a node which is back was saved with its record.
func (t *turn) close(ctx context.Context, last Progress) Progress {
	if t.wasPutBack && !last.Step.Last() {
		last.Step, last.Detail = Waiting, ""
	}
	t.settle(last)
	if !last.Step.Done() && !errors.Is(context.Cause(ctx), errLeaseLost) {
		ctx, cancel := t.ending(ctx)
		defer cancel()
		// The rollout's error has why the turn ended, and the next run writes the entry again.
		_ = t.ledger.save(ctx)
	}
	last.Took, last.failsForKills = t.ledger.read().Node.Took, t.failsFor(last)
	return last
}
