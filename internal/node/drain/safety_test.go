package drain

import (
	"slices"
	"strings"
	"testing"
	"time"

	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// withEmptyDir gives a pod an emptyDir, which has data from that time on.
func (c *fakeCluster) withEmptyDir(name string, dataFrom time.Duration) {
	seen := c.pods[name]
	seen.Facts.Temporary = []string{"scratch"}
	c.pods[name], c.facts[name] = seen, seen.Facts
	if c.dataFrom == nil {
		c.dataFrom = map[string]time.Duration{}
	}
	c.dataFrom[name] = dataFrom
}

// requireLeft names the pods that the API server still has.
func (c *fakeCluster) requireLeft(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for name := range c.pods {
		got = append(got, name)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Errorf("the API server still has %q, want %q; events: %q", got, want, c.events)
	}
}

func TestAPodMovesOnlyIfAnotherNodeCouldTakeIt(t *testing.T) {
	for _, test := range []struct {
		name      string
		peer      plan.Peer
		departure plan.Departure
		note      string
	}{
		{"a peer", plan.PeerFound, plan.Unplanned, ""},
		{"no peer", plan.NoPeer, plan.Unplanned, "no other Node could take it"},
		{"no right to look", plan.PeersHidden, plan.Unplanned, "may not list Nodes"},
		{"a notice and no peer", plan.NoPeer, plan.Expected, "no other Node could take it"},
		{"a notice and no right to look", plan.PeersHidden, plan.Expected, ""},
		{"a machine that will not come back", plan.NoPeer, plan.Final, ""},
	} {
		onFakeClock(t, test.name, func(t *testing.T) {
			c := newFakeCluster(fakeContainer{name: "web", grace: 30}, fakeContainer{name: "retry", grace: 30, code: 1})
			c.peer = func() plan.Peer { return test.peer }
			request := c.powerOffRequest(time.Hour)
			request.Departure = test.departure
			r := c.run(request)
			if test.note == "" {
				c.requireLeft(t)
				return
			}
			c.requireLeft(t, "retry", "web")
			c.requireNo(t, "evict", "delete", "finish")
			c.requireOrder(t, "unready web", "signal web")
			if !strings.Contains(strings.Join(r.Notes, ""), test.note) {
				t.Errorf("got the notes %q, want %q", r.Notes, test.note)
			}
		})
	}
	onFakeClock(t, "the peer goes down two seconds later", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 30})
		c.peer = func() plan.Peer {
			return map[bool]plan.Peer{false: plan.PeerFound, true: plan.NoPeer}[c.after(2*second)()]
		}
		c.run(c.powerOffRequest(time.Hour))
		c.requireLeft(t, "web")
	})
	onFakeClock(t, "the search leaves a slow eviction its time", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 30})
		c.latency = 300 * time.Millisecond
		if r := c.run(c.powerOffRequest(time.Hour)); len(r.Notes) > 0 {
			t.Errorf("got the notes %q, want none", r.Notes)
		}
		c.requireOrder(t, "evict web", "signal web")
	})
	onFakeClock(t, "a pod that cannot wait for the search leaves its Services first", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 30, need: 10 * second})
		c.run(c.powerOffRequest(time.Hour), c.powerCut(0, 30*second))
		c.require(t, "0s unready web", "0s signal web", "2s evict web")
	})
	onFakeClock(t, "a UPS's deadline ends a hand-over", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 30})
		c.refuseUntil = never
		c.run(c.plannedRequest(0), func(d *Drain) {
			d.Deadline = func() kind.Deadline {
				return map[bool]kind.Deadline{true: {At: c.start.Add(5 * time.Minute)}}[c.after(time.Minute)()]
			}
		})
		c.requireLeft(t, "web")
	})
	onFakeClock(t, "a search that hangs delays no signal past the timeout, and moves nothing", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 30}, fakeContainer{name: "bare", grace: 30})
		c.downAt = second
		c.run(c.powerOffRequest(time.Hour))
		c.require(t, "0s signal bare", "5s signal web")
		c.requireLeft(t, "bare", "web")
	})
}

