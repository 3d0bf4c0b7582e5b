package bridge

import (
	"context"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"gracebridge/grace"
	"gracebridge/internal/node/host/systemd"
)

type fakeSystemd struct {
	states   map[grace.Unit]State
	drain    string
	shutdown systemd.Shutdown
	reloads  atomic.Int32
}

func (f *fakeSystemd) States(context.Context, []Target) (map[grace.Unit]State, error) {
	return f.states, nil
}

func (f *fakeSystemd) Status(context.Context, grace.Unit) (systemd.Status, error) {
	return systemd.Status{State: f.drain}, nil
}

func (f *fakeSystemd) Shutdown(context.Context) (systemd.Shutdown, error) { return f.shutdown, nil }

func (f *fakeSystemd) Reload(context.Context) error {
	f.reloads.Add(1)
	return nil
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestLiveReloadOnlyWhenNothingElseWouldApplyTheFix(t *testing.T) {
	target := Target{"crio-ab.scope", grace.Settings{Timeout: time.Minute, Before: []grace.Unit{grace.DrainUnit}}}
	right := State{target.Want, true}
	ordered := State{grace.Settings{Timeout: time.Second, Before: target.Want.Before}, true}
	for name, c := range map[string]struct {
		state           *State
		drain           string
		written, urgent bool
	}{
		"right":                    {&right, "inactive", false, false},
		"no scope":                 {nil, "inactive", false, false},
		"behind an active drain":   {&ordered, "active", true, false},
		"behind an inactive drain": {&ordered, "inactive", true, true},
		"not behind the drain":     {&State{}, "active", true, true},
	} {
		dropIns, manager := DropIns{t.TempDir()}, &fakeSystemd{drain: c.drain}
		if c.state != nil {
			manager.states = map[grace.Unit]State{target.Unit: *c.state}
		}
		repair, err := dropIns.Repair(t.Context(), manager, []Target{target})
		check(t, err)
		if dropIns.Holds(target) != c.written || repair.Urgent.IsZero() == c.urgent {
			t.Errorf("%s: got %+v", name, repair)
		}
	}
}

func TestOutdatedDropInOfARightScopeIsRewritten(t *testing.T) {
	dropIns, target := DropIns{t.TempDir()}, Target{"crio-ab.scope", grace.Settings{Timeout: time.Minute}}
	check(t, dropIns.Write(target.Unit, grace.Settings{Timeout: time.Second}))
	repair, err := dropIns.Repair(t.Context(), &fakeSystemd{states: map[grace.Unit]State{target.Unit: {target.Want, true}}}, []Target{target})
	if err != nil || !dropIns.Holds(target) || !repair.Urgent.IsZero() {
		t.Errorf("got %+v, %v", repair, err)
	}
}

func TestOnlyOldUnknownDropInsAreOrphans(t *testing.T) {
	dropIns := DropIns{t.TempDir()}
	const orphan, known, young, foreign = "crio-a.scope", "crio-b.scope", "crio-c.scope", "cri-containerd-d.scope"
	for _, unit := range []grace.Unit{orphan, known, young, foreign} {
		check(t, dropIns.Write(unit, grace.Settings{}))
		if unit != young {
			check(t, os.Chtimes(dropIns.path(unit), time.Time{}, time.Now().Add(-time.Hour)))
		}
	}
	check(t, dropIns.RemoveOrphans(grace.CRIO, map[grace.Unit]bool{known: true}))
	left, err := dropIns.List()
	check(t, err)
	if _, kept := left[orphan]; kept || len(left) != 3 {
		t.Errorf("left: %v", left)
	}
}
