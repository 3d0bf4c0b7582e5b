package drain

import (
	"strings"
	"testing"
	"time"

	"gracebridge/internal/report"
)

func TestAPlannedDrain(t *testing.T) {
	onFakeClock(t, "has kubelet end the pods that move, and then stops the others", func(t *testing.T) {
		c := newFakeCluster(mixedPods()...)
		r := c.run(c.plannedRequest(0))
		requireClean(t, r)
		c.requireOrder(t, "cordon node", "evict web", "hook web", "kubelet-unstaged db", "kubelet-ended web",
			"stop kubelet", "signal job", "sandbox job", "evict last/web", "sandbox last/web", "sign-off node")
		c.requireOrder(t, "stop kubelet", "signal bare", "signal late/agent")
		c.requireNo(t, "delete", "unpublish")
		if db := podOf(r, "db"); !db.HandedOver || !find(r, "db").ByKubelet || db.Attachments[0].Free == nil {
			t.Errorf("want db handed over by kubelet, with its volume; got %+v", db)
		}
	})
	onFakeClock(t, "waits for a disruption budget for longer than its own budget", func(t *testing.T) {
		c := newFakeCluster(webPod(), barePod(), fakeContainer{name: "retry", grace: 30, code: 1})
		c.refuseUntil = 2 * time.Hour
		requireClean(t, c.run(c.plannedRequest(0)))
		c.requireAt(t, 2*time.Hour, "evict", "web")
		c.requireOrder(t, "evict web", "signal retry", "delete retry")
	})
	for _, name := range []string{"web", "retry"} {
		onFakeClock(t, "fails at its timeout, for "+name, func(t *testing.T) {
			c := newFakeCluster(fakeContainer{name: name, grace: 30}, barePod())
			c.refuseUntil = never
			r := c.run(c.plannedRequest(5 * time.Minute))
			c.requireNo(t, "evict", "delete", "stop", "hook", "signal", "sign-off")
			c.require(t, "0s cordon node", "5m0s uncordon node")
			if err := r.Err(); r.Outcome != report.TimedOut || !strings.Contains(err.Error(), name+": its eviction was refused: the disruption budget is spent") {
				t.Errorf("want TimedOut, and an error that names the budget; got %s: %v", r.Outcome, err)
			}
		})
	}
	onFakeClock(t, "fails at its timeout without an API server", func(t *testing.T) {
		c := newFakeCluster(webPod())
		c.downAt = 0
		if r := c.run(c.plannedRequest(time.Minute)); r.Outcome != report.TimedOut {
			t.Errorf("got %s, want TimedOut", r.Outcome)
		}
		c.requireNo(t, "stop", "hook", "signal")
	})
	onFakeClock(t, "stops asking when a shutdown comes", func(t *testing.T) {
		c := newFakeCluster(webPod(), barePod())
		c.refuseUntil = never
		requireClean(t, c.run(c.plannedRequest(0), func(d *Drain) { d.AskedToHurry = c.after(time.Minute) }))
		c.require(t, "1m0s delete web", "1m0s signal bare", "1m25s signal web")
	})
	onFakeClock(t, "ends the pods itself if kubelet is not running", func(t *testing.T) {
		c := newFakeCluster(dbPod())
		c.endKubelet()
		requireClean(t, c.run(c.plannedRequest(0)))
		c.require(t, "0s evict db", "0s signal db", "2s free pv-db", "2s finish db")
	})
	onFakeClock(t, "releases a volume that kubelet does not", func(t *testing.T) {
		c := newFakeCluster(dbPod())
		c.unstageTime = never
		requireClean(t, c.run(c.plannedRequest(0)))
		c.requireOrder(t, "kubelet-ended db", "stop kubelet", "unstage /pv-db", "free pv-db")
	})
	onFakeClock(t, "is taken over", func(t *testing.T) {
		c := newFakeCluster(webPod(), dbPod(), barePod())
		request := c.plannedRequest(0)
		c.serve(endAfter(5*second, errKilled), request, c.connect)
		requireClean(t, c.run(request))
		c.requireOrder(t, "evict web", "hook web", "kubelet-unstaged db", "signal web", "kubelet-ended web", "stop kubelet", "signal bare")
	})
	onFakeClock(t, "is aborted", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 30, need: never}, barePod())
		r := c.run(c.plannedRequest(0), func(d *Drain) { d.AskedToAbort = c.after(second) })
		c.requireNo(t, "stop", "sign-off")
		if r.Outcome != report.Aborted || c.containers["bare"].exited() {
			t.Errorf("want Aborted, with bare running; got %s: %q", r.Summary(), c.events)
		}
		if web := find(r, "web"); web.Reason != "its grace period of 30s ran out" || web.Began != 0 || time.Duration(web.Took).Round(2*second) != 30*second {
			t.Errorf("want web killed after the 30s that began at 0s; got %+v", web)
		}
	})
}

