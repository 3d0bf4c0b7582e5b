package rehearsal

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

// Result is how the pod ended. Its times count from the eviction, and are absent for what did not happen.
type Result struct {
	Namespace   string        `json:"namespace"`
	Pod         string        `json:"pod"`
	Asked       term.Seconds  `json:"askedSeconds"`
	Ended       *term.Seconds `json:"endedSeconds,omitempty"`
	Services    []Service     `json:"services,omitempty"`
	Containers  []Container   `json:"containers"`
	Replacement Replacement   `json:"replacement,omitzero"`
	// Passed is set if there are no Faults. Remarks do not count against it.
	Passed  bool     `json:"passed"`
	Faults  []string `json:"faults,omitempty"`
	Remarks []string `json:"remarks,omitempty"`
	// Suggested is a grace period that should be enough, if a longer one would help.
	Suggested term.Seconds `json:"suggestedGracePeriodSeconds,omitempty"`
}

// Service is one that the pod was behind.
type Service struct {
	Name string        `json:"name"`
	Left *term.Seconds `json:"leftSeconds,omitempty"`
}

// Replacement is the pod that the controller made.
type Replacement struct {
	Name  string        `json:"name"`
	Ready *term.Seconds `json:"readySeconds,omitempty"`
}

// Container is one that was running.
type Container struct {
	Name string `json:"name"`
	// Hook is empty if it has no preStop hook.
	Hook    report.Outcome `json:"hook,omitempty"`
	Outcome report.Outcome `json:"outcome"`
	// Took includes the hook. Kubelet gives its times in whole seconds.
	Took     term.Seconds `json:"tookSeconds"`
	ExitCode *int32       `json:"exitCode,omitempty"`
}

const (
	killedStatus     = 128 + 9
	terminatedStatus = 128 + 15
)

func ifSet(d time.Duration) *term.Seconds {
	if d == 0 {
		return nil
	}
	return new(term.Seconds(d))
}

func judge(seen observation) Result {
	asked := plan.FromAPI(seen.before).Asked()
	r := Result{
		Namespace: seen.before.Namespace, Pod: seen.before.Name, Asked: term.Seconds(asked), Ended: ifSet(seen.gone),
		Containers:  []Container{},
		Replacement: Replacement{seen.replacement, ifSet(seen.replacementReady)},
	}
	for _, name := range slices.Sorted(maps.Keys(seen.left)) {
		r.Services = append(r.Services, Service{name, ifSet(seen.left[name])})
	}
	if seen.last.DeletionTimestamp == nil && seen.gone == 0 {
		r.Faults = []string{"The eviction was accepted, but the pod is still running. A webhook may have kept it."}
		return r
	}
	for _, spec := range slices.Concat(seen.before.Spec.InitContainers, seen.before.Spec.Containers) {
		if statusOf(seen.before, spec.Name).State.Running != nil {
			r.judgeContainer(spec, seen)
		}
	}
	if plan.FactsOf(seen.before).RunsToCompletion() {
		r.Remarks = append(r.Remarks, atAShutdown(seen.before))
	}
	if seen.replacementReady == 0 {
		r.Faults = append(r.Faults, strings.TrimSpace("No replacement became ready in time. "+seen.trouble))
	}
	r.Passed = len(r.Faults) == 0
	return r
}

// atAShutdown says what becomes of a pod that runs to completion.
func atAShutdown(pod *corev1.Pod) string {
	const text = "A shutdown stops this pod in the same way, and it then counts as failed even if it exits 0. "
	if pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure {
		return text + "Its work starts again, on this node or in a new pod."
	}
	return text + "A Job starts another pod, and counts that failure against its backoffLimit " +
		"unless its podFailurePolicy ignores DisruptionTarget."
}

