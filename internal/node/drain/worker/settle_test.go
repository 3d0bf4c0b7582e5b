package worker

import (
	"maps"
	"testing"
	"time"

	"gracebridge/grace"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/plan"
)

func TestTheBudgetIsNotSpentTwice(t *testing.T) {
	const now = clock.Instant(time.Hour)
	pods := []journal.Pod{{Containers: []journal.Container{
		{Container: plan.Container{ID: "a"}, Signal: &journal.Signal{KillAt: now.Add(-8 * time.Minute)}, End: &journal.End{}},
		{Container: plan.Container{ID: "b"}, Signal: &journal.Signal{KillAt: now.Add(time.Minute)}},
		{Container: plan.Container{ID: "c"}, Signal: &journal.Signal{}, End: &journal.End{Exited: true}},
		{Container: plan.Container{ID: "d"}, Time: &journal.Time{Allowance: time.Second}},
	}}}
	listed := []bridge.Target{{Unit: "crio-a.scope", Want: grace.Settings{Timeout: time.Minute}}, {Unit: "crio-d.scope", Want: grace.Settings{Timeout: time.Minute}}}

	got := map[grace.Unit]time.Duration{}
	for _, target := range cutToWhatIsLeft(listed, pods, now, grace.Policy{}) {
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
