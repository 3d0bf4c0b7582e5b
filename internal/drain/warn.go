package drain

import (
	"cmp"
	"context"
	"slices"
	"time"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/drain/plan"
	"gracebridge/internal/kube"
	"gracebridge/internal/wait"
)

// cause names what asked for the drain, in one word.
func cause(request journal.Serving) string {
	return cmp.Or(string(request.Shutdown), string(request.Trigger))
}

// warnPods annotates pods with the drain's reason and their own deadline. A drain that has no
// reason of its own, such as a reboot's, tells only the pods that read their annotations.
//
// Kubelet no longer updates the files of a pod that is terminating, so this waits for those files.
func (a *announcer) warnPods(ctx context.Context) {
	state := a.journal.State()
	request, demand := state.Serving, state.Demand()
	ending := plan.Ending{Reason: cmp.Or(request.Reason, cause(request)), Begins: a.journal.Time(request.Accepted), Budget: request.Budget}
	var passedOn []func() bool
	for _, pod := range state.Pods {
		seen, listed := a.latest().Pods[pod.UID]
		spared := request.OnlyHandOver && a.route(pod) == plan.Stays
		if !listed || pod.Stopped || spared || request.Reason == "" && len(seen.WarningFiles) == 0 {
			continue
		}
		warning := a.planner.Warn(ending, demand, pod.Phase, pod.Asked())
		// An earlier request may have begun to stop it.
		for _, c := range pod.Containers {
			if c.Time != nil && (c.Signal != nil || c.ByKubelet) {
				began := a.journal.Time(c.Time.Began)
				warning.Begins, warning.Deadline = earlier(warning.Begins, began), earlier(warning.Deadline, began.Add(c.Time.Allowance))
			}
		}
		a.send(ctx, "warn "+pod.UID, func(ctx context.Context) error { return a.cluster.Warn(ctx, pod, warning) })
		if len(seen.WarningFiles) > 0 && !pod.Deleted() && a.journal.KubeletRuns() {
			passedOn = append(passedOn, func() bool {
				return kube.Shows(seen.WarningFiles, warning, func(file string) []byte { return a.kubelet.VolumeFile(pod.UID, file) })
			})
		}
	}
	for giveUp := time.Now().Add(a.timeout); time.Now().Before(giveUp); {
		if passedOn = slices.DeleteFunc(passedOn, func(done func() bool) bool { return done() }); len(passedOn) == 0 || !wait.For(ctx, newsInterval) {
			return
		}
	}
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
