package trigger

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/drain/worker"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// remote has Force, because the fixture has no cluster in which to cordon the Node.
func remote(action nodeapi.Action) nodeapi.Request {
	return nodeapi.Request{ID: "a", Action: action, Options: nodeapi.Options{Force: true}}
}

func TestARequestFailsWithoutACordon(t *testing.T) {
	f, request := newFixture(t), nodeapi.Request{ID: "a", Action: nodeapi.Reboot}
	requireError(t, f.Serve(t.Context(), f.drainFor(request)), "cannot be cordoned")
	if len(f.systemd.Orders) > 0 {
		t.Errorf("want nothing stopped; got %q", f.systemd.Orders)
	}
	_, err := f.Finish(t.Context(), request)
	requireError(t, err, "cannot be cordoned")
}

func TestAShutdownFollowsOnlyADrainThatCompleted(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(*fixture)
		reboots bool
	}{
		"completed":                 {func(*fixture) {}, true},
		"aborted":                   {func(f *fixture) { check(f.t, f.Store.Tell(journal.Abort, f.Clock.Now().Add(time.Hour))) }, false},
		"kubelet did not stop":      {func(f *fixture) { f.systemd.Refuse("stop kubelet.service") }, false},
		"a power cut is coming":     {func(f *fixture) { check(f.t, f.KeepTo(spot())) }, false},
		"logind delays a power-off": {func(f *fixture) { check(f.t, f.Store.Tell(journal.Hurry, f.Clock.Now().Add(time.Hour))) }, false},
		"a power-off came":          {func(f *fixture) { f.systemd.Going = powerOff }, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			test.prepare(f)
			_ = f.Serve(t.Context(), f.drainFor(remote(nodeapi.Reboot)))
			if slices.Contains(f.systemd.Orders, "start reboot.target") != test.reboots {
				t.Errorf("got the orders %q, and want a reboot: %t", f.systemd.Orders, test.reboots)
			}
		})
	}
}

func TestTheShutdownAfterADrainInPlaceMovesNoPods(t *testing.T) {
	f, request := newFixture(t), remote(nodeapi.PowerOff)
	f.Config.HandOver, f.Config.PlatformGracePeriod, request.InPlace = config.Always, time.Minute, true
	check(t, f.Serve(t.Context(), f.drainFor(request)))
	check(t, f.AtShutdown(t.Context()))
	if f.serving().Shutdown != report.PowerOff || f.serving().Departure != plan.InPlace {
		t.Errorf("want a power-off with no hand-over; got %+v", f.serving())
	}
}

func TestHowARequestEnds(t *testing.T) {
	for name, test := range map[string]struct {
		action          nodeapi.Action
		prepare         func(*fixture, kind.Request)
		ended           bool
		failure, orders string
	}{
		"while it drains": {nodeapi.Reboot, func(f *fixture, r kind.Request) { f.leaveRunning(r) }, false, "", "[]"},
		"while it reboots": {nodeapi.Reboot, func(f *fixture, r kind.Request) {
			f.leaveJournal(r, report.Completed)
			f.systemd.Going = powerOff
		}, false, "", "[]"},
		"drained":           {nodeapi.Drain, func(f *fixture, r kind.Request) { f.leaveJournal(r, report.Completed) }, true, "", "[]"},
		"not rebooted":      {nodeapi.Reboot, func(f *fixture, r kind.Request) { f.leaveJournal(r, report.Completed) }, true, "no reboot has followed", "[start kubelet.service]"},
		"its worker died":   {nodeapi.Reboot, func(f *fixture, r kind.Request) { f.leaveJournal(r, report.Running) }, true, "Interrupted", "[start kubelet.service]"},
		"timed out":         {nodeapi.Reboot, func(f *fixture, r kind.Request) { f.leaveJournal(r, report.TimedOut) }, true, "TimedOut", "[]"},
		"another's drain":   {nodeapi.Reboot, func(f *fixture, _ kind.Request) { f.leaveJournal(f.byHand(), report.Completed) }, true, "did not begin", "[]"},
		"resumed":           {nodeapi.Resume, func(f *fixture, _ kind.Request) { f.leaveJournal(f.byHand(), report.Completed) }, true, "", "[start kubelet.service]"},
		"was never drained": {nodeapi.Resume, func(*fixture, kind.Request) {}, true, "", "[]"},
		"resumed before a power cut": {nodeapi.Resume, func(f *fixture, _ kind.Request) {
			f.leaveJournal(f.byNotice(), report.Completed)
			check(f.t, f.KeepTo(spot()))
		}, true, "power will be cut", "[]"},
	} {
		t.Run(name, func(t *testing.T) {
			f, request := newFixture(t), remote(test.action)
			test.prepare(f, f.drainFor(request))
			ended, err := f.Finish(t.Context(), request)
			if test.failure == "" {
				check(t, err)
			} else {
				requireError(t, err, test.failure)
			}
			if ended != test.ended || fmt.Sprint(f.systemd.Orders) != test.orders {
				t.Errorf("got ended %t and the orders %q, want %t and %s", ended, f.systemd.Orders, test.ended, test.orders)
			}
		})
	}
}

func TestARequestBegins(t *testing.T) {
	f := newFixture(t)
	check(t, f.Begin(t.Context(), remote(nodeapi.Reboot)))
	if f.systemd.Units[worker.Unit] != "active" {
		t.Errorf("want a worker; got the orders %q", f.systemd.Orders)
	}
	request := f.drainFor(remote(nodeapi.Reboot))
	f.leaveRunning(request)
	requireError(t, f.Begin(t.Context(), remote(nodeapi.Drain)), "already under way")
	check(t, f.Begin(t.Context(), remote(nodeapi.Resume)))
	if !f.Store.Told(journal.Abort, request) {
		t.Error("resume did not abort the drain")
	}
	f.systemd.Going = powerOff
	requireError(t, f.Begin(t.Context(), remote(nodeapi.Resume)), "shutting down")
}

func TestADrainThatKeepsKubeletOutlastsItsRestart(t *testing.T) {
	f := newFixture(t)
	check(t, f.Serve(t.Context(), f.drainFor(remote(nodeapi.Drain))))
	f.systemd.KubeletStarted = time.Duration(f.Clock.Now())
	if !f.Drained(t.Context()) {
		t.Error("kubelet's restart has put the node back in service")
	}
	check(t, f.Resume(t.Context()))
	if f.Drained(t.Context()) {
		t.Error("resume has not")
	}
}

func TestADrainAndTheRebootAfterItsUpgradeGiveOneReport(t *testing.T) {
	f, reboot := newFixture(t), remote(nodeapi.Reboot)
	f.leaveJournal(f.drainFor(remote(nodeapi.Drain)), report.Completed)
	f.systemd.KubeletStarted = time.Duration(f.Clock.Now())
	reboot.ID, reboot.Reason = "b", "CHG-1"
	check(t, f.Serve(t.Context(), f.drainFor(reboot)))
	if all := f.reports(); len(all) != 1 || len(all[0].Pods) != 1 || all[0].Reason != "planned reboot: CHG-1" {
		t.Errorf("got %d reports, the last %+v; want one, with the first drain's pod and the reason", len(all), all[0])
	}
}

func TestTheDaemonLearnsOfAResume(t *testing.T) {
	f := newFixture(t)
	before := f.ResumedSince(0)
	check(t, f.Resume(t.Context()))
	if before || !f.ResumedSince(0) || f.ResumedSince(time.Duration(f.Clock.Now())) {
		t.Error("want it resumed in this boot, and not before or since")
	}
}
