package nodeapi

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/grace"
	"gracebridge/internal/plan"
	"gracebridge/internal/term"
)

const (
	// FaultsAnnotation is on a pod, and holds its Faults. A pod that has none does not have it.
	FaultsAnnotation = "gracebridge.io/faults"
	// SettleTime is how long a container gets to install its signal handlers before the node looks at them.
	SettleTime = 20 * time.Second
	// FaultsDelay is how long after a pod has become ready its node may take to publish its faults.
	FaultsDelay = 100 * time.Second
)

// Faults are what only a pod's node knows of how the pod would end.
type Faults struct {
	FormatVersion int `json:"formatVersion"`
	// IgnoresStopSignal names the containers whose first process would not react to it.
	IgnoresStopSignal []string `json:"ignoresStopSignal,omitempty"`
	// LimitedBy is empty unless the pod would be cut short, to its Allowance.
	LimitedBy plan.Limit   `json:"limitedBy,omitempty"`
	Allowance term.Seconds `json:"allowanceSeconds,omitempty"`
	// StaysForData says which local data keeps the pod on its node.
	StaysForData string `json:"staysForData,omitempty"`
}

// FaultsIn returns those that a pod's place in a plan shows.
func FaultsIn(planned plan.PlannedPod) Faults {
	f := Faults{FormatVersion: FormatVersion, IgnoresStopSignal: slices.Sorted(slices.Values(planned.IgnoresStopSignal))}
	if planned.CutShort {
		f.LimitedBy, f.Allowance = planned.LimitedBy, planned.Allowance
	}
	if planned.RouteCause.IsLocalData() {
		f.StaysForData = planned.RouteReason
	}
	return f
}

// ApplyTo corrects a pod's place in a DefaultPlan.
func (f Faults) ApplyTo(p *plan.PlannedPod) {
	p.CutShort, p.LimitedBy, p.Allowance, p.WorstCase = f.LimitedBy != "", f.LimitedBy, p.Asked, 0
	if p.CutShort {
		p.Allowance = f.Allowance
	}
	if f.StaysForData != "" {
		p.Route, p.RouteReason, p.Remedy = plan.Stays, f.StaysForData, plan.EmptyDirData.Remedy()
	}
}

// Encode returns the value of FaultsAnnotation, which is empty for a healthy pod.
func (f Faults) Encode() string {
	if len(f.IgnoresStopSignal) == 0 && f.LimitedBy == "" && f.StaysForData == "" {
		return ""
	}
	return encode(f)
}

// FaultsOf returns none for an annotation that cannot be read, since the node writes that again.
func FaultsOf(pod *corev1.Pod) (f Faults) {
	text := pod.Annotations[FaultsAnnotation]
	if len(text) > MaxSize || json.Unmarshal([]byte(text), &f) != nil || f.FormatVersion != FormatVersion {
		return Faults{}
	}
	return f
}

// Problem is something that a pod's owner should change.
type Problem struct {
	Code      string `json:"code"`
	Container string `json:"container,omitempty"`
	Text      string `json:"text"`
	Fix       string `json:"fix"`
}

// SignalFix is the one for a first process that ignores its stop signal.
const SignalFix = "start the program with exec, or behind an init such as tini"

// ProblemsOf adds to a pod's faults what its spec shows.
func ProblemsOf(pod *corev1.Pod, faults Faults) (problems []Problem) {
	asked := plan.FromAPI(pod).Asked()
	for _, name := range faults.IgnoresStopSignal {
		text := fmt.Sprintf("the first process of container %.63s ignores its stop signal", name)
		problems = append(problems, Problem{"signal-ignored", name, text, SignalFix})
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if sleep := HookSleep(c); sleep > 0 && sleep >= asked {
			problems = append(problems, Problem{
				"hook-too-long", c.Name,
				fmt.Sprintf("the preStop hook of container %s sleeps for %s of the pod's %s", c.Name, term.Seconds(sleep), term.Seconds(asked)),
				"raise terminationGracePeriodSeconds, which covers the hook too",
			})
		}
	}
	if faults.LimitedBy != "" {
		problems = append(problems, Problem{
			Code: "cut-short",
			Text: fmt.Sprintf("it would get %s of the %s that it asks for (limited by: %.20s)",
				faults.Allowance, term.Seconds(asked), faults.LimitedBy),
			Fix: "ask for less, or run it on a node that gives more",
		})
	}
	if faults.StaysForData != "" {
		problems = append(problems, Problem{
			Code: "local-data", Text: fmt.Sprintf("it stays on a node that is off, because %.200s", faults.StaysForData),
			Fix: fmt.Sprintf("label it %s=move if that data may be lost, or else %[1]s=stay", plan.RouteLabel),
		})
	}
	return problems
}

// leadingSleep matches a command that sleeps before it does anything else, by itself or in a shell.
var leadingSleep = regexp.MustCompile(`^(?:\S*sh -\w*c )?\s*(?:\S*/)?sleep (\d{1,9})s?(?:$|\s*(?:;|&&|\n)|\s+$)`)

// HookSleep returns the least time that the container's preStop hook is known to take.
func HookSleep(c corev1.Container) time.Duration {
	if c.Lifecycle == nil || c.Lifecycle.PreStop == nil {
		return 0
	}
	hook := c.Lifecycle.PreStop
	if hook.Sleep != nil {
		return grace.Seconds(hook.Sleep.Seconds)
	}
	if hook.Exec == nil {
		return 0
	}
	match := leadingSleep.FindStringSubmatch(strings.Join(hook.Exec.Command, " "))
	if match == nil {
		return 0
	}
	seconds, _ := strconv.ParseInt(match[1], 10, 64)
	return grace.Seconds(seconds)
}
