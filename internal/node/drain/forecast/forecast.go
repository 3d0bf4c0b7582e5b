// Package forecast says what the next shutdown of this node would do to its pods.
package forecast

import (
	"context"
	"errors"
	"fmt"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/pod"
	"gracebridge/internal/node/drain/volume"
	"gracebridge/internal/node/host"
	"gracebridge/internal/node/host/systemd"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/node/notice"
	"gracebridge/internal/plan"
)

// Forecast is the plan for the pods that are running now.
type Forecast struct {
	Listed []cri.Pod
	Live   []plan.Pod
	Limits plan.Limits
	Plan   plan.Plan
	// Missing says why the facts of some pods could not be read. A drain would lack them too.
	Missing error

	planner plan.Planner
}

// Take asks the runtime for its pods, and plans their drain. It changes nothing.
func Take(ctx context.Context, client *cri.Client, c config.Config, paths config.Paths, budget time.Duration) (Forecast, error) {
	f, err := Sketch(ctx, client, c, paths, budget, Limits(ctx, c, paths))
	if err == nil {
		f.InspectSignals(ctx, client, paths, func(string) bool { return true })
	}
	return f, err
}

// InspectSignals plans again, knowing which of the chosen containers ignore their stop signal.
// It returns the IDs of those that it could look at.
func (f *Forecast) InspectSignals(
	ctx context.Context, client *cri.Client, paths config.Paths, chosen func(id string) bool,
) map[string]bool {
	runtime, processes, inspected := pod.NewCRI(client), &pod.Cgroups{Root: paths.Root}, map[string]bool{}
	for _, live := range f.Live {
		for i, container := range live.Containers {
			if !chosen(container.ID) {
				continue
			}
			if reply, err := runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: container.ID}); err == nil {
				signal := pod.StopSignal(ctx, runtime, reply.GetStatus())
				live.Containers[i].IgnoresStopSignal = pod.IgnoresStopSignal(processes, processes.Of(container.ID), signal)
				inspected[container.ID] = signal != 0
			}
		}
	}
	f.replan()
	return inspected
}

func (f *Forecast) replan() {
	f.Plan = f.planner.Plan(f.Live, nil, time.Duration(f.Plan.Budget), f.Limits)
}

// Sketch is Take without a call for each container, so it does not know which ignore their stop signal.
func Sketch(
	ctx context.Context, client *cri.Client, c config.Config, paths config.Paths, budget time.Duration, limits plan.Limits,
) (f Forecast, err error) {
	if f.planner, err = plan.NewPlanner(c); err != nil {
		return f, err
	}
	f.Limits = limits
	if f.Listed, err = cri.ListPods(ctx, client); err != nil {
		return f, err
	}
	facts, missing := kube.LoadFacts(c, paths)
	volumes := volume.HostOf(paths, c)
	f.Live, f.Missing = plan.Live(f.Listed, facts), missing
	for i, live := range f.Live {
		f.Live[i] = live.WithData(volumes.IsEmpty)
	}
	f.Plan = f.planner.Plan(f.Live, nil, budget, f.Limits)
	return f, nil
}

// FindPeers plans again, with what the API server says now of the Nodes that could take the pods.
func (f *Forecast) FindPeers(ctx context.Context, c config.Config, paths config.Paths) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	cluster, err := kube.LogIn(ctx, c, paths)
	if errors.Is(err, kube.ErrNoKubeconfig) {
		return nil
	} else if err != nil {
		return err
	}
	peers, err := cluster.FindPeers(ctx)
	if err != nil {
		return err
	}
	otherNode, err := cluster.FindOtherNode(ctx)
	for i, live := range f.Live {
		f.Live[i].Peer, f.Live[i].OtherNode = peers[live.UID], otherNode
	}
	f.replan()
	return err
}

// For plans again, for another occasion than a power-off.
func (f *Forecast) For(occasion plan.Occasion) {
	f.planner = f.planner.For(occasion)
	f.replan()
}

// KubeletSettles is how long after its start kubelet may take to get its inhibitor.
const KubeletSettles = time.Minute

// Limits finds out what would end a pod's time at a shutdown, besides the budget.
func Limits(ctx context.Context, c config.Config, paths config.Paths) plan.Limits {
	limits := plan.Limits{ForcedAfter: systemd.DefaultForcedAfter, Platform: notice.Platform(c, paths)}
	_ = systemd.With(ctx, paths.Root, 30*time.Second, func(ctx context.Context, manager *systemd.Manager) error {
		limits.ForcedAfter = manager.ForcedAfter(ctx)
		return nil
	})
	// Kubelet's graceful shutdown does nothing unless kubelet holds an inhibitor.
	if pid, held := kubeletsInhibitor(ctx, paths); held {
		limits.Kubelet, limits.KubeletUnread = host.KubeletShutdownIn(paths, pid)
	} else if kubelet, _ := host.FindKubelet(paths); kubelet != nil && time.Since(kubelet.Started) < KubeletSettles {
		limits.Kubelet = kubelet.ShutdownLevels()
	}
	if limits.KubeletUnread != nil {
		const text = "kubelet's own graceful shutdown goes first, and the time that it gives pods cannot be read: %w"
		limits.KubeletUnread = fmt.Errorf(text, limits.KubeletUnread)
	}
	return limits
}

func kubeletsInhibitor(ctx context.Context, paths config.Paths) (pid int, held bool) {
	logind, err := systemd.ConnectLogind(ctx, paths.Root)
	if err != nil {
		return 0, false
	}
	defer logind.Close()
	pid, held, _ = logind.Delayer(ctx, "kubelet")
	return pid, held
}
