package journal

import (
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/safefile"
)

// Deadline is a time at which the node loses its power, whatever it is doing then. The zero value is none.
type Deadline struct {
	At        time.Time
	Reason    string
	HandOver  bool
	Departure plan.Departure
	// LeavesTime lets a planned drain go on asking, for as long as that costs no pod any of its time.
	LeavesTime bool
}

// Set reports whether there is a deadline.
func (d Deadline) Set() bool { return !d.At.IsZero() }

// Before reports whether d leaves less time than other.
func (d Deadline) Before(other Deadline) bool {
	return d.Set() && (!other.Set() || d.At.Before(other.At))
}

// Each source has a file of its own, so that a cloud that withdraws its notice leaves a UPS's deadline in force.
func (s Store) deadlineFile(source report.Trigger) string {
	return filepath.Join(s.dir, "deadline-"+string(source)+".json")
}

// SetDeadline replaces a source's deadline. The drain that is running keeps to it, and so does any that follows.
func (s Store) SetDeadline(source report.Trigger, d Deadline) error {
	if !d.Set() {
		return safefile.Remove(s.deadlineFile(source))
	}
	encoded, err := json.Marshal(d)
	if err != nil {
		return err
	}
	return s.write(s.deadlineFile(source), encoded)
}

// DeadlineFrom returns a source's deadline, unless that has passed. The power has then stayed on after all.
func (s Store) DeadlineFrom(source report.Trigger) (d Deadline) {
	content, err := os.ReadFile(s.deadlineFile(source))
	if err != nil || json.Unmarshal(content, &d) != nil || !d.At.After(time.Now()) {
		return Deadline{}
	}
	return d
}

// Deadline returns the earliest of any source.
func (s Store) Deadline() (earliest Deadline) {
	for _, source := range []report.Trigger{report.ByNotice, report.ByHand, report.AtShutdown} {
		if d := s.DeadlineFrom(source); d.Before(earliest) {
			earliest = d
		}
	}
	return earliest
}

// KeepTo fits the request before a deadline, unless it has an earlier one. Like
// a new request, it begins the budget anew, and overrides an earlier abort. The deadline decides whether pods move.
func (j *Journal) KeepTo(deadline Deadline) {
	if !deadline.Before(j.Serving().Deadline) {
		return
	}
	j.change(func(s *State) {
		serving, now := &s.Serving, j.Now()
		left := time.Until(deadline.At)
		if serving.ForcedAfter > 0 {
			left = min(left, serving.At.Add(serving.ForcedAfter).Sub(now))
		}
		serving.Budget = min(serving.Budget, plan.BeforePowerCut(left))
		if serving.Aborting {
			serving.Aborting, serving.At, serving.Then = false, now, ""
		}
		serving.Accepted, serving.Windows, serving.Deadlines = now, nil, nil
		serving.Deadline, serving.Reason = deadline, deadline.Reason
		serving.HandOver, serving.Departure = deadline.HandOver, max(serving.Departure, deadline.Departure)
		// No shutdown may come to stop the pods that a hand-over leaves.
		serving.OnlyHandOver = false
		serving.Ask, serving.Timeout, serving.NeedsCordon = serving.Ask && deadline.LeavesTime, 0, false
		if !s.Finished {
			s.Budget = serving.BudgetEnd().Sub(s.Origin)
		}
	})
}

// Patience limits a wait for anything but a pod, such as kubelet or the API server. Under
// a deadline no such wait may take more than an eighth of the budget.
func (s Serving) Patience(usual time.Duration) time.Duration {
	if !s.Deadline.Set() {
		return usual
	}
	return min(usual, max(s.Budget/8, time.Second))
}
