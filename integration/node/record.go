package node

import (
	"regexp"
	"slices"
	"strings"
	"time"
)

// RecordDir is where workloads keep their records on the node.
const RecordDir = "/var/records"

// Event is a line of a workload's record.
type Event struct {
	// At is the time since the node booted.
	At   time.Duration
	What string
}

// Record is what happened to a workload since it last started.
type Record []Event

// Record reads a workload's record from the node, on or off.
func (n *Node) Record(name string) Record {
	n.t.Helper()
	var record Record
	for line := range strings.Lines(n.ReadFile(RecordDir + "/" + name)) {
		stamp, what, _ := strings.Cut(strings.TrimSpace(line), " ")
		at, err := time.ParseDuration(stamp)
		n.check(err)
		if what == "start" {
			record = nil
		}
		record = append(record, Event{at, what})
	}
	return record
}

// Logged returns when systemd logged the text during this boot, on the clock of the records.
func (n *Node) Logged(text string) Record {
	n.t.Helper()
	var record Record
	line := regexp.MustCompile(`(?m)^\[ *([0-9.]+)\] systemd\[1\]: ` + regexp.QuoteMeta(text))
	for _, match := range line.FindAllStringSubmatch(n.Journal(), -1) {
		at, err := time.ParseDuration(match[1] + "s")
		n.check(err)
		record = append(record, Event{at, text})
	}
	return record
}

// All returns the events that are the word, or begin with it.
func (r Record) All(word string) Record {
	return slices.DeleteFunc(slices.Clone(r), func(e Event) bool { return !strings.HasPrefix(e.What+" ", word+" ") })
}

// Has reports whether there is such an event.
func (r Record) Has(word string) bool { return len(r.All(word)) > 0 }

// InOrder reports whether each happened exactly once, in this order.
func (r Record) InOrder(words ...string) bool {
	var last time.Duration
	for _, word := range words {
		events := r.All(word)
		if len(events) != 1 || events[0].At < last {
			return false
		}
		last = events[0].At
	}
	return true
}

// At is when the event first happened, or zero if it never did.
func (r Record) At(word string) time.Duration {
	if events := r.All(word); len(events) > 0 {
		return events[0].At
	}
	return 0
}

// End is the time of the last event.
func (r Record) End() time.Duration {
	if len(r) == 0 {
		return 0
	}
	return r[len(r)-1].At
}
