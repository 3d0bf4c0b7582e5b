package drain

import (
	"testing"
	"time"

	"gracebridge/internal/config"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

func TestLastCall(t *testing.T) {
	newNode := func() *fakeNode {
		return newFakeNode(
			fakeContainer{name: "behind-a-shell", grace: 30, need: never, deaf: true, child: 3 * second, hook: execHook("2s")},
			fakeContainer{name: "with-a-client", grace: 30, need: never, child: 4 * second},
			fakeContainer{name: "launcher", grace: 30, need: 29 * second, child: second},
			fakeContainer{name: "all-stubborn", grace: 30, need: never, child: never},
			fakeContainer{name: "lone", grace: 30, need: never, deaf: true},
		)
	}
	onFakeClock(t, "each kind of container", func(t *testing.T) {
		n := newNode()
		r := n.drain(time.Hour)
		n.require(t, "2s passed-down behind-a-shell", "30s last-call with-a-client", "30s last-call all-stubborn", "30s kill lone", "40s kill all-stubborn")
		if c := find(r, "behind-a-shell"); r.Count(report.Finished) != 3 || len(c.SignalRemarks()) != 2 || !find(r, "lone").IgnoredStopSignal {
			t.Errorf("%s; %+v", r.Summary(), c)
		}
	})
	onFakeClock(t, "Mountpoint's pod, which catches its signal in order to ignore it", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "mount", grace: 600, need: never, child: second})
		n.facts = map[string]plan.Facts{"mount": {Labels: map[string]string{"s3.csi.aws.com/mountpoint-version": "1"}}}
		n.drain(time.Hour)
		n.require(t, "0s passed-down mount", "1s sandbox mount")
	})
	onFakeClock(t, "when it is off", func(t *testing.T) {
		n := newNode()
		off, _ := plan.NewPlanner(config.Config{MinGracePeriod: 2 * second, Phases: []config.Phase{{Name: "all"}}})
		r := n.drain(time.Hour, func(d *Drain) { d.Planner = off })
		if r.Count(report.Killed) != 4 || time.Since(n.start) > 31*second || !find(r, "behind-a-shell").IgnoredStopSignal {
			t.Error(r.Summary(), n.events)
		}
	})
	onFakeClock(t, "inside the phase's time", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "cut-short", grace: 600, need: never, child: never}, fakeContainer{name: "just-fits", grace: 56, need: never, child: never})
		n.drain(time.Minute)
		n.require(t, "50s last-call cut-short", "50s last-call just-fits", "1m0s kill cut-short", "1m0s kill just-fits")
	})
	onFakeClock(t, "a process that is alone by then dies on time", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 30, need: never, child: never})
		time.AfterFunc(5*second, func() { n.set(func() { n.containers["a"].child = 0 }) })
		r := n.drain(time.Hour)
		n.require(t, "30s kill a")
		if find(r, "a").Reason != "its grace period of 30s ran out" {
			t.Error(find(r, "a").Reason)
		}
	})
	onFakeClock(t, "while the runtime is stalled", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 30, need: never, child: 4 * second})
		time.AfterFunc(5500*time.Millisecond, func() { n.stall(12 * second) })
		r := n.drain(time.Hour)
		n.require(t, "30s last-call a")
		if r.Count(report.Finished) != 1 {
			t.Error(r.Summary())
		}
	})
	onFakeClock(t, "after the drain was away", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 30, need: never, child: 8 * second})
		n.serve(endAfter(10*second, errTerminated), n.request(time.Hour))
		time.Sleep(time.Minute)
		r := n.drain(time.Hour)
		n.require(t, "1m10s last-call a")
		if r.Count(report.Finished) != 1 {
			t.Error(r.Summary())
		}
	})
}
