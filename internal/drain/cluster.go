package drain

import (
	"context"
	"slices"
	"sync/atomic"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

// announcer tells the cluster of a drain's progress.
type announcer struct {
	*link
	news      *reporter
	mayCordon bool
	planner   plan.Planner
	pods      *census
	volumes   Volumes
	kubelet   Kubelet

	cordoned atomic.Bool
	// signedOff has the outcomes with which signOff has run.
	signedOff map[report.Outcome]bool
}

// announce cordons the Node, and learns what the API server knows of its pods. The Node
// stays ready, since an unready one's pods are evicted after five minutes.
func (a *announcer) announce(ctx context.Context) {
	if a.cluster == nil {
		return
	}
	request := a.journal.Serving()
	a.follow(ctx)
	if a.mayCordon {
		a.send(ctx, "cordon", func(ctx context.Context) error {
			err := a.cluster.Cordon(ctx, cause(request), a.journal.Time(request.BudgetEnd()))
			a.cordoned.Store(err == nil)
			return err
		})
	} else if request.HandOver {
		a.journal.Note("No pod is moved, because the daemon is not enabled, and so nothing would lift a cordon at the next boot")
	}
	// The daemon also takes the warnings back.
	if a.await(ctx); a.mayCordon {
		a.warnPods(ctx)
	}
	a.news.tellProgress(ctx)
}

// route returns the route that a pod takes now. Without a cordon, a pod that moved could come straight back.
func (a *announcer) route(pod journal.Pod) plan.Route {
	route := a.journal.Serving().Route(pod)
	if !a.cordoned.Load() {
		return route.WithoutHandOver()
	}
	return route
}

// keepLease renews kubelet's Lease from now until the drain ends.
func (a *announcer) keepLease(ctx context.Context) {
	if a.cluster == nil {
		return
	}
	a.work.background(func() {
		for ; ctx.Err() == nil; wait.For(ctx, quietInterval) {
			a.noteRefusal(a.ask(ctx, quietInterval, a.cluster.RenewLease))
		}
	})
}

// withdraw returns once the pods that are about to stop get no more traffic. A deleted pod
// is left as it is: it has left its Services, and can still serve one that has no other pod.
func (a *announcer) withdraw(ctx context.Context, pods []journal.Pod) {
	begun := len(a.sent)
	for _, pod := range pods {
		if !pod.Deleted() {
			a.send(ctx, "withdraw "+pod.SandboxID, func(ctx context.Context) error { return a.cluster.Withdraw(ctx, pod) })
		}
	}
	if len(a.sent) > begun {
		a.await(ctx)
	}
}

// finishPods lets controllers replace the pods that have stopped for good, and whose
// volumes are unmounted. It needs the runtime, for their exit codes.
func (a *announcer) finishPods(ctx context.Context) {
	if a.cluster == nil || a.journal.Serving().Aborting || a.pods.runtime.Dead() {
		return
	}
	pods := a.journal.State().Pods
	due := slices.DeleteFunc(slices.Concat(pods, a.withoutSandbox(pods)), func(pod journal.Pod) bool {
		seen, _ := a.lastSeen(pod.UID)
		return !pod.Stopped || pod.Concluded || a.sent["finish "+pod.UID] || a.route(pod) == plan.Stays && seen.Facts.Deletion == nil
	})
	if len(due) == 0 {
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
	for _, pod := range due {
		if !held[pod.UID] {
			a.finish(ctx, pod)
		}
	}
}

func (a *announcer) finish(ctx context.Context, pod journal.Pod) {
	exits, route := a.pods.exits(pod.SandboxID), a.route(pod)
	moves := route == plan.Moves || route == plan.MovesOnceStopped && !succeeded(regularOnly(pod).Containers)
	a.send(ctx, "finish "+pod.UID, func(ctx context.Context) error {
		// A pod that can restart is never made terminal unless it is going. Some operators would keep it for ever.
		if moves {
			if err := a.cluster.Delete(ctx, pod, 0); err != nil {
				return err
			}
		}
		err := a.cluster.Finish(ctx, pod, exits(ctx))
		if err == nil && pod.SandboxID != "" {
			a.journal.Concluded(pod.SandboxID)
		}
		return err
	})
}

// withoutSandbox returns the node's pods that the runtime does not run, once kubelet can no
// longer start them. One that has yet to start can be moved, whatever its restart policy.
func (a *announcer) withoutSandbox(running []journal.Pod) (pods []journal.Pod) {
	if a.journal.KubeletRuns() {
		return nil
	}
	entered := make(map[string]bool, len(running))
	for _, pod := range running {
		entered[pod.UID] = true
	}
	for uid, seen := range a.latest().Pods {
		if entered[uid] {
			continue
		}
		pod := journal.Pod{Namespace: seen.Namespace, Name: seen.Name, UID: uid, Stopped: true, Route: plan.Stays}
		seen.Facts.NeverRestarts = false
		if route, _ := a.planner.Route(plan.Pod{Profile: plan.Profile{Facts: seen.Facts}}); seen.Pending && route != plan.Stays {
			pod.Route = plan.Moves
		}
		pods = append(pods, pod)
	}
	return pods
}

// signOff makes the remaining pods and the Node unready. It may be the last word that reaches the API
// server, so the result so far goes with it. Any outcome but Running is the drain's end.
func (a *announcer) signOff(ctx context.Context, outcome report.Outcome) {
	request := a.journal.Serving()
	if a.cluster == nil || a.signedOff[outcome] || outcome == report.Running && (request.Aborting || request.OnlyHandOver) {
		return
	}
	if a.signedOff[outcome] = true; request.Aborting && outcome == report.Completed {
		outcome = report.Aborted
	}
	defer a.news.tellAll(ctx, outcome)()
	if !request.Aborting && !request.OnlyHandOver {
		a.send(ctx, "sign off "+string(outcome), a.cluster.SignOff)
		a.await(ctx)
	}
}
