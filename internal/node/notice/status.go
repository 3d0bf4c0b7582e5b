package notice

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"gracebridge/internal/config"
	"gracebridge/internal/plan"
)

// missesToWithdraw is how many good replies in a row must lack a notice. One
// wrong reply must not take back the drain of a machine that is about to go.
const missesToWithdraw = 3

// Status is all that the daemon knows of the cloud's notices. It is kept under
// /run, so it outlives the daemon, and ends with the boot that the notices were for.
type Status struct {
	Cloud config.Cloud
	// OnDemand is set once the cloud has said that it cannot preempt the machine.
	OnDemand bool
	// Problems has the error of each path whose latest request failed.
	Problems map[string]string
	Notices  []Entry
	// Draining is set from just before a notice's drain until the node has been brought back. Advised is the same for advice.
	Draining, Advised bool
}

// Entry is a notice that the cloud lists, and what has been done about it.
type Entry struct {
	Notice
	Feed string
	// Begins is when its drain is due.
	Begins          time.Time
	Begun, Approved bool
	Misses          int
}

func statusFile(paths config.Paths) string { return filepath.Join(paths.RunDir(), "notices.json") }

// LoadStatus returns an empty status if the daemon has left none for this cloud.
func LoadStatus(cloud config.Cloud, paths config.Paths) Status {
	var s Status
	content, err := os.ReadFile(statusFile(paths))
	if err != nil || json.Unmarshal(content, &s) != nil || s.Cloud != cloud {
		return Status{Cloud: cloud}
	}
	return s
}

// Problem returns one of the problems with the path that has it, or "".
func (s Status) Problem() string {
	if len(s.Problems) == 0 {
		return ""
	}
	first := slices.Min(slices.Collect(maps.Keys(s.Problems)))
	return first + ": " + s.Problems[first]
}

// take merges a feed's good reply. The notices that are new in it appeared no sooner than since.
func (s *Status) take(feed string, notices []Notice, since, now time.Time) {
	for i := range s.Notices {
		if s.Notices[i].Feed == feed {
			s.Notices[i].Misses++
		}
	}
	for _, n := range notices {
		if n.Within > 0 {
			// After a long outage the notice may be of any age, and yet the machine is still on.
			n.Deadline = now.Add(max(n.Within-now.Sub(since), n.Within/4))
		}
		i := slices.IndexFunc(s.Notices, func(e Entry) bool { return e.Feed == feed && e.ID == n.ID })
		if i < 0 {
			s.Notices = append(s.Notices, Entry{Notice: n, Feed: feed})
			continue
		}
		known := &s.Notices[i]
		if n.Within > 0 || n.Started {
			n.Deadline = known.Deadline
		}
		known.Notice, known.Misses = n, 0
	}
	s.Notices = slices.DeleteFunc(s.Notices, func(e Entry) bool { return e.Misses >= missesToWithdraw })
}

// lead returns how long before its deadline a drain begins, given the longest that its pods
// can take. It adds the wait for disruption budgets, and time for sandboxes and volumes.
func lead(c config.Config, longest time.Duration) time.Duration {
	return longest + c.DisruptionBudgetWait + plan.MaxOverrun
}

// schedule decides when each notice's drain begins. A notice that has been put off
// so far that no plan would have begun yet is waited for again.
func (s *Status) schedule(c config.Config, longest time.Duration, now time.Time) {
	for i := range s.Notices {
		e := &s.Notices[i]
		if e.Begun && !e.AtOnce && e.Deadline.Sub(now) > lead(c, c.ShutdownGracePeriod) {
			e.Begun = false
		}
		switch {
		case e.Begun:
		case !e.AtOnce:
			e.Begins = e.Deadline.Add(-lead(c, longest))
		case e.Begins.IsZero() || e.Begins.After(now):
			e.Begins = now
		}
	}
}

// ahead reports whether the event has yet to happen. AWS still lists an event as
// active after the reboot that it caused, so one whose time has passed starts nothing.
func (e Entry) ahead(now time.Time) bool {
	return !e.Started && (e.Deadline.IsZero() || e.Deadline.After(now))
}

func (e Entry) due(now time.Time) bool { return e.ahead(now) && !e.Begins.After(now) }

// holds reports whether the notice keeps the node out of service. A cloud may go on listing
// an event that has ended without a power cut.
func (e Entry) holds(now time.Time) bool {
	const afterEvent, withoutTime = 15 * time.Minute, 2 * time.Hour
	over := e.Begins.Add(withoutTime)
	if !e.Deadline.IsZero() {
		over = e.Deadline.Add(max(e.Until.Sub(e.Deadline), 0) + afterEvent)
	}
	if e.Begun {
		return now.Before(over)
	}
	return e.due(now)
}

// Next returns the notice with the earliest deadline that is still ahead, or the zero value. Advice has no deadline.
func (s Status) Next(now time.Time) (next Entry) {
	for _, e := range s.Notices {
		hasDeadline := e.ahead(now) && !e.Advice && !e.Deadline.IsZero()
		if hasDeadline && (next.ID == "" || e.Deadline.Before(next.Deadline)) {
			next = e
		}
	}
	return next
}

// deadline returns the earliest among the notices whose drain is due, or the zero value.
func (s Status) deadline(now time.Time) Notice {
	s.Notices = slices.DeleteFunc(slices.Clone(s.Notices), func(e Entry) bool { return !e.due(now) })
	return s.Next(now).Notice
}

// Ending returns the drain for the next notice, or the zero value.
func (s Status) Ending(budget time.Duration, now time.Time) plan.Ending {
	next := s.Next(now)
	if next.ID == "" {
		return plan.Ending{}
	}
	return plan.Ending{Reason: next.Reason, Begins: next.Begins, Budget: min(budget, plan.BeforePowerCut(next.Deadline.Sub(next.Begins)))}
}
