package drain

import (
	"slices"
	"strings"
	"testing"
	"time"

	"gracebridge/internal/report"
)

func TestAnotherProcessTakesOver(t *testing.T) {
	onFakeClock(t, "the same request keeps its deadlines", func(t *testing.T) {
		n := newFakeNode(
			fakeContainer{name: "mid-hook", grace: 600, hook: execHook("15s")},
			fakeContainer{name: "after-hook", grace: 30, need: never, hook: execHook("1s")},
			fakeContainer{name: "sleeper", grace: 30, hook: `{"sleep": {"seconds": 20}}`},
			fakeContainer{name: "unseen", grace: 30, need: 12 * second},
			fakeContainer{name: "capped", grace: 600, need: never},
			fakeContainer{name: "late/b", grace: 30},
		)
		request := n.request(60 * second)
		n.serve(endAfter(10*second, errKilled), request)
		time.Sleep(5 * second)
		r := n.serve(t.Context(), request)

		n.require(t, "0s hook mid-hook", "15s hook mid-hook", "0s hook after-hook", "30s kill after-hook", "50s kill capped",
			"30s signal mid-hook", "1s signal after-hook", "20s signal sleeper", "0s signal unseen", "0s signal capped", "50s signal late/b")
		if r.Err() != nil || r.Takeovers != 1 || find(r, "unseen").Outcome != report.Finished || find(r, "mid-hook").Hook.Outcome != report.Succeeded {
			t.Errorf("%v; %+v", r.Err(), find(r, "unseen"))
		}
	})
	onFakeClock(t, "a new request gives a pod that had no signal its whole time", func(t *testing.T) {
		n := newFakeNode(
			fakeContainer{name: "signalled", grace: 600, need: never},
			fakeContainer{name: "mid-hook", grace: 60, need: 30 * second, hook: execHook("20s")},
			fakeContainer{name: "late/b", grace: 60, need: never},
		)
		n.serve(endAfter(10*second, errTerminated), n.request(40*second))
		time.Sleep(time.Minute)
		n.drain(time.Hour)
		n.require(t, "0s hook mid-hook", "1m10s hook mid-hook", "0s signal signalled", "1m12s kill signalled", "1m30s signal mid-hook", "2m0s signal late/b", "3m0s kill late/b")
	})
	onFakeClock(t, "a new request with less time is not held to an earlier deadline", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 3600, need: never, child: never}, fakeContainer{name: "late/b", grace: 5})
		n.serve(endAfter(10*second, errTerminated), n.request(2*time.Hour))
		n.drain(time.Minute)
		n.require(t, "0s signal a", "50s last-call a", "1m0s kill a", "1m0s signal late/b")
	})
	onFakeClock(t, "an unmount that SIGTERM cut short is tried again", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 30})
		n.mounts, n.unmountTime = map[string]string{"/a": "a"}, 5*second
		n.serve(endAfter(2*second, errTerminated), n.request(time.Hour))
		r := n.drain(time.Hour)
		n.require(t, "7s unmount /a")
		if r.Err() != nil {
			t.Error(r.Err())
		}
	})
	onFakeClock(t, "an unmount that outlived SIGKILL counts as done", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 30})
		n.mounts, n.unmountTime = map[string]string{"/a": "a"}, 5*second
		request := n.request(time.Hour)
		n.serve(endAfter(2*second, errKilled), request)
		time.Sleep(10 * second)
		if r := n.serve(t.Context(), request); r.Err() != nil || len(r.Volumes) != 1 {
			t.Error(r.Err(), r.Volumes)
		}
	})
	onFakeClock(t, "a completed drain stays so while a later request finds nothing to do", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 30, need: 3 * second})
		want := n.drain(time.Minute).Summary()
		n.stall(time.Minute)
		if got := n.serve(endAfter(second, errKilled), n.request(time.Hour)).Summary(); got != want || !strings.HasPrefix(got, "Completed") {
			t.Errorf("got %s, want %s", got, want)
		}
	})
	onFakeClock(t, "an interrupted report is in the order of the phases", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "z", grace: 30, need: never}, fakeContainer{name: "late/b"}, fakeContainer{name: "last/c"})
		var phases []string
		for _, pod := range n.serve(endAfter(second, errKilled), n.request(time.Hour)).Pods {
			phases = append(phases, pod.Phase)
		}
		if !slices.Equal(phases, planner.Phases()) {
			t.Error(phases)
		}
	})
}

