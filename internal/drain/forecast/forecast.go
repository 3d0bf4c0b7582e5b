// Package forecast says what the next drain of this node would do.
package forecast

import (
	"context"
	"time"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/drain/plan"
	"gracebridge/internal/kube"
)

// Forecast is what a drain would do with the pods that are running now.
type Forecast struct {
	Live []plan.Pod
	Plan plan.Plan
	// Missing says why the facts of some pods could not be read. A drain would lack them too.
	Missing error
}

// Take asks the runtime for its pods, and plans their drain.
func Take(ctx context.Context, runtime cri.Lister, c config.Config, paths config.Paths, budget time.Duration) (Forecast, error) {
	listed, err := cri.ListPods(ctx, runtime)
	if err != nil {
		return Forecast{}, err
	}
	return New(listed, c, paths, budget)
}

// New plans a drain of the listed pods, with the facts that are on disk.
func New(listed []cri.Pod, c config.Config, paths config.Paths, budget time.Duration) (Forecast, error) {
	planner, err := plan.NewPlanner(c)
	if err != nil {
		return Forecast{}, err
	}
	facts, missing := kube.LoadFacts(c, paths)
	live := plan.Live(listed, facts)
	return Forecast{live, planner.Plan(live, budget), missing}, nil
}
