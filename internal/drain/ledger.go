package drain

import (
	"encoding/json"
	"slices"
	"sync"
	"time"

	"gracebridge/internal/drain/report"
	"gracebridge/internal/drain/volume"
	"gracebridge/internal/term"
)

// flushTimeout is the longest that a slow disk can hold up a hook, or the end.
const flushTimeout = time.Second

// Ledger is a drain's Journal while a process is at work on it. Each change goes
// to the outputs in the background, so none of them can hold the drain up.
type Ledger struct {
	// origin is when the drain began, on this process's monotonic clock.
	origin time.Time

	mu      sync.Mutex
	journal *Journal
	pods    map[string]*report.Pod
	// writers[0] keeps the journal.
	writers []*writer
}

// NewLedger carries on with a journal that is age old. The first output must
// be the one that a later process takes over from.
func NewLedger(journal *Journal, age time.Duration, outputs ...func(*Journal)) *Ledger {
	l := &Ledger{origin: time.Now().Add(-age), journal: journal, pods: map[string]*report.Pod{}}
	for _, pod := range journal.Report.Pods {
		l.pods[pod.SandboxID] = pod
	}
	for _, output := range outputs {
		l.writers = append(l.writers, newWriter(func() { output(l.Snapshot()) }))
	}
	return l
}

// Snapshot returns a copy of the journal.
func (l *Ledger) Snapshot() *Journal {
	l.mu.Lock()
	// Nothing in it can fail to encode, or to decode again.
	encoded, _ := json.Marshal(l.journal)
	l.mu.Unlock()
	snapshot := new(Journal)
	_ = json.Unmarshal(encoded, snapshot)
	return snapshot
}

// Edit changes the journal.
func (l *Ledger) Edit(change func(*Journal)) {
	l.mu.Lock()
	change(l.journal)
	l.mu.Unlock()
	for _, w := range l.writers {
		w.request()
	}
}

// update is Edit for work done, which counts towards how long the drain took.
func (l *Ledger) update(change func(*report.Report)) {
	l.Edit(func(j *Journal) {
		change(j.Report)
		j.Report.Took = since(l.origin)
	})
}

// Note adds a remark to the report, once.
func (l *Ledger) Note(note string) {
	l.Edit(func(j *Journal) {
		if !slices.Contains(j.Report.Notes, note) {
			j.Report.Notes = append(j.Report.Notes, note)
		}
	})
}

// sync waits a moment for the journal to be where a later process would find it.
func (l *Ledger) sync() {
	select {
	case <-l.writers[0].request():
	case <-time.After(flushTimeout):
	}
}

// Close waits a moment for the outputs to catch up.
func (l *Ledger) Close() {
	var flushed []<-chan struct{}
	for _, w := range l.writers {
		flushed = append(flushed, w.close())
	}
	deadline := time.After(flushTimeout)
	for _, done := range flushed {
		select {
		case <-done:
		case <-deadline:
			return
		}
	}
}

// deadlines are the phases'. They are planned once, by the drain's first process.
func (l *Ledger) deadlines(planner Planner, pods []Pod) (deadlines []time.Time) {
	l.Edit(func(j *Journal) {
		if j.Deadlines == nil {
			j.Deadlines = map[string]term.Seconds{}
		}
		for _, phase := range planner.Plan(pods, time.Duration(j.Report.Budget)).Phases {
			if _, planned := j.Deadlines[phase.Name]; !planned {
				j.Deadlines[phase.Name] = phase.Deadline
			}
			deadlines = append(deadlines, l.origin.Add(time.Duration(j.Deadlines[phase.Name])))
		}
	})
	return deadlines
}

// enter adds the pods that are new to the report, and returns those that are in it.
func (l *Ledger) enter(planner Planner, pods []Pod) []Pod {
	// A kubelet that shares the runtime's unit is still up, and answers each stopped
	// sandbox with a new one. Chasing those would never end.
	const maxSandboxes = 2
	sandboxes := map[string]int{}
	for _, record := range l.pods {
		sandboxes[record.UID]++
	}
	for _, pod := range pods {
		if l.pods[pod.GetId()] != nil {
			continue
		}
		if sandboxes[pod.GetMetadata().GetUid()] >= maxSandboxes {
			l.Note("Some pods keep being started again, and are left to systemd")
			continue
		}
		record := &report.Pod{
			Namespace:  pod.GetMetadata().GetNamespace(),
			Name:       pod.GetMetadata().GetName(),
			UID:        pod.GetMetadata().GetUid(),
			SandboxID:  pod.GetId(),
			Phase:      planner.phases[planner.phaseOf(pod.profile())].Name,
			Containers: []*report.Container{},
		}
		l.pods[pod.GetId()] = record
		l.update(func(r *report.Report) { r.Pods = append(r.Pods, record) })
	}
	return slices.DeleteFunc(pods, func(pod Pod) bool { return l.pods[pod.GetId()] == nil })
}

// begin returns the container's record: the one given, unless it has one already.
func (l *Ledger) begin(pod Pod, c *report.Container) *report.Container {
	record := l.pods[pod.GetId()]
	l.update(func(*report.Report) {
		if i := slices.IndexFunc(record.Containers, func(other *report.Container) bool { return other.ID == c.ID }); i >= 0 {
			c = record.Containers[i]
		} else {
			record.Containers = append(record.Containers, c)
		}
	})
	return c
}

// beginVolume is begin for a mount.
func (l *Ledger) beginVolume(mount volume.Mount) *report.Volume {
	record := &report.Volume{Path: mount.Path, Type: mount.Type, Outcome: report.Running}
	l.Edit(func(j *Journal) {
		if i := slices.IndexFunc(j.Report.Volumes, func(v *report.Volume) bool { return v.Path == mount.Path }); i >= 0 {
			record = j.Report.Volumes[i]
		} else {
			j.Report.Volumes = append(j.Report.Volumes, record)
		}
	})
	return record
}

// budgetEnd is when the last phase must end.
func (l *Ledger) budgetEnd() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.origin.Add(time.Duration(l.journal.Report.Budget))
}

func (l *Ledger) remaining() []*report.Pod {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.journal.Report.Remaining()
}

// stopped returns the pods that have stopped, and have not been handed over.
func (l *Ledger) stopped() []*report.Pod {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.journal.Report.Pods), func(p *report.Pod) bool { return !p.Stopped || p.HandedOver })
}

// End takes the reason for stepping aside, or nil.
func (l *Ledger) End(err error) {
	outcome := report.Completed
	if err != nil {
		outcome = report.SteppedAside
		l.Note("Stepping aside, and leaving the containers to their scopes' timeouts: " + err.Error())
	}
	l.Edit(func(j *Journal) { j.Report.Outcome = outcome })
}
