package trigger

import (
	"maps"
	"testing"
	"time"

	"gracebridge/grace"
	"gracebridge/internal/bridge"
	"gracebridge/internal/drain"
	"gracebridge/internal/drain/report"
	"gracebridge/internal/term"
)

func TestTheBudgetIsNotSpentTwice(t *testing.T) {
	journal := &drain.Journal{Origin: time.Hour, Report: &report.Report{Pods: []*report.Pod{{Containers: []*report.Container{
		{ID: "a", Outcome: report.Survived, Allowance: term.Seconds(time.Minute)},
		{ID: "b", Outcome: report.Running, Allowance: term.Seconds(10 * time.Minute)},
		{ID: "c", Outcome: report.Finished, ExitCode: new(int32(0))},
	}}}}}
	listed := []bridge.Target{{Unit: "crio-a.scope", Want: grace.Settings{Timeout: time.Minute}}, {Unit: "crio-d.scope", Want: grace.Settings{Timeout: time.Minute}}}

	got := map[grace.Unit]time.Duration{}
	for _, target := range cutToWhatIsLeft(listed, journal, time.Hour+9*time.Minute, grace.Policy{}) {
		got[target.Unit] += target.Want.Timeout
	}
	want := map[grace.Unit]time.Duration{
		"crio-a.scope": 2 * time.Second, "cri-containerd-a.scope": 2 * time.Second,
		"crio-b.scope": time.Minute, "cri-containerd-b.scope": time.Minute,
		"crio-d.scope": time.Minute,
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