func statusOf(pod *corev1.Pod, container string) corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Name == container {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// lastEvent returns when kubelet last gave that reason for the container, or the zero time.
func (o observation) lastEvent(reason, container string) (at time.Time) {
	for _, e := range o.events {
		aboutIt := e.Source.Component == "kubelet" && strings.HasSuffix(e.InvolvedObject.FieldPath, "{"+container+"}")
		if aboutIt && e.Reason == reason && e.LastTimestamp.After(at) {
			at = e.LastTimestamp.Time
		}
	}
	return at
}

// describe goes by the node's own clock where it can. An event from before the container's start is of an earlier run.
func (o observation) describe(spec corev1.Container) (Container, *corev1.ContainerStateTerminated) {
	c, started := Container{Name: spec.Name, Outcome: report.Unknown}, statusOf(o.before, spec.Name).State.Running.StartedAt.Time
	if spec.Lifecycle != nil && spec.Lifecycle.PreStop != nil {
		switch {
		case o.lastEvent("FailedPreStopHook", spec.Name).After(started):
			c.Hook = report.Failed
		case o.lastEvent("Killing", spec.Name).After(started):
			c.Hook = report.Succeeded
		// Kubelet drops the events of a pod that has had many.
		default:
			c.Hook = report.Unknown
		}
	}
	end := statusOf(o.last, spec.Name).State.Terminated
	if end == nil || end.Reason == "ContainerStatusUnknown" {
		return c, nil
	}
	took := o.gone
	if began := o.lastEvent("Killing", spec.Name); began.After(started) {
		took = end.FinishedAt.Sub(began)
	}
	c.Took, c.ExitCode, c.Outcome = term.Seconds(max(took, 0).Round(time.Second)), &end.ExitCode, report.Finished
	if end.ExitCode == killedStatus {
		c.Outcome = report.Killed
	}
	return c, end
}

func (r *Result) judgeContainer(spec corev1.Container, seen observation) {
	c, end := seen.describe(spec)
	asked, took, sleep := time.Duration(r.Asked), time.Duration(c.Took), nodeapi.HookSleep(spec)
	fault := func(format string, args ...any) {
		r.Faults = append(r.Faults, "Container "+c.Name+" "+fmt.Sprintf(format, args...))
	}
	suggest := func(enough time.Duration) {
		const step = 10 * time.Second
		r.Suggested = max(r.Suggested, term.Seconds((enough + step - 1).Truncate(step)))
	}
	if c.Hook == report.Failed {
		fault("has a preStop hook that failed. Kubelet does not say why, so try the hook by hand, with kubectl exec.")
	}
	if c.Hook == report.Unknown {
		fault("has a preStop hook whose result is not known, because kubelet's events did not arrive.")
	}
	switch {
	case end == nil:
		fault("was not seen to end: kubelet gave no exit code.")
	case end.Reason == "OOMKilled":
		fault("ran out of memory while it was stopping.")
	case sleep > 0 && sleep >= asked:
		c.Hook = report.TimedOut
		fault("has a preStop hook that takes all of the grace period.")
		suggest(sleep + 30*time.Second)
	case c.Outcome == report.Killed && slices.Contains(nodeapi.FaultsOf(seen.before).IgnoresStopSignal, c.Name):
		fault("was killed, because its first process ignores its stop signal: %s.", nodeapi.SignalFix)
	case c.Outcome == report.Killed:
		fault("was killed when its %s ran out. It needs longer, or it does not act on its stop signal.", r.Asked)
		suggest(2*asked + 20*time.Second)
	case took > asked+time.Second:
		fault("ended only after its %s had run out.", r.Asked)
		suggest(took * 3 / 2)
	case took > asked*4/5:
		r.Remarks = append(r.Remarks, fmt.Sprintf("Container %s took %s of its %s, which leaves little to spare.", c.Name, c.Took, r.Asked))
		suggest(took * 3 / 2)
	}
	// A Job's program does well to fail when its work is cut off.
	isJob := plan.FactsOf(seen.before).RunsToCompletion()
	exitedOddly := c.Outcome == report.Finished && end.ExitCode != 0 && end.ExitCode != terminatedStatus
	if exitedOddly && !isJob {
		remark := fmt.Sprintf("Container %s exited with the status %d. Check that it is meant to.", c.Name, end.ExitCode)
		r.Remarks = append(r.Remarks, remark)
	}
	r.Containers = append(r.Containers, c)
}
