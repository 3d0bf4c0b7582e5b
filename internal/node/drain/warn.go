package drain

import (
	"cmp"
	"context"
	"slices"
	"time"

	"gracebridge/internal/node/kube"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// repeatInterval is how long kubelet has to write a warning to a pod's files before the warning is repeated.
// It leaves time for one repeat within the default apiServerTimeout.
const repeatInterval = 1500 * time.Millisecond

// reader is a pod that reads its warning from files.
type reader struct {
	pod     plan.Ref
	warning plan.Warning
	files   []kube.WarningFile
}

// warnPods annotates pods with the drain's reason and their own deadline. A drain that has no
// reason of its own, such as a reboot's, tells only the pods that read their annotations.
//
// Kubelet no longer updates the files of a pod that is terminating, so this waits for those files.
func (a *attempt) warnPods(ctx context.Context, latest time.Time) {
	progress, demand := a.Journal.Progress(), a.Journal.State().Demand(a.Journal.Now())
	ending := plan.Ending{
		Reason: cmp.Or(a.request.Reason, a.request.Cause()),
		Begins: a.Journal.Time(progress.BudgetStart), Budget: progress.BudgetEnd.Sub(progress.BudgetStart),
	}
	var readers []reader
	var written []<-chan struct{}
	for _, pod := range a.podsToDisrupt() {
		files := a.routes.lastSeen(pod.UID).WarningFiles
		wanted := a.request.Reason != "" || a.routes.factsOf(pod.Ref).ReadsWarning
		// Kubelet does not read a static pod back from the API server.
		if pod.Static || pod.Stopped() || !wanted {
			continue
		}
		warning := a.Planner.Warn(ending, demand, pod.Phase, pod.Asked())
		// An earlier request may have begun to stop it.
		for _, c := range pod.Containers {
			if c.Time != nil && (c.Signal != nil || c.ByKubelet) {
				began := a.Journal.Time(c.Time.Began)
				warning.Begins = earlier(warning.Begins, began)
				warning.Deadline = earlier(warning.Deadline, began.Add(c.Time.Allowance))
			}
		}
		w := a.api.warn(pod.Ref, warning)
		if len(files) > 0 && !pod.Deleted && a.Journal.KubeletRuns() {
			readers, written = append(readers, reader{pod.Ref, warning, files}), append(written, w.done)
		}
	}
	if a.api.await(ctx, latest, written...) {
		a.awaitFiles(ctx, readers)
	}
}

// awaitFiles waits up to apiServerTimeout for kubelet to write each reader's files.
//
// Kubelet now and then writes the files from its old copy of the pod, and does not look again for a minute or more.
// Any change to the pod's annotations makes it look at once, so a warning that has not arrived is repeated with a new count.
func (a *attempt) awaitFiles(ctx context.Context, readers []reader) {
	arrived := func(r reader) bool {
		return kube.Shows(r.files, r.warning, func(file string) []byte { return a.Kubelet.VolumeFile(r.pod.UID, file) })
	}
	for began := time.Now(); time.Since(began) < a.api.timeout; {
		readers = slices.DeleteFunc(readers, arrived)
		for i, r := range readers {
			if repeats := int(time.Since(began) / repeatInterval); repeats > r.warning.Repeats {
				readers[i].warning.Repeats = repeats
				a.api.warn(r.pod, readers[i].warning)
			}
		}
		if len(readers) == 0 || !wait.For(ctx, checkInterval) {
			return
		}
	}
}
