package drain

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gracebridge/internal/drain/report"
)

const second = time.Second

func execHook(command string) string { return `{"exec": {"command": ["` + command + `"]}}` }

// onFakeClock runs a test in a bubble.
func onFakeClock(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func TestKubeletsSequence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFakeNode(
			fakeContainer{name: "quick", grace: 30, need: 3 * second},
			fakeContainer{name: "stubborn", grace: 30, need: never},
			fakeContainer{name: "hooked", grace: 30, need: never, hook: execHook("10.2s")},
			fakeContainer{name: "hung-hook", grace: 20, need: never, hook: execHook("1h")},
			fakeContainer{name: "failed-hook", grace: 30, hook: execHook("nope")},
			fakeContainer{name: "bad-hook", grace: 30, hook: "{"},
			fakeContainer{name: "tcp", grace: 30, hook: `{"tcpSocket": {"port": 1}}`},
			fakeContainer{name: "no-ip", grace: 30, hook: `{"httpGet": {"port": 1}}`},
			fakeContainer{name: "sleeper", grace: 30, hook: `{"sleep": {"seconds": 7}}`},
			fakeContainer{name: "zero", grace: 0, need: never, hook: execHook("1s")},
		)
		r := finish(t.Context(), n.drain(t, newJournal(time.Hour)))
		n.require(t, "0s hook hooked", "0s hook hung-hook", "0s hook failed-hook")
		n.require(t, "0s signal quick", "0s signal stubborn", "10s signal hooked", "20s signal hung-hook", "0s signal failed-hook",
			"0s signal bad-hook", "0s signal tcp", "0s signal no-ip", "7s signal sleeper", "0s signal zero")
		// What a hook leaves is rounded down to whole seconds.
		n.require(t, "30s kill stubborn", "29s kill hooked", "22s kill hung-hook", "2s kill zero")
		for name, want := range map[string]report.Outcome{
			"hooked": report.Succeeded, "hung-hook": report.TimedOut, "failed-hook": report.Failed, "bad-hook": report.Failed, "tcp": report.Failed, "no-ip": report.Failed,
		} {
			if got := find(r, name).Hook; got.Outcome != want {
				t.Errorf("%s: got %+v, want %s", name, got, want)
			}
		}
		if r.Err() != nil || r.Count(report.Killed) != 4 || find(r, "stubborn").Reason != "its grace period of 30s ran out" || time.Since(n.start) > 31*second {
			t.Errorf("%s, %v", r.Summary(), r.Err())
		}
	})
}

