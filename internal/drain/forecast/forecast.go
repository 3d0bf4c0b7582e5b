// Package forecast says what the next shutdown of this node would do to its pods.
package forecast

import (
	"context"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/drain/plan"
	"gracebridge/internal/drain/pod"
	"gracebridge/internal/kube"
	"gracebridge/internal/node"
)

// Forecast is the plan for the pods that are running now.
type Forecast struct {
	Listed []cri.Pod
	Live   []plan.Pod
	Limits plan.Limits
	Plan   plan.Plan
	// Missing says why the facts of some pods could not be read. A drain would lack them too.
	Missing error
}

// Take asks the runtime for its pods, and plans their drain. It changes nothing.
func Take(ctx context.Context, client *cri.Client, c config.Config, paths config.Paths, budget time.Duration) (Forecast, error) {
	planner, err := plan.NewPlanner(c)
	if err != nil {
		return Forecast{}, err
	}
	f := Forecast{Limits: Limits(ctx, c, paths)}
	if f.Listed, err = cri.ListPods(ctx, client); err != nil {
		return f, err
	}
	facts, missing := kube.LoadFacts(c, paths)
	f.Live, f.Missing = plan.Live(f.Listed, facts, time.Now()), missing

	runtime, processes := pod.NewCRI(client), &pod.Cgroups{Root: paths.Root}
	for _, live := range f.Live {
		for i, container := range live.Containers {
			if reply, err := runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: container.ID}); err == nil {
				live.Containers[i].IgnoresStopSignal = pod.IgnoresStopSignal(processes, processes.Of(container.ID), pod.StopSignal(ctx, runtime, reply.GetStatus()))
			}
		}
	}
	f.Plan = planner.Plan(f.Live, budget, f.Limits)
	return f, nil
}

// Longest returns how long the pods that are running now could take, within the whole budget.
func Longest(ctx context.Context, c config.Config, paths config.Paths) (time.Duration, error) {
	planner, err := plan.NewPlanner(c)
	if err != nil {
		return 0, err
	}
	endpoint, err := node.RuntimeEndpoint(ctx, c, paths, nil)
	if err != nil {
		return 0, err
	}
	client, err := cri.Dial(endpoint)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	listed, err := cri.ListPods(ctx, client)
	// A drain would lack the same facts.
	facts, _ := kube.LoadFacts(c, paths)
	return time.Duration(planner.Plan(plan.Live(listed, facts, time.Now()), c.ShutdownGracePeriod, plan.Limits{}).Longest), err
}
