package kube

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

func TestFaultsCostAtMostOneWriteAnHour(t *testing.T) {
	writesInADay := func(faultsAt func(minute int) string) (writes int) {
		var has string
		var written time.Time
		for minute := range 24 * 60 {
			if now := time.Unix(int64(minute)*60, 0); faultsAreDue(has, faultsAt(minute), written, now) {
				has, written, writes = faultsAt(minute), now, writes+1
			}
		}
		return writes
	}
	healthy, steady, changing := writesInADay(func(int) string { return "" }), writesInADay(func(int) string { return "a" }), writesInADay(func(m int) string { return fmt.Sprint(m) })
	if healthy != 0 || steady != 1 || changing != 24 {
		t.Errorf("got %d, %d and %d writes; want 0 for a healthy pod, 1 for a steady fault, and 24 for one that keeps changing", healthy, steady, changing)
	}
}

func TestEventsNameEveryContainerAndItsCause(t *testing.T) {
	const secret, second = "password hunter2", term.Seconds(time.Second)
	r := &report.Report{Outcome: report.Completed, Pods: []*report.Pod{{Namespace: "shop", Name: "a", Containers: []*report.Container{
		{Name: "hooked", Outcome: report.Killed, Reason: "its grace period of 5s ran out", Hook: &report.Hook{Outcome: report.Failed, Error: secret}},
		{Name: "deaf", Outcome: report.Killed, IgnoredStopSignal: true, Asked: 9 * second, Allowance: second},
		{Name: "slow", Outcome: report.Finished, Overran: true, Hook: &report.Hook{Outcome: report.TimedOut, Took: 5 * second}, Asked: 9 * second, Allowance: second},
		{Name: "late", Outcome: report.Finished, Overran: true},
	}}}}
	messages := map[string]string{}
	for _, event := range EventsOf(r) {
		messages[event.Reason] = event.Message
		if strings.Contains(event.Message, secret) && event.Namespace != "shop" {
			t.Errorf("the hook's output has left the pod's namespace: %+v", event)
		}
	}
	for reason, wanted := range map[string][]string{
		"KilledAtShutdown":    {"hooked was sent SIGKILL: its grace period of 5s ran out, and its preStop hook had failed", "deaf was sent SIGKILL: , and its first process ignored"},
		"GracePeriodOverrun":  {"slow finished late: , and its preStop hook had not ended after 5s", "container late"},
		"GracePeriodCutShort": {"deaf was allowed 1s of the 9s", "slow was allowed"},
		"FailedPreStopHook":   {"hooked failed: " + secret},
	} {
		for _, want := range wanted {
			if !strings.Contains(messages[reason], want) {
				t.Errorf("%s: got %q, want it to have %q", reason, messages[reason], want)
			}
		}
	}
}
