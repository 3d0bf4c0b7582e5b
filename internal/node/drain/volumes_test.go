package drain

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"gracebridge/internal/report"
)

func TestReleasingVolumes(t *testing.T) {
	sharing := func() *fakeCluster {
		c := newFakeCluster(fakeContainer{name: "web", grace: 30, need: 2 * second}, fakeContainer{name: "late/b", grace: 30, need: 10 * second})
		c.claim("shared", "web")
		c.claim("shared", "late/b")
		return c
	}
	onFakeClock(t, "a shared one is unstaged after its second pod", func(t *testing.T) {
		c := sharing()
		r := c.run(c.powerOffRequest(time.Hour))
		c.require(t, "4s unpublish /shared/web", "4s finish web", "14s unpublish /shared/late/b", "14s unstage /shared", "14s free shared")
		if free := podOf(r, "web").Attachments[0].Free; free == nil || time.Duration(*free) != peerDelay+12*second {
			t.Errorf("the first pod's volume was free at %v, want 14.2s", free)
		}
	})
	for name, fault := range map[string]func(*fakeCluster){
		"fails": func(c *fakeCluster) { c.driverErr = errors.New("it broke") },
		"hung":  func(c *fakeCluster) { c.driverTime = never },
	} {
		onFakeClock(t, "the driver "+name, func(t *testing.T) {
			c := newFakeCluster(dbPod())
			fault(c)
			r := c.run(c.powerOffRequest(time.Hour))
			requireClean(t, r)
			c.requireOrder(t, "unmount /pv-db/db", "unmount /pv-db", "finish db")
			c.requireNo(t, "free", "unstage")
			if remark := r.Volumes[0].Remark(); !strings.Contains(remark, "stays attached") || time.Since(c.start) > peerDelay+33*second {
				t.Errorf("want the report to say that the volume stays attached, after one volumeTimeout; got %q after %s", remark, time.Since(c.start))
			}
		})
	}
	onFakeClock(t, "a process that survives its kill keeps the volume", func(t *testing.T) {
		c := sharing()
		c.containers["web"].need, c.containers["web"].unkillable = never, true
		c.run(c.powerOffRequest(time.Hour))
		c.requireOrder(t, "flush /shared/web", "unpublish /shared/late/b")
		c.requireNo(t, "unstage", "unmount", "free", "finish")
	})
	onFakeClock(t, "a pod whose volume hangs is not replaced", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 30})
		c.claim("stuck", "web")
		r := c.run(c.powerOffRequest(time.Hour))
		c.requireNo(t, "unpublish", "unmount", "free", "finish")
		if r.Volumes[0].Outcome != report.TimedOut {
			t.Errorf("got %+v, want TimedOut", r.Volumes[0])
		}
	})
	onFakeClock(t, "an inline one is unpublished only if its pod has gone for good", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 30}, fakeContainer{name: "bare", grace: 30})
		c.publish("inline-a", "web")
		c.publish("inline-b", "bare")
		c.run(c.powerOffRequest(time.Hour))
		c.require(t, "2s unpublish /inline-a/web", "0s unmount /inline-b/bare")
	})
	onFakeClock(t, "a process that takes over frees what was released", func(t *testing.T) {
		c := newFakeCluster(dbPod(), barePod())
		c.downAt, c.upAt = 3*second, 10*second
		request := c.powerOffRequest(time.Hour)
		c.serve(endAfter(5*second, errKilled), request, c.connect)
		c.run(request)
		c.require(t, "4s unstage /pv-db", "10s free pv-db")
	})
}

func TestNothingIsUnmountedUnderAKubeletThatCanStartPods(t *testing.T) {
	onFakeClock(t, "a volume is flushed once", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 30, need: 2 * second})
		n.mounts["/a"] = "a"
		n.publish("pv", "a")
		running := func(d *Drain) { d.Kubelet = noKubelet{startsPods: true} }
		n.drain(time.Hour, running)
		r := n.drain(time.Hour, running)
		requireClean(t, r)
		n.require(t, "2s flush /a", "2s flush /pv/a")
		if len(n.mounts) != 3 || !r.Volumes[0].LeftMounted {
			t.Errorf("want all left mounted, and reported so; got %v and %+v", n.mounts, r.Volumes[0])
		}
	})
	onFakeClock(t, "nor freed, if kubelet has started since the release", func(t *testing.T) {
		c := newFakeCluster(dbPod())
		c.downAt, c.upAt = 3*second, 10*second
		c.run(c.powerOffRequest(time.Hour), func(d *Drain) { d.Kubelet = restarted{c, 5 * second} })
		c.require(t, "4s unstage /pv-db")
		c.requireNo(t, "free")
	})
}

// restarted is a kubelet that someone starts again during the drain.
type restarted struct {
	*fakeCluster
	at time.Duration
}

func (k restarted) CanStartPods(context.Context) bool { return k.after(k.at)() }
