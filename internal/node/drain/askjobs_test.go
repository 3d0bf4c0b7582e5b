package drain

import (
	"strings"
	"testing"
	"time"

	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

func (c *fakeCluster) editFacts(name string, edit func(*plan.Facts)) {
	seen := c.pods[name]
	edit(&seen.Facts)
	c.pods[name], c.facts[name] = seen, seen.Facts
}

// finishAt has a Job's pod end by itself, and kubelet report that.
func (c *fakeCluster) finishAt(at time.Duration, name string) {
	time.AfterFunc(at, func() {
		c.set(func() {
			seen := c.pods[name]
			seen.Facts.Finished = true
			c.pods[name], c.ready[name], c.containers[name].exitAt = seen, false, time.Now()
		})
	})
}

func requireTimedOut(t *testing.T, r *report.Report, want string) {
	t.Helper()
	if err := r.Err(); r.Outcome != report.TimedOut || !strings.Contains(err.Error(), want) {
		t.Errorf("want TimedOut, and an error with %q; got %s: %v", want, r.Outcome, err)
	}
}

func TestAPlannedDrainAsksAboutThePodsThatStay(t *testing.T) {
	onFakeClock(t, "waits until their budgets allow it", func(t *testing.T) {
		c := newFakeCluster(webPod(), barePod())
		c.refuseUntil = time.Hour
		request := c.plannedRequest(0)
		request.Departure = plan.InPlace
		requireClean(t, c.run(request))
		c.requireAt(t, time.Hour, "stop", "kubelet")
		c.requireNo(t, "evict", "delete")
	})
	onFakeClock(t, "fails at its timeout", func(t *testing.T) {
		c := newFakeCluster(barePod())
		c.refuseUntil = never
		requireTimedOut(t, c.run(c.plannedRequest(time.Minute)), "bare: its eviction was refused")
		c.requireNo(t, "stop", "signal")
	})
	onFakeClock(t, "but not those of a DaemonSet", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "daemon", grace: 30})
		c.refuseUntil = never
		requireClean(t, c.run(c.plannedRequest(time.Minute)))
	})
	for then, outcome := range map[report.Shutdown]report.Outcome{"": report.Completed, report.Reboot: report.TimedOut} {
		onFakeClock(t, "with kubelet running, only if a shutdown follows: "+string(then), func(t *testing.T) {
			c := newFakeCluster(barePod())
			c.refuseUntil = never
			request := keepingKubelet(c.plannedRequest(time.Minute))
			request.Then = then
			if r := c.run(request); r.Outcome != outcome {
				t.Errorf("got %s, want %s", r.Outcome, outcome)
			}
		})
	}
	for _, keepKubelet := range []bool{false, true} {
		onFakeClock(t, "with --force, waits as a power-off would", func(t *testing.T) {
			c := newFakeCluster(webPod(), barePod())
			c.refuseUntil = never
			request := c.plannedRequest(time.Hour)
			request.Force = true
			if keepKubelet {
				request = keepingKubelet(request)
			}
			if r := c.run(request); r.Outcome != report.Completed || find(r, "web").Outcome != report.Finished {
				t.Errorf("want web to finish; got %s", r.Summary())
			}
			c.requireAt(t, 20*second, "delete", "web")
		})
	}
}

func TestAPlannedDrainLetsJobsFinish(t *testing.T) {
	start := func(name string, marked bool) (*fakeCluster, kind.Request) {
		c := newFakeCluster(fakeContainer{name: name, grace: 30, code: 1}, webPod(), barePod())
		c.editFacts(name, func(f *plan.Facts) { f.DoNotDisrupt = marked })
		request := c.plannedRequest(time.Hour)
		request.WaitForJobs = 10 * time.Minute
		return c, request
	}
	for _, name := range []string{"job", "retry"} {
		onFakeClock(t, "and leaves one that has finished as it is: "+name, func(t *testing.T) {
			c, request := start(name, false)
			c.finishAt(5*time.Minute, name)
			requireClean(t, c.run(request))
			c.requireAt(t, 0, "evict", "web")
			c.requireAt(t, 5*time.Minute, "stop", "kubelet")
			for _, verb := range []string{"signal", "unready", "finish", "delete"} {
				if len(c.times(verb, name)) > 0 {
					t.Errorf("want no %s of %s in %q", verb, name, c.events)
				}
			}
		})
	}
	onFakeClock(t, "and then stops them", func(t *testing.T) {
		c, request := start("job", false)
		requireClean(t, c.run(request))
		c.requireAt(t, 10*time.Minute, "signal", "job")
	})
	onFakeClock(t, "for longer if they are marked", func(t *testing.T) {
		c, request := start("job", true)
		c.finishAt(40*time.Minute, "job")
		requireClean(t, c.run(request))
		c.requireAt(t, 40*time.Minute, "stop", "kubelet")
	})
	onFakeClock(t, "but not past the timeout", func(t *testing.T) {
		c, request := start("job", true)
		requireTimedOut(t, c.run(request), "job: it has not finished its work")
		c.requireAt(t, time.Hour, "uncordon", "node")
		c.requireNo(t, "stop")
	})
}

