package drain

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// heldFor is a plugin that renews its hold for that long, and then lets the node go on, or dies.
func (c *fakeCluster) heldFor(length time.Duration, dies bool) func(*Drain) {
	return func(d *Drain) {
		d.HeldUntil = func() (clock.Instant, bool) {
			renewed := c.start.Add(min(time.Since(c.start), length))
			return d.Journal.Instant(renewed.Add(nodeapi.HoldTime)), dies || !c.after(length)()
		}
	}
}

// evictAt is the plugin's eviction of a pod that the node has offered.
func (c *fakeCluster) evictAt(t *testing.T, at time.Duration, name string) {
	time.AfterFunc(at, func() {
		c.set(func() {
			grace, offered := c.hold.GraceOf(name)
			if !offered {
				t.Errorf("%s is not among %v", name, c.hold.Offered)
			}
			c.markDeleted(name, grace)
		})
	})
}

func TestAHoldAfterTheCordon(t *testing.T) {
	onFakeClock(t, "the node touches no pod, and offers those that can run elsewhere", func(t *testing.T) {
		c := newFakeCluster(webPod(), dbPod(), barePod())
		c.editFacts("db", func(f *plan.Facts) { f.Pin = plan.SelectsNode })
		var offered string
		time.AfterFunc(time.Minute, func() { c.set(func() { offered = fmt.Sprint(c.hold.Offered) }) })
		requireClean(t, c.run(c.plannedRequest(0), c.heldFor(2*time.Hour, false)))
		c.requireAt(t, 2*time.Hour, "evict", "web")
		if want := "map[web:1m]"; offered != want || c.hold != nil {
			t.Errorf("got the offer %s, and at the end %v; want %s, and then no hold", offered, c.hold, want)
		}
	})
	onFakeClock(t, "a pod that the plugin evicts has its signal passed down, and is in the report", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 30, need: time.Hour, deaf: true, child: 3 * second})
		c.evictAt(t, time.Minute, "web")
		r := c.run(c.plannedRequest(0), c.heldFor(5*time.Minute, false))
		got, eviction := find(r, "web"), podOf(r, "web").Eviction
		if got.Outcome != report.Finished || got.PassedDown == nil || time.Duration(got.Asked) != 30*second || eviction.Accepted == nil {
			t.Errorf("got %+v and %+v, want it evicted, and finished within the 30 s that it asks for", got, eviction)
		}
	})
	onFakeClock(t, "a hold that nobody renews puts the node back in service", func(t *testing.T) {
		c := newFakeCluster(webPod(), barePod())
		r := c.run(c.plannedRequest(0), c.heldFor(time.Minute, true))
		c.requireAt(t, time.Minute+nodeapi.HoldTime, "uncordon", "node")
		c.requireNo(t, "evict", "signal", "stop")
		if r.Outcome != report.TimedOut || !strings.Contains(fmt.Sprint(r.Notes), "stopped renewing") {
			t.Errorf("got %s with the notes %q", r.Outcome, r.Notes)
		}
	})
	onFakeClock(t, "a shutdown does not wait for the plugin", func(t *testing.T) {
		c := newFakeCluster(barePod())
		c.run(c.plannedRequest(0), c.heldFor(time.Hour, false), func(d *Drain) { d.AskedToHurry = c.after(time.Minute) })
		c.requireAt(t, time.Minute, "signal", "bare")
	})
}

func TestAHoldBeforeTheStoragePhases(t *testing.T) {
	for dies, goesOn := range map[bool]time.Duration{false: 2 * time.Hour, true: 2*time.Hour + nodeapi.HoldTime} {
		onFakeClock(t, fmt.Sprint("the plugin dies: ", dies), func(t *testing.T) {
			c := newFakeCluster(barePod(), fakeContainer{name: "last/nfs", grace: 600, need: 9 * time.Minute})
			c.editFacts("last/nfs", func(f *plan.Facts) { f.Role = config.NFS })
			// The hold outlasts the budget, and takes none of it.
			requireClean(t, c.run(kind.Immediate(c.basis(time.Hour, plan.InPlace)), c.heldFor(2*time.Hour, dies)))
			c.requireAt(t, 0, "signal", "bare")
			c.requireAt(t, goesOn, "signal", "last/nfs")
		})
	}
}

func TestLoadBalancersGetTheirTime(t *testing.T) {
	slow := func(d *Drain) { d.LoadBalancerWait = 30 * second }
	onFakeClock(t, "in a planned drain", func(t *testing.T) {
		c := newFakeCluster(webPod())
		requireClean(t, c.run(c.plannedRequest(0), slow))
		c.requireAt(t, 30*second, "evict", "web")
	})
	onFakeClock(t, "counted from the label of an earlier drain", func(t *testing.T) {
		c := newFakeCluster(barePod())
		time.Sleep(20 * second)
		requireClean(t, c.run(c.plannedRequest(0), slow))
		c.requireAt(t, 30*second, "signal", "bare")
	})
	onFakeClock(t, "and not at a shutdown", func(t *testing.T) {
		c := newFakeCluster(barePod())
		requireClean(t, c.run(c.powerOffRequest(time.Hour), slow))
		c.requireAt(t, 0, "signal", "bare")
	})
}