func TestDataInAnEmptyDirKeepsAPod(t *testing.T) {
	newCluster := func() *fakeCluster {
		c := newFakeCluster(
			fakeContainer{name: "web-with-data", grace: 30}, fakeContainer{name: "web-without", grace: 30},
			fakeContainer{name: "retry-with-checkpoint", grace: 30, need: 10200 * time.Millisecond, code: 1},
		)
		c.withEmptyDir("web-with-data", 0)
		c.withEmptyDir("web-without", never)
		c.withEmptyDir("retry-with-checkpoint", 10100*time.Millisecond)
		return c
	}
	onFakeClock(t, "at a power-off", func(t *testing.T) {
		c := newCluster()
		c.run(c.powerOffRequest(time.Hour))
		c.requireLeft(t, "retry-with-checkpoint", "web-with-data")
	})
	onFakeClock(t, "in a planned drain", func(t *testing.T) {
		c := newCluster()
		c.run(c.plannedRequest(0))
		c.requireLeft(t, "retry-with-checkpoint", "web-with-data")
	})
	onFakeClock(t, "unless the operator gives it up", func(t *testing.T) {
		c := newCluster()
		request := c.plannedRequest(0)
		request.Departure = plan.Discarding
		c.run(request)
		c.requireLeft(t)
	})
	onFakeClock(t, "if it writes while a budget holds it", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 30})
		c.withEmptyDir("web", 30*second)
		c.refuseUntil = time.Minute
		c.run(c.plannedRequest(0))
		c.requireLeft(t, "web")
	})
	onFakeClock(t, "at a power-off after a drain that moved nothing", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web-with-data", grace: 30}, fakeContainer{name: "web-that-saves", grace: 30, need: 300 * time.Millisecond}, fakeContainer{name: "web", grace: 30})
		c.withEmptyDir("web-with-data", 0)
		c.withEmptyDir("web-that-saves", 200*time.Millisecond)
		c.run(c.request(time.Hour))
		c.run(c.powerOffRequest(time.Hour))
		c.requireLeft(t, "web-that-saves", "web-with-data")
	})
	onFakeClock(t, "even if it tidies up as it stops", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 30, need: 10 * second})
		c.withEmptyDir("web", 0)
		time.AfterFunc(5*second, func() { c.set(func() { c.dataFrom["web"] = never }) })
		c.run(c.powerOffRequest(time.Hour))
		c.requireLeft(t, "web")
	})
}

func TestAHookThatIsCutShortLeavesItsContainerAShare(t *testing.T) {
	const week = 7 * 24 * 3600
	for budget, want := range map[time.Duration]string{25 * time.Minute: "23m30s signal a", time.Minute: "30s signal a"} {
		onFakeClock(t, budget.String(), func(t *testing.T) {
			n := newFakeNode(fakeContainer{name: "a", grace: week, need: 6 * second, hook: execHook("1000h")})
			r := n.drain(budget)
			n.require(t, want)
			if find(r, "a").Outcome != report.Finished || find(r, "a").Hook.Outcome != report.TimedOut {
				t.Errorf("got %s and the hook %+v, want it finished after a hook that timed out", r.Summary(), find(r, "a").Hook)
			}
		})
	}
	onFakeClock(t, "also where kubelet runs the hook", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: week, need: 6 * second, hook: execHook("1000h")})
		r := c.run(c.plannedRequest(0))
		if web := find(r, "web"); !web.ByKubelet || web.Outcome != report.Finished {
			t.Errorf("got %+v, want it to finish under kubelet", web)
		}
		c.requireAt(t, time.Hour-90*second, "signal", "web")
	})
	onFakeClock(t, "but a hook may take all of a grace period that is honoured", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 60, hook: execHook("55s")})
		n.drain(time.Hour)
		n.require(t, "55s signal a")
	})
}

func TestALostExitStatusIsNotFinished(t *testing.T) {
	onFakeClock(t, "", func(t *testing.T) {
		r := newFakeNode(fakeContainer{name: "a", grace: 30, code: 255}, fakeContainer{name: "b", grace: 30, code: -1}).drain(time.Hour)
		if r.Count(report.Unknown) != 2 {
			t.Errorf("got %s, want two with an unknown status", r.Summary())
		}
	})
}