func TestAnOperatorsPodThatCannotRestart(t *testing.T) {
	start := func() *fakeCluster {
		c := newFakeCluster(fakeContainer{name: "vm", grace: 60, need: second})
		c.editFacts("vm", func(f *plan.Facts) {
			f.Controller, f.NeverRestarts, f.Scratch = "VirtualMachineInstance.kubevirt.io", true, []string{"private"}
		})
		c.refuseUntil = 12 * second
		return c
	}
	onFakeClock(t, "is asked to leave at a power-off, and gets time to", func(t *testing.T) {
		c := start()
		requireClean(t, c.run(c.powerOffRequest(time.Hour)))
		c.requireAt(t, 12*second, "evict", "vm")
		c.requireOrder(t, "evict vm", "signal vm")
	})
	onFakeClock(t, "is reported as finished if it has nowhere to go", func(t *testing.T) {
		c := start()
		c.peer = func() plan.Peer { return plan.NoPeer }
		requireClean(t, c.run(c.powerOffRequest(time.Hour)))
		c.requireOrder(t, "signal vm", "finish vm")
		c.requireNo(t, "evict", "delete")
	})
}

func TestANoticeThatLeavesTimeBeginsWithAsking(t *testing.T) {
	run := func(c *fakeCluster, left time.Duration, leavesTime bool) *report.Report {
		return c.run(c.plannedRequest(0), func(d *Drain) {
			d.Deadline = func() kind.Deadline {
				return kind.Deadline{At: c.start.Add(left), Departure: plan.Expected, LeavesTime: leavesTime}
			}
		})
	}
	onFakeClock(t, "and outwaits a budget", func(t *testing.T) {
		c := newFakeCluster(webPod(), barePod())
		c.refuseUntil = 2 * time.Minute
		requireClean(t, run(c, 10*time.Minute, true))
		c.requireOrder(t, "evict web", "kubelet-ended web", "stop kubelet", "signal bare")
	})
	onFakeClock(t, "until the pods must begin to stop", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 120, need: 110 * second})
		c.refuseUntil = never
		r := run(c, 10*time.Minute, true)
		requireClean(t, r)
		// Of the 10 minutes, the last flush has 15 s, the pod 2 minutes and 12 s for its kill, and stopMargin one.
		c.requireAt(t, 393*second, "delete", "web")
		if web := find(r, "web"); web.Allowance != web.Asked || time.Duration(r.Budget) > 585*second {
			t.Errorf("want web to have all its time, in a budget that ends before the deadline; got %+v of %s", web, r.Budget)
		}
	})
	onFakeClock(t, "and a preemption does not", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 5})
		requireClean(t, run(c, 2*time.Minute, false))
		c.requireOrder(t, "stop kubelet", "evict web")
	})
}

func TestANodeThatIsAloneEvictsNothingAndAsksNoBudget(t *testing.T) {
	onFakeClock(t, "", func(t *testing.T) {
		c := newFakeCluster(webPod(), barePod())
		c.refuseUntil, c.peer = never, func() plan.Peer { return plan.NoPeer }
		requireClean(t, c.run(c.plannedRequest(time.Minute)))
		c.requireNo(t, "refuse", "evict", "delete")
		c.requireLeft(t, "bare", "web")
	})
}

func TestAnOperatorsServerIsNoJobToWaitFor(t *testing.T) {
	onFakeClock(t, "", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "last/manager", grace: 30})
		c.editFacts("last/manager", func(f *plan.Facts) {
			f.Controller, f.NeverRestarts, f.Role, f.Pin = "InstanceManager.longhorn.io", true, config.Storage, plan.NamesNode
		})
		request := c.plannedRequest(0)
		request.WaitForJobs = time.Hour
		requireClean(t, c.run(request))
		c.requireAt(t, 0, "signal", "last/manager")
	})
}
