package rollout

import (
	"context"
	"time"
)

// gate runs the command of BeforeDrain for the node that is next, beside the rollout's loop.
type gate struct {
	node string
	last attemptAtGate
	// running is nil unless an attempt is under way.
	running chan attemptAtGate
}

type attemptAtGate struct {
	CommandResult
	ended time.Time
}

// askGate returns "" if the command has passed just now. An older answer says nothing of the cluster as it is.
func (r *run) askGate(ctx context.Context, node string) (obstacle string) {
	g := &r.gate
	if r.task.Commands[BeforeDrain] == "" {
		return ""
	}
	select {
	case g.last = <-g.running:
		g.running = nil
		r.ledgers[g.node].noteCommand(g.last.CommandResult)
	default:
	}
	if g.running == nil && g.node != node {
		*g = gate{node: node, last: attemptAtGate{CommandResult: CommandResult{Hook: BeforeDrain}}}
	}
	switch recent := time.Since(g.last.ended) < retryInterval; {
	case g.running != nil:
	case recent && g.last.passed():
		return ""
	case !recent:
		running, earlier := make(chan attemptAtGate, 1), g.last.CommandResult
		g.running = running
		r.work.Go(func() {
			limited, cancel := context.WithTimeout(ctx, time.Duration(r.task.Timeout))
			defer cancel()
			result := command{r.task.Commands[BeforeDrain], node, r.display}.try(limited, earlier)
			running <- attemptAtGate{result, time.Now()}
		})
	}
	return g.last.awaited()
}
