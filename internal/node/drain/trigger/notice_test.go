package trigger

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/host/systemd"
	"gracebridge/internal/node/notice"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

func spot() notice.Notice {
	return notice.Notice{ID: "spot", Reason: "spot", Deadline: time.Now().Add(2 * time.Minute)}
}

func (f *fixture) byNotice() kind.Request {
	return kind.Immediate(f.NewBasis(report.ByNotice, plan.Expected))
}

func (f *fixture) serving() journal.Progress {
	state, err := f.Store.Load()
	check(f.t, err)
	return state.Progress
}

// leaveRunning makes the request's drain look as if it were under way.
func (f *fixture) leaveRunning(request kind.Request) (end func()) {
	f.leaveJournal(request, report.Running)
	unlock, err := f.Store.Lock(f.t.Context())
	check(f.t, err)
	f.t.Cleanup(unlock)
	return unlock
}

func TestTheEarliestDeadlineHolds(t *testing.T) {
	f := newFixture(t)
	check(t, f.Store.SetDeadline(report.ByHand, kind.Deadline{At: time.Now().Add(time.Hour), Reason: "UPS"}))
	check(t, f.Store.SetDeadline(report.AtShutdown, kind.Deadline{At: time.Now().Add(-time.Second), Reason: "passed"}))
	var got []string
	for _, change := range []func() error{
		func() error { return f.KeepTo(spot()) },
		func() error { return f.KeepTo(notice.Notice{}) },
		func() error { return f.Resume(t.Context()) },
	} {
		check(t, change())
		got = append(got, f.Store.Deadline().Reason)
	}
	if !slices.Equal(got, []string{"spot", "UPS", ""}) {
		t.Error(got)
	}
}

func TestThePlatformsTimeLimitsAPowerOffAndNoReboot(t *testing.T) {
	for shutdown, limited := range map[systemd.Shutdown]bool{powerOff: true, {Job: 8}: false} {
		t.Run(fmt.Sprint(limited), func(t *testing.T) {
			f := newFixture(t)
			f.Config.PlatformGracePeriod, f.systemd.Going = 90*time.Second, shutdown
			check(t, f.AtShutdown(t.Context()))
			if f.serving().Budget <= 75*time.Second != limited {
				t.Errorf("%+v", f.serving())
			}
		})
	}
}

func TestADeadlineNeverStopsAUnitThatIsTheRuntimeToo(t *testing.T) {
	f := newFixture(t)
	request := f.byNotice().OnSharedUnit()
	check(t, f.KeepTo(spot()))
	check(t, f.Serve(t.Context(), request))
	if len(f.systemd.Orders) > 0 || !f.DrainCompleted(t.Context()) {
		t.Errorf("%q, %+v", f.systemd.Orders, f.serving())
	}
}

func TestANoticeWaitsForADrainThatHasNotTakenOnItsDeadline(t *testing.T) {
	f, given := newFixture(t), spot()
	f.leaveRunning(f.byHand())
	requireError(t, f.DrainFor(t.Context(), given), "under way")
	state, _ := f.Store.Load()
	state.Progress.Deadline.At = given.Deadline
	check(t, f.Store.Save(*state))
	check(t, f.DrainFor(t.Context(), given))
}

func TestCallingOffAbortsAndThenResumes(t *testing.T) {
	f := newFixture(t)
	request := f.byNotice()
	end := f.leaveRunning(request)
	if done, err := f.CallOff(t.Context()); done || err != nil || !f.Store.Told(journal.Abort, request) || len(f.systemd.Orders) > 0 {
		t.Errorf("while it runs: %t, %v, %q", done, err, f.systemd.Orders)
	}
	end()
	if done, err := f.CallOff(t.Context()); !done || err != nil || fmt.Sprint(f.systemd.Orders) != "[start kubelet.service]" {
		t.Errorf("after its end: %t, %v, %q", done, err, f.systemd.Orders)
	}
}

func TestCallingOffLeavesWhatOthersHaveAskedFor(t *testing.T) {
	for name, prepare := range map[string]func(*fixture){
		"an operator drained first": func(f *fixture) {
			check(f.t, f.Serve(f.t.Context(), f.byHand()))
			check(f.t, f.Serve(f.t.Context(), f.byNotice()))
		},
		"an operator drains now": func(f *fixture) { f.leaveRunning(f.byHand()) },
		"an operator has joined": func(f *fixture) {
			f.leaveRunning(f.byNotice())
			f.Join()
		},
		"a UPS has a deadline too": func(f *fixture) {
			f.leaveRunning(f.byNotice())
			check(f.t, f.Store.SetDeadline(report.ByHand, kind.Deadline{At: time.Now().Add(time.Hour), Reason: "UPS"}))
		},
		"the node is shutting down": func(f *fixture) {
			f.leaveJournal(f.byNotice(), report.Completed)
			f.systemd.Going = powerOff
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			prepare(f)
			f.systemd.Orders = nil
			if _, err := f.CallOff(t.Context()); err != nil || f.Store.Told(journal.Abort, f.serving().Request) || len(f.systemd.Orders) > 0 {
				t.Errorf("%v, %q", err, f.systemd.Orders)
			}
		})
	}
}

func TestWhatAPowerOffMovesAfterAWarning(t *testing.T) {
	final := spot()
	final.Final = true
	for name, test := range map[string]struct {
		warn      func(*fixture) error
		departure plan.Departure
	}{
		"none": {func(*fixture) error { return nil }, plan.Unplanned},
		"a UPS's": {func(f *fixture) error {
			f.Config.PlatformGracePeriod = time.Minute
			return f.Store.SetDeadline(report.ByHand, kind.Deadline{At: time.Now().Add(time.Hour)})
		}, plan.InPlace},
		"of a stop":        {func(f *fixture) error { return f.KeepTo(spot()) }, plan.Expected},
		"of a termination": {func(f *fixture) error { return f.KeepTo(final) }, plan.Final},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.systemd.Going = powerOff
			check(t, test.warn(f))
			check(t, f.AtShutdown(t.Context()))
			if got := f.serving(); got.Departure != test.departure {
				t.Errorf("got the departure %q, want %q", got.Departure, test.departure)
			}
		})
	}
}
