package drain

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"gracebridge/internal/report"
)

func TestTheReportTellsHowAContainerEnded(t *testing.T) {
	for _, lag := range []time.Duration{35 * second, never} {
		onFakeClock(t, fmt.Sprint("the runtime reports an exit after ", lag), func(t *testing.T) {
			n := newFakeNode(fakeContainer{name: "a", grace: 30, need: 5 * second})
			n.reportLag = lag
			if a := find(n.drain(time.Hour), "a"); a.Outcome != report.Unknown || time.Duration(a.Took).Round(second) != 5*second {
				t.Errorf("want Unknown after 5s; got %+v", a)
			}
		})
	}
	onFakeClock(t, "it exited while no process was watching", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 30, need: 12 * second})
		request := n.request(time.Hour)
		n.serve(endAfter(second, errKilled), request)
		time.Sleep(time.Minute)
		if a := find(n.serve(t.Context(), request), "a"); a.Outcome != report.Finished || time.Duration(a.Took) != 12*second {
			t.Errorf("want Finished after 12s; got %+v", a)
		}
	})
	onFakeClock(t, "it outlived its grace period, and then exited 1", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "bare", grace: 30, need: never, child: 4 * second, code: 1}, fakeContainer{name: "shell", grace: 30, need: never, deaf: true, child: second})
		r := c.run(c.powerOffRequest(time.Hour))
		if bare := find(r, "bare"); !bare.Overran || !strings.Contains(bare.Reason, "grace period of 30s ran out") || !strings.HasSuffix(r.Summary(), "1 finished late") {
			t.Errorf("want it reported as late; got %+v in %s", bare, r.Summary())
		}
		c.require(t, "34s GracePeriodOverrun bare")
	})
}

func TestAReportOfManyFailingHooksCanBeRead(t *testing.T) {
	onFakeClock(t, "", func(t *testing.T) {
		n := newFakeNode()
		for i := range 220 {
			n.add(fakeContainer{name: fmt.Sprint(i), grace: 30, hook: execHook(`\"` + strings.Repeat("{", 500))})
		}
		encoded, _ := json.Marshal(n.drain(time.Hour))
		if r, err := report.Parse(encoded); err != nil || find(r, "0").Hook.Outcome != report.Failed {
			t.Errorf("want a report with failed hooks; got %v", err)
		}
	})
}

func TestAnInstantHookLeavesTheWholeGracePeriod(t *testing.T) {
	onFakeClock(t, "", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 30, need: never, hook: execHook("5ms")})
		n.drain(time.Hour)
		if got := n.times("kill", "a")[0] - n.times("signal", "a")[0]; got != 30*second {
			t.Errorf("the container had %s after its signal, want 30s", got)
		}
	})
}

func TestOnlyAPodThatHasBeenReachedIsTerminating(t *testing.T) {
	onFakeClock(t, "", func(t *testing.T) {
		n := newFakeNode(stubborn("signalled"), fakeContainer{name: "hooked", grace: 30, hook: execHook("1h")}, stubborn("late/waiting"))
		n.serve(endAfter(second, errTerminated), n.request(time.Hour))
		for _, pod := range n.stored.Pods {
			if want := pod.Name != "late/waiting"; pod.Terminating() != want {
				t.Errorf("%s: terminating is %t, want %t", pod.Name, !want, want)
			}
		}
	})
}
