package nodeapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"sort"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/report"
)

// Result is a drain's report, cut down to fit on the Node.
type Result struct {
	FormatVersion int `json:"formatVersion"`
	// Summary and Killed are of the whole report.
	Summary string `json:"summary"`
	Killed  int    `json:"killed"`
	// SignedOff is set from the moment when the drain may lose its way to the API server, as that can be one of its pods.
	SignedOff bool `json:"signedOff,omitempty"`
	// Asking is set while a planned drain waits for the cluster.
	Asking bool `json:"asking,omitempty"`
	// Hold is set while it waits for the plugin.
	Hold *Hold `json:"hold,omitempty"`
	// OmittedPods counts those that did not fit. The pods that ended well are the first to be left out.
	OmittedPods int `json:"omittedPods,omitempty"`
	// Report has no IDs of pods or containers, and only the volumes that were not released.
	Report *report.Report `json:"report"`
}

// ResultFor returns the result of a drain, which may still be running.
func ResultFor(whole *report.Report) Result { return HeldResultFor(whole, nil) }

// HeldResultFor is ResultFor for a drain that may be at a hold.
func HeldResultFor(whole *report.Report, hold *Hold) Result {
	// The room leaves space for SignedOff and Asking.
	const most, room = 4, MaxSize - 48
	r := *whole
	r.Notes, r.Volumes = nil, nil
	for _, note := range whole.Notes[:min(len(whole.Notes), most)] {
		r.Notes = append(r.Notes, clip(note))
	}
	for _, v := range whole.Volumes {
		if v.Outcome != report.Succeeded && len(r.Volumes) < most {
			r.Volumes = append(r.Volumes, &report.Volume{
				Path: clip(v.Path), Type: v.Type, Outcome: v.Outcome, Error: clip(v.Error), LeftMounted: v.LeftMounted,
			})
		}
	}
	byTrouble := func(a, b *report.Pod) int { return cmp.Compare(trouble(b), trouble(a)) }
	worstFirst := slices.SortedStableFunc(slices.Values(whole.Pods), byTrouble)
	keeping := func(count int) Result {
		kept, part := map[*report.Pod]bool{}, r
		for _, pod := range worstFirst[:count] {
			kept[pod] = true
		}
		part.Pods = []*report.Pod{}
		for _, pod := range whole.Pods {
			if kept[pod] {
				part.Pods = append(part.Pods, withoutIDs(*pod))
			}
		}
		return Result{
			FormatVersion: FormatVersion, Summary: whole.Summary(), Killed: whole.SentSIGKILL(),
			Hold: hold, OmittedPods: len(whole.Pods) - count, Report: &part,
		}
	}
	// No pod takes less than 64 bytes.
	result := keeping(sort.Search(min(len(whole.Pods), MaxSize/64), func(count int) bool { return len(encode(keeping(count+1))) > room }))
	// Escapes can make text six times as long.
	if len(encode(result)) > room {
		result.Report.Notes, result.Report.Volumes = nil, nil
	}
	return result
}

func clip(text string) string { return fmt.Sprintf("%.250s", text) }

// trouble ranks a pod by how much an operator needs to hear of it.
func trouble(pod *report.Pod) int {
	has := func(condition func(*report.Container) bool) bool {
		return slices.ContainsFunc(pod.Containers, condition)
	}
	switch {
	case !pod.Stopped && pod.Obstacle() != "":
		return 4
	case has((*report.Container).SentSIGKILL):
		return 3
	case has(func(c *report.Container) bool {
		return c.Outcome != report.Finished || c.Overran || c.Allowance < c.Asked
	}):
		return 2
	case !pod.Stopped:
		return 1
	default:
		return 0
	}
}

// withoutIDs also leaves out what a failed hook has printed, which only root on the node may read.
func withoutIDs(pod report.Pod) *report.Pod {
	containers := pod.Containers
	pod.UID, pod.SandboxID, pod.Error, pod.Containers = "", "", clip(pod.Error), []*report.Container{}
	for _, whole := range containers {
		c := *whole
		c.ID = ""
		if c.Hook != nil {
			c.Hook = &report.Hook{Outcome: c.Hook.Outcome, Took: c.Hook.Took}
		}
		pod.Containers = append(pod.Containers, &c)
	}
	return &pod
}

// Encode returns the value of ResultAnnotation.
func (r Result) Encode() string { return encode(r) }

// ResultOf reads a Node's ResultAnnotation.
func ResultOf(node *corev1.Node) (Result, error) {
	stored, err := decode[struct {
		Result
		Report json.RawMessage `json:"report"`
	}](node, ResultAnnotation)
	if err != nil {
		return Result{}, err
	}
	if stored.Result.Report, err = report.Parse(stored.Report); err != nil {
		return Result{}, fmt.Errorf("the annotation %s: %w", ResultAnnotation, err)
	}
	r := stored.Result.Report
	// Go reads some times that it refuses to write, and one of those would fail a whole listing.
	if _, err := json.Marshal([]time.Time{r.StartedAt, r.EndedAt(), r.Deadline}); err != nil {
		return Result{}, fmt.Errorf("the annotation %s has a time that is not valid", ResultAnnotation)
	}
	return stored.Result, nil
}