func TestPhases(t *testing.T) {
	onFakeClock(t, "unused time passes on", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 600, need: 5 * second}, fakeContainer{name: "late/b", grace: 600, need: never})
		n.mounts = map[string]string{"/a": "a", "/b": "late/b"}
		r := finish(t.Context(), n.drain(t, newJournal(60*second)))
		n.require(t, "0s signal a", "5s sandbox a", "5s unmount /a", "5s signal late/b", "59s kill late/b", "59s sandbox late/b", "59s unmount /b")
		if reason := find(r, "late/b").Reason; !strings.HasPrefix(reason, "the budget allowed 5") {
			t.Error(reason)
		}
	})
	onFakeClock(t, "the reserve is kept from a hook", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 600, need: never, hook: execHook("1h")}, fakeContainer{name: "late/b", grace: 600})
		finish(t.Context(), n.drain(t, newJournal(60*second)))
		n.require(t, "48s signal a", "50s kill a", "50s signal late/b")
	})
	onFakeClock(t, "newcomers are stopped too", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 600, need: 10 * second}, fakeContainer{name: "late/b", grace: 600, need: 10 * second})
		time.AfterFunc(3900*time.Millisecond, func() { n.add(fakeContainer{name: "restarted", pod: "a", grace: 600}) })
		time.AfterFunc(14900*time.Millisecond, func() { n.add(fakeContainer{name: "new", grace: 600}) })
		finish(t.Context(), n.drain(t, newJournal(60*second)))
		n.require(t, "0s signal a", "4s signal restarted", "10s signal late/b", "15s signal new")
	})
	onFakeClock(t, "a pod that keeps coming back is left alone, with its volume", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 30, need: 5 * second}, fakeContainer{name: "late/b", grace: 30})
		n.mounts = map[string]string{"/a": "a", "/b": "late/b"}
		n.afterSandbox = func(pod string) {
			if pod != "late/b" {
				n.add(fakeContainer{name: pod + "+", grace: 30, need: 5 * second})
			}
		}
		finish(t.Context(), n.drain(t, newJournal(time.Hour)))
		n.require(t, "0s signal a", "5s signal a+", "10s signal late/b", "10s unmount /b")
	})
	onFakeClock(t, "a sleep ends with its container", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 600, hook: `{"sleep": {"seconds": 300}}`, exitAt: time.Now().Add(4500 * time.Millisecond)})
		finish(t.Context(), n.drain(t, newJournal(time.Hour)))
		n.require(t, "5s sandbox a")
	})
	onFakeClock(t, "sidecars wait, but their hooks do not", func(t *testing.T) {
		n := newFakeNode(
			fakeContainer{name: "main", pod: "p", grace: 30, need: 5 * second},
			fakeContainer{name: "a-first", pod: "p", grace: 30, need: never, hook: execHook("1s")},
			fakeContainer{name: "b-second", pod: "p", grace: 30, need: 3 * second},
		)
		d := n.drain(t, newJournal(time.Hour))
		d.Facts = factsByUID(map[string]Facts{"p": {Sidecars: []string{"a-first", "b-second"}}})
		finish(t.Context(), d)
		n.require(t, "0s hook a-first", "0s signal main", "5s signal b-second", "8s signal a-first", "30s kill a-first")
	})
}

func TestHangsCostABoundedTime(t *testing.T) {
	onFakeClock(t, "a mount, a sandbox and a kill", func(t *testing.T) {
		n := newFakeNode(
			fakeContainer{name: "stuck", grace: 5, need: never, unkillable: true},
			fakeContainer{name: "a", grace: 30, need: second},
			fakeContainer{name: "late/b", grace: 30},
		)
		n.mounts = map[string]string{"/stuck": "stuck", "/z": "a"}
		r := finish(t.Context(), n.drain(t, newJournal(time.Hour)))
		// 5 s of grace, 10 s for each of two kills and the sandbox, 20 s for the mount.
		n.require(t, "1s sandbox a", "35s unmount /z", "55s sandbox late/b")
		if err := r.Err(); find(r, "stuck").Outcome != report.Survived || !strings.Contains(err.Error(), "/stuck may still be mounted") || time.Since(n.start) > 56*second {
			t.Errorf("%+v, %v, after %s", find(r, "stuck"), err, time.Since(n.start))
		}
	})
	for name, c := range map[string]struct {
		fail  func(*fakeNode)
		after time.Duration
	}{
		"a runtime that is down": {func(n *fakeNode) { n.down = true }, 5 * second},
		"a runtime that hangs":   {func(n *fakeNode) { n.hung = true }, listTimeout},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			n := newFakeNode(fakeContainer{name: "a", grace: 600, need: never})
			time.AfterFunc(2500*time.Millisecond, func() { n.set(func() { c.fail(n) }) })
			r := finish(t.Context(), n.drain(t, newJournal(time.Hour)))
			if r.Outcome != report.SteppedAside || time.Since(n.start) != 3*second+c.after || len(n.events) != 1 {
				t.Errorf("%s after %s: %q", r.Outcome, time.Since(n.start), n.events)
			}
		})
	}
	onFakeClock(t, "a kill at the deadline, for longer only in the last phase", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 600, need: never, unkillable: true}, fakeContainer{name: "late/b", grace: 600, need: never, unkillable: true})
		finish(t.Context(), n.drain(t, newJournal(60*second)))
		n.require(t, "56s sandbox a", "1m19s sandbox late/b")
	})
	onFakeClock(t, "a runtime that restarts", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 30, need: never, hook: execHook("2.2s")})
		time.AfterFunc(1500*time.Millisecond, func() { n.set(func() { n.down = true }) })
		time.AfterFunc(4500*time.Millisecond, func() { n.set(func() { n.down = false }) })
		finish(t.Context(), n.drain(t, newJournal(time.Hour)))
		n.require(t, "5s signal a", "29s kill a")
	})
	onFakeClock(t, "a disk", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 30, hook: execHook("2s")})
		disk := make(chan struct{})
		defer close(disk)
		finish(t.Context(), n.drain(t, newJournal(time.Hour), func(*Journal) {}, func(*Journal) { <-disk }))
		n.require(t, "0s hook a", "2s sandbox a")
	})
}