func TestTheRuntimeFails(t *testing.T) {
	newNode := func() *fakeNode {
		return newFakeNode(
			fakeContainer{name: "hooked", grace: 30, need: 5 * second, hook: execHook("10s")},
			fakeContainer{name: "stopping", grace: 30, need: 20 * second},
			fakeContainer{name: "late/stubborn", grace: 10, need: never},
		)
	}
	const fault = 2500 * time.Millisecond
	onFakeClock(t, "for a while", func(t *testing.T) {
		n := newNode()
		time.AfterFunc(fault, func() { n.stall(12400 * time.Millisecond) })
		r := n.drain(time.Hour)
		n.require(t, "0s hook hooked", "0s signal stopping", "15s signal hooked", "20s signal late/stubborn", "30s kill late/stubborn")
		if r.Err() != nil || find(r, "hooked").Hook.Outcome != report.Succeeded {
			t.Error(r.Err(), find(r, "hooked").Hook)
		}
	})
	onFakeClock(t, "by falling silent", func(t *testing.T) {
		n := newNode()
		time.AfterFunc(fault, func() { n.stall(never) })
		n.drain(time.Hour)
		n.require(t, "0s signal stopping", "23s signal hooked", "28s signal late/stubborn", "38s kill late/stubborn")
	})
	onFakeClock(t, "by falling silent before the drain has seen a pod", func(t *testing.T) {
		n := newNode()
		n.stall(never)
		if r := n.drain(time.Hour); r.Outcome != report.SteppedAside || time.Since(n.start) != 20*second {
			t.Errorf("got %s after %s, want SteppedAside after 20s", r.Outcome, time.Since(n.start))
		}
	})
	onFakeClock(t, "again and again, and answers in between", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 50, need: never, hook: execHook("1h")})
		for at := 500 * time.Millisecond; at < 10*time.Minute; at += 5 * second {
			time.AfterFunc(at, func() { n.stall(4 * second) })
		}
		if r := n.drain(time.Minute); r.Count(report.Killed) != 1 || time.Since(n.start) > 75*second {
			t.Errorf("%s after %s", r.Summary(), time.Since(n.start))
		}
	})
	onFakeClock(t, "and is restarted", func(t *testing.T) {
		n := newNode()
		time.AfterFunc(fault, n.kill)
		time.AfterFunc(fault+3*second, n.revive)
		r := n.drain(time.Hour)
		n.require(t, "0s signal stopping", "10s signal hooked", "20s signal late/stubborn", "30s kill late/stubborn")
		if r.Err() != nil {
			t.Error(r.Err())
		}
	})
	onFakeClock(t, "for good", func(t *testing.T) {
		n := newNode()
		n.mounts = map[string]string{"/a": "stopping"}
		time.AfterFunc(fault, n.kill)
		r := n.drain(time.Hour)
		n.require(t, "0s signal stopping", "10s signal hooked", "20s unmount /a", "20s signal late/stubborn", "30s kill late/stubborn")
		if r.Outcome != report.Completed || r.Count(report.Unknown) != 2 || r.Count(report.Killed) != 1 {
			t.Error(r.Summary())
		}
	})
	for name, comesBack := range map[string]time.Duration{"and is restarted": 3 * second, "for good": never} {
		onFakeClock(t, "just as it accepts a stop, "+name, func(t *testing.T) {
			n := newFakeNode(fakeContainer{name: "a", grace: 30, need: 28 * second, losesStop: true})
			defer time.AfterFunc(comesBack, n.revive).Stop()
			n.drain(time.Hour)
			if c := n.containers["a"]; len(n.times("signal", "a")) != 1 || c.killed {
				t.Errorf("want one signal, and the whole grace period after it; got %q", n.events)
			}
		})
	}
	onFakeClock(t, "because a pod ends it as it stops, as NVIDIA's toolkit does", func(t *testing.T) {
		n := newFakeNode(
			fakeContainer{name: "toolkit", grace: 30, need: 200 * time.Millisecond, endsRuntime: true},
			fakeContainer{name: "late/driver", grace: 30, need: 10 * second}, fakeContainer{name: "last/agent", grace: 30, need: 10 * second},
		)
		n.mounts = map[string]string{"/a": "late/driver"}
		r := n.drain(time.Hour)
		n.requireOrder(t, "signal toolkit", "signal late/driver", "unmount /a", "signal last/agent")
		if r.Outcome != report.Completed || r.SentSIGKILL() > 0 {
			t.Errorf("want no container killed; got %s", r.Summary())
		}
	})
	onFakeClock(t, "before the drain has seen a pod", func(t *testing.T) {
		n := newNode()
		n.kill()
		r := n.drain(time.Hour, func(d *Drain) { d.Kubelet = &fakeCluster{fakeNode: n, endKubelet: func() {}} })
		if r.Outcome != report.SteppedAside || time.Since(n.start) != 5*second || len(n.events) > 0 {
			t.Errorf("%s after %s: %v", r.Outcome, time.Since(n.start), n.events)
		}
	})
}
