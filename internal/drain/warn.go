package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/kube"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// repeatInterval is how long kubelet has to write a warning to a pod's files before the warning is repeated.
// It leaves time for one repeat within the default apiServerTimeout.
const repeatInterval = 1500 * time.Millisecond

// reader is a pod that reads its warning from files.
type reader struct {
	pod     journal.Pod
	warning plan.Warning
	files   []kube.WarningFile
}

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
	var readers []reader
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
		a.warn(ctx, pod, warning)
		if len(seen.WarningFiles) > 0 && !pod.Deleted() && a.journal.KubeletRuns() {
			readers = append(readers, reader{pod, warning, seen.WarningFiles})
		}
	}
	a.awaitFiles(ctx, readers)
}

// warn writes to a pod only once for each count of repeats, however often it is called.
func (a *announcer) warn(ctx context.Context, pod journal.Pod, warning plan.Warning) {
	a.send(ctx, fmt.Sprint("warn ", pod.UID, " ", warning.Repeats), func(ctx context.Context) error { return a.cluster.Warn(ctx, pod, warning) })
}

// awaitFiles waits up to timeout for kubelet to write each reader's files.
//
// Kubelet now and then writes the files from its old copy of the pod, and does not look again for a minute or more.
// Any change to the pod's annotations makes it look at once, so a warning that has not arrived is repeated with a new count.
func (a *announcer) awaitFiles(ctx context.Context, readers []reader) {
	arrived := func(r reader) bool {
		return kube.Shows(r.files, r.warning, func(file string) []byte { return a.kubelet.VolumeFile(r.pod.UID, file) })
	}
	for began := time.Now(); time.Since(began) < a.timeout; {
		readers = slices.DeleteFunc(readers, arrived)
		for _, r := range readers {
			r.warning.Repeats = int(time.Since(began) / repeatInterval)
			a.warn(ctx, r.pod, r.warning)
		}
		if len(readers) == 0 || !wait.For(ctx, newsInterval) {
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