func TestTakeover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFakeNode(
			fakeContainer{name: "mid-hook", grace: 600, hook: execHook("1h")},
			fakeContainer{name: "after-hook", grace: 30, need: never, hook: execHook("1s")},
			fakeContainer{name: "sleeper", grace: 30, hook: `{"sleep": {"seconds": 20}}`},
			fakeContainer{name: "unseen", grace: 30, need: 12 * second},
			fakeContainer{name: "capped", grace: 600, need: never},
			fakeContainer{name: "late/b", grace: 30},
		)
		var stored *Journal
		dies, cancel := context.WithTimeout(t.Context(), 10*second)
		defer cancel()
		finish(dies, n.drain(t, newJournal(60*second), func(j *Journal) {
			if dies.Err() == nil {
				stored = j
			}
		}))
		time.Sleep(5 * second)
		r := finish(t.Context(), n.drain(t, stored))

		n.require(t, "0s hook mid-hook", "0s hook after-hook", "30s kill after-hook", "50s kill capped",
			"15s signal mid-hook", "1s signal after-hook", "20s signal sleeper", "0s signal unseen", "0s signal capped", "50s signal late/b")
		if r.Err() != nil || find(r, "unseen").Outcome != report.Finished || find(r, "mid-hook").Hook.Outcome != report.Interrupted {
			t.Errorf("%v; %+v", r.Err(), find(r, "unseen"))
		}
	})
}

func TestDrainThatSteppedAsideIsRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 600, need: never}, fakeContainer{name: "late/b", grace: 30, need: 20 * second})
		time.AfterFunc(1500*time.Millisecond, func() { n.set(func() { n.down = true }) })
		journal := newJournal(20 * second)
		finish(t.Context(), n.drain(t, journal))
		time.Sleep(time.Until(n.start.Add(2 * time.Minute)))
		n.down = false
		journal.Renew(2*time.Minute, time.Hour)
		if r := finish(t.Context(), n.drain(t, journal)); find(r, "late/b").Outcome != report.Finished {
			t.Error(n.events)
		}
		n.require(t, "2m2s kill a")
	})
}

func TestOnlyACurrentJournalBinds(t *testing.T) {
	const origin = time.Hour
	for name, c := range map[string]struct {
		outcome             report.Outcome
		now, kubeletStarted time.Duration
		want                bool
	}{
		"its process died":          {report.Running, origin + 10*second, second, true},
		"just past its budget":      {report.Running, origin + 70*second, second, true},
		"long past its budget":      {report.Running, origin + time.Hour, second, false},
		"kubelet has started since": {report.Running, origin + 10*second, origin + second, false},
		"it ended without a pod":    {report.SteppedAside, origin + 10*second, second, false},
	} {
		j := newJournal(time.Minute)
		j.Origin, j.Report.Outcome = origin, c.outcome
		if got := j.Binds(c.now, c.kubeletStarted); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
