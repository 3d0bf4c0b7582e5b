// Package journal records what a drain has done and seen, so that another process can take over
// from one that dies. It holds nothing that can be read again. The report is derived from it.
package journal

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"gracebridge/grace"
	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// State is the content of a journal. It covers one drain, which lasts from the
// first request until the node is back in service, and so may serve several requests.
type State struct {
	ID        string
	Trigger   report.Trigger
	StartedAt time.Time
	Origin    clock.Instant
	// Took and Budget are counted from Origin, as of the last work that was done.
	Took, Budget time.Duration
	// Finished is set while nothing has been found to do since the drain completed.
	Finished  bool
	Takeovers int
	Notes     []string
	// KubeletStopped is zero for as long as kubelet may be acting on deletions.
	KubeletStopped clock.Instant
	// StoppedUnits are those that systemd stopped along with kubelet.
	StoppedUnits []grace.Unit
	// Reason and Deadline are the latest that an earlier request had. The report keeps them.
	Reason   string
	Deadline time.Time

	Progress Progress
	// Pods are in the order of their phases.
	Pods        []Pod
	Volumes     []report.Volume
	Attachments []Attachment
}

// Progress is the request that the drain is serving, and how far that has got.
type Progress struct {
	kind.Request
	BudgetStart, BudgetEnd clock.Instant
	// Deadlines has the deadline of each phase that has begun, by name.
	Deadlines map[string]clock.Instant
	// AskingSince is set while the drain waits for the cluster. Only before a power cut does its budget run meanwhile.
	AskingSince clock.Instant
	// PhasesAsked counts the phases, from the first, about whose pods the cluster has had its say.
	PhasesAsked int
	Outcome     report.Outcome
}

// Asking reports whether the drain is waiting for the cluster.
func (p Progress) Asking() bool { return p.AskingSince != 0 }

// BeginAsking stops the budget, unless an earlier process has.
func (j *Journal) BeginAsking() {
	j.Change(func(s *State) { s.Progress.AskingSince = cmp.Or(s.Progress.AskingSince, j.Now()) })
}

// EndAsking records how many phases have been asked about, and lets the budget run again.
func (j *Journal) EndAsking(phasesAsked int) {
	j.Change(func(s *State) {
		p, waited := &s.Progress, j.Now().Sub(s.Progress.AskingSince)
		p.AskingSince, p.PhasesAsked, p.BudgetStart = 0, phasesAsked, p.BudgetStart.Add(waited)
		if !p.Deadline.Set() {
			p.BudgetEnd = p.BudgetEnd.Add(waited)
		}
		for i := range s.Pods {
			s.Pods[i].WaitingToFinish = false
		}
	})
}

// Shorten limits a wait for anything but a pod, such as kubelet or the API server. Before
// a power cut no such wait may take more than an eighth of the budget.
func (p Progress) Shorten(usual time.Duration) time.Duration {
	if !p.Deadline.Set() {
		return usual
	}
	return min(usual, max(p.BudgetEnd.Sub(p.BudgetStart)/8, time.Second))
}

// find returns nil if no item matches.
func find[T any](items []T, matches func(T) bool) *T {
	if i := slices.IndexFunc(items, matches); i >= 0 {
		return &items[i]
	}
	return nil
}

// Pod returns nil if the journal has no pod with that UID.
func (s *State) Pod(uid string) *Pod { return find(s.Pods, func(p Pod) bool { return p.UID == uid }) }

// Container returns nil if the journal has no container with that ID.
func (s *State) Container(id string) *Container {
	for i := range s.Pods {
		if c := s.Pods[i].container(id); c != nil {
			return c
		}
	}
	return nil
}

// Demand returns what the containers ask for that had not exited by that time.
func (s State) Demand(at clock.Instant) plan.Demand {
	demand := plan.Demand{}
	for _, pod := range s.Pods {
		for _, c := range pod.Containers {
			if !c.Exited() || c.End.At > at {
				demand.Add(pod.Phase, c.Asked)
			}
		}
	}
	return demand
}

func (s State) clone() State {
	s.Notes, s.StoppedUnits = slices.Clone(s.Notes), slices.Clone(s.StoppedUnits)
	s.Volumes, s.Attachments = slices.Clone(s.Volumes), slices.Clone(s.Attachments)
	s.Progress.Deadlines, s.Pods = maps.Clone(s.Progress.Deadlines), slices.Clone(s.Pods)
	for i, pod := range s.Pods {
		s.Pods[i] = pod.clone()
	}
	return s
}

// Volume returns the record of a mount, which is zero if the drain has not touched it.
func (j *Journal) Volume(path string) report.Volume {
	return read(j, func(s *State) report.Volume { return *cmp.Or(s.volume(path), &report.Volume{}) })
}

func (s *State) volume(path string) *report.Volume {
	return find(s.Volumes, func(v report.Volume) bool { return v.Path == path })
}

// SetVolume records how far the release of a mount has got.
func (s *State) SetVolume(volume report.Volume) {
	if known := s.volume(volume.Path); known != nil {
		*known = volume
	} else {
		s.Volumes = append(s.Volumes, volume)
	}
}

// Attachment returns the record of a pod's volume, which it adds if need be.
func (s *State) Attachment(podUID, volume string) *Attachment {
	i := slices.IndexFunc(s.Attachments, func(a Attachment) bool { return a.PodUID == podUID && a.Volume == volume })
	if i < 0 {
		i = len(s.Attachments)
		s.Attachments = append(s.Attachments, Attachment{PodUID: podUID, Volume: volume})
	}
	return &s.Attachments[i]
}

// Free records that another node may attach a pod's volume.
func (s *State) Free(podUID, volume string, now clock.Instant) {
	if a := s.Attachment(podUID, volume); a.Free == 0 {
		a.Free, s.Took = now, now.Sub(s.Origin)
	}
}

// Attachment is a pod's claim on a volume that only so many nodes can attach.
type Attachment struct {
	PodUID, Volume string
	// ID is the same for every pod that has the volume. For a CSI volume it is the name in the Node's volumesInUse.
	ID  string
	CSI bool
	// Released is set once the node no longer uses the volume, and Free once the API server knows that.
	Released bool
	Free     clock.Instant
}