func TestADrainOfANodeThatStaysInService(t *testing.T) {
	inService := func(c *fakeCluster, adjust ...func(*Drain)) *report.Report {
		return c.run(keepingKubelet(c.plannedRequest(0)), adjust...)
	}
	onFakeClock(t, "hands over what can move, and the pods of Jobs", func(t *testing.T) {
		c := newFakeCluster(mixedPods()...)
		r := inService(c)
		requireClean(t, r)
		c.requireOrder(t, "kubelet-unstaged db", "unready job", "signal job", "sandbox job", "kubelet-ended last/web")
		c.requireNo(t, "stop", "sign-off", "unmount", "unpublish")
		if !podOf(r, "bare").LeftRunning || c.containers["bare"].exited() {
			t.Errorf("want bare left running; got %q", c.events)
		}
	})
	onFakeClock(t, "does not let the shutdown that follows pass for completed", func(t *testing.T) {
		// The pod ends between two reports of progress. One that is due at that very moment may say Completed too.
		c := newFakeCluster(fakeContainer{name: "bare", grace: 30, need: 25 * second})
		inService(c)
		c.events = nil
		c.run(c.powerOffRequest(time.Hour))
		if completed := c.times("publish", "Completed"); len(completed) != 1 || completed[0] < 25*second {
			t.Errorf("want Completed to be published only after 25s; got %q", c.events)
		}
	})
	onFakeClock(t, "makes way for a shutdown", func(t *testing.T) {
		c := newFakeCluster(mixedPods()...)
		inService(c, func(d *Drain) { d.AskedToHurry = c.after(time.Minute) })
		if took := time.Since(c.start); took > 61*second {
			t.Errorf("the drain took %s, want it to end at 1m", took)
		}
	})
}

func TestTheLastCallReachesWhatKubeletEnds(t *testing.T) {
	for name, test := range map[string]struct {
		container fakeContainer
		at        time.Duration
		verb      string
	}{
		"behind a shell":              {fakeContainer{deaf: true}, 0, "passed-down"},
		"behind a shell, with a hook": {fakeContainer{deaf: true, hook: execHook("12s")}, 12 * second, "passed-down"},
		"at the end of its time":      {fakeContainer{}, 30 * second, "last-call"},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			web := test.container
			web.name, web.grace, web.need, web.child = "web", 30, never, 6*second
			c := newFakeCluster(web, fakeContainer{name: "web-lone", grace: 30, need: never})
			c.run(c.plannedRequest(0))
			c.requireAt(t, test.at, test.verb, "web")
			c.require(t, "30s kill web-lone")
		})
	}
	onFakeClock(t, "but not the hook of a pod that was already terminating", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 30, hook: execHook("27s"), need: never, child: second})
		c.set(func() { c.markDeleted("web", 30*second) })
		time.Sleep(second)
		c.run(c.plannedRequest(0))
		c.requireAt(t, 27*second, "last-call", "web")
	})
}
