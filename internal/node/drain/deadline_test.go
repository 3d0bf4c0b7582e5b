package drain

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/testkit/property"
)

// powerCut is known from one time, and comes at another.
func (n *fakeNode) powerCut(known, at time.Duration) func(*Drain) {
	return func(d *Drain) {
		d.Deadline = func() kind.Deadline {
			if now := time.Since(n.start); now < known || now >= at {
				return kind.Deadline{}
			}
			return kind.Deadline{At: n.start.Add(at), Reason: "spot", Departure: plan.Expected}
		}
	}
}

func (n *fakeNode) flushedBetween(from, to time.Duration) bool {
	return slices.ContainsFunc(n.times("flush-all", "disks"), func(at time.Duration) bool { return at >= from && at < to })
}

func stubborn(name string) fakeContainer { return fakeContainer{name: name, grace: 600, need: never} }

func TestEveryPodGetsAShareOfThirtySeconds(t *testing.T) {
	onFakeClock(t, "with no cluster", func(t *testing.T) {
		n := newFakeNode(stubborn("db"), stubborn("late/a"), stubborn("last/b"))
		n.mounts["/db"] = "db"
		r := n.drain(time.Hour, n.powerCut(0, 30*second))
		n.require(t, "0s signal db", "5s kill db", "5s unmount /db", "5s signal late/a", "15s kill late/a", "15s signal last/b", "25s kill last/b")
		if !n.flushedBetween(25*second, 30*second) || r.Reason != "spot" || !r.Deadline.Equal(n.start.Add(30*second)) || time.Duration(r.Budget) != 25*second {
			t.Errorf("%+v\n%q", r, n.events)
		}
	})
}

func TestUnderADeadlineTheAPIServerTakesNothingFromAPodsTime(t *testing.T) {
	for name, fault := range map[string]func(*fakeCluster){
		"1.4 s for each request": func(c *fakeCluster) { c.latency = 1400 * time.Millisecond },
		"dead":                   func(c *fakeCluster) { c.downAt = 0 },
	} {
		onFakeClock(t, name, func(t *testing.T) {
			var pods []fakeContainer
			for i := range 110 {
				pods = append(pods, fakeContainer{name: fmt.Sprint("web", i), grace: 30, need: 24 * second})
			}
			c := newFakeCluster(pods...)
			fault(c)
			r := c.run(c.request(time.Hour), c.powerCut(0, 30*second))
			if r.Count(report.Finished) != len(pods) || time.Since(c.start) >= 30*second {
				t.Errorf("want every pod to finish before the power goes; got %s after %s", r.Summary(), time.Since(c.start))
			}
		})
	}
}

func TestADrainThatIsRunningTakesOnADeadline(t *testing.T) {
	onFakeClock(t, "while it stops a pod", func(t *testing.T) {
		n := newFakeNode(stubborn("db"), fakeContainer{name: "late/a", grace: 5, need: second})
		r := n.drain(time.Hour, n.powerCut(time.Minute, 3*time.Minute))
		n.require(t, "0s signal db", "2m35s kill db", "2m35s signal late/a")
		if r.Takeovers > 0 || r.Err() != nil {
			t.Errorf("%+v", r)
		}
	})
	onFakeClock(t, "while kubelet ends a pod", func(t *testing.T) {
		c := newFakeCluster(stubborn("web"), fakeContainer{name: "late/a", grace: 5, need: second})
		c.run(c.plannedRequest(0), c.powerCut(time.Minute, 3*time.Minute))
		c.requireOrder(t, "evict web", "signal web", "kill web", "signal late/a", "sign-off node")
		c.requireAt(t, 155*second, "kill", "web")
	})
}

func TestTheShutdownThatFollowsKeepsToTheDeadline(t *testing.T) {
	onFakeClock(t, "", func(t *testing.T) {
		n := newFakeNode(stubborn("db"))
		first := n.serve(endAfter(10*second, errKilled), n.request(time.Hour), n.powerCut(0, 2*time.Minute))
		r := n.drain(time.Hour, n.powerCut(0, 2*time.Minute))
		n.require(t, "0s signal db", "1m45s kill db")
		if r.ID != first.ID {
			t.Error("the shutdown has a report of its own")
		}
		// One that comes after the deadline leaves the report its reason.
		time.Sleep(time.Hour)
		r = n.drain(time.Hour)
		if r.Reason != "spot" || r.Deadline.IsZero() {
			t.Errorf("%+v", r)
		}
	})
}

func TestDaemonSetsServeUntilTheyHaveToStop(t *testing.T) {
	ingress := fakeContainer{name: "late/daemon", grace: 30, need: 5 * second}
	withVolume := func() *fakeCluster {
		c := newFakeCluster(webPod(), barePod(), ingress)
		c.mounts["/bare"] = "bare"
		return c
	}
	// Of 10 minutes, 15 s are kept for the end, 30 s for cleaning up, and 42 s for the DaemonSet's phase.
	const latest = 513 * second
	onFakeClock(t, "the earlier phases do not wait", func(t *testing.T) {
		c := withVolume()
		c.run(c.request(time.Hour), c.powerCut(0, 10*time.Minute))
		c.require(t, "2s evict web", "20s unmount /bare")
		c.requireAt(t, latest, "unready", ingress.name)
		c.requireAt(t, latest, "signal", ingress.name)
	})
	onFakeClock(t, "a shutdown does not wait", func(t *testing.T) {
		c := withVolume()
		c.run(c.request(time.Hour), c.powerCut(0, 10*time.Minute), func(d *Drain) { d.AskedToHurry = c.after(2 * time.Minute) })
		c.requireAt(t, 2*time.Minute, "signal", ingress.name)
	})
	onFakeClock(t, "an abort leaves them running", func(t *testing.T) {
		c := withVolume()
		r := c.run(c.request(time.Hour), c.powerCut(0, 10*time.Minute), func(d *Drain) { d.AskedToAbort = c.after(2 * time.Minute) })
		c.requireNo(t, "sign-off")
		if r.Outcome != report.Aborted || c.times("signal", ingress.name) != nil {
			t.Errorf("%s: %q", r.Outcome, c.events)
		}
	})
}

func TestPodsAreWarnedBeforeTheirSignal(t *testing.T) {
	cluster := func() *fakeCluster {
		c := newFakeCluster(stubborn("web"), dbPod())
		reader := c.pods["web"]
		reader.WarningFiles = []kube.WarningFile{{Path: "deadline", Annotation: kube.DeadlineAnnotation}}
		reader.Facts.ReadsWarning = true
		c.pods["web"], c.facts["web"] = reader, reader.Facts
		return c
	}
	onFakeClock(t, "with a deadline", func(t *testing.T) {
		c := cluster()
		c.run(c.request(time.Hour), c.powerCut(0, 2*time.Minute))
		c.requireAt(t, second, "evict", "web")
		for name, want := range map[string]time.Duration{"web": 95 * second, "db": 30 * second} {
			if w := c.warnings[name]; w.Reason != "spot" || !w.Begins.Equal(c.start) || w.Deadline.Sub(c.start) != want {
				t.Errorf("%s: %+v", name, w)
			}
		}
	})
	onFakeClock(t, "again if kubelet misses it", func(t *testing.T) {
		c := cluster()
		c.missedWarnings = 1
		c.run(c.request(time.Hour), c.powerCut(0, 2*time.Minute))
		c.requireAt(t, repeatInterval+second, "evict", "web")
		if c.warnings["web"].Repeats != 1 || c.warnings["db"].Repeats != 0 {
			t.Error(c.warnings)
		}
	})
	onFakeClock(t, "at a shutdown, only those that read it", func(t *testing.T) {
		c := cluster()
		c.run(c.powerOffRequest(time.Hour))
		if len(c.warnings) != 1 || c.warnings["web"].Reason != "poweroff" {
			t.Error(c.warnings)
		}
	})
}

func TestNoFaultCostsAPodItsSignalOrItsFlushBeforeAPowerCut(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			var pods []fakeContainer
			for i := range rapid.IntRange(1, 6).Draw(t, "pods") {
				kind := rapid.SampledFrom([]string{"web", "db", "job", "bare", "daemon", "stuck"}).Draw(t, "kind")
				pods = append(pods, fakeContainer{
					name:  fmt.Sprint(rapid.SampledFrom(planner.Phases()).Draw(t, "phase"), "/", kind, i),
					grace: rapid.SampledFrom([]int{1, 30, 600}).Draw(t, "grace"),
					need:  rapid.SampledFrom([]time.Duration{second, 20 * second, never}).Draw(t, "need"),
					hook:  rapid.SampledFrom([]string{"", "", execHook("1h")}).Draw(t, "hook"),
				})
			}
			c := newFakeCluster(pods...)
			defer c.endKubelet()
			for _, pod := range pods {
				if strings.Contains(pod.name, "stuck") {
					c.mounts["/"+pod.name] = pod.name
				}
			}
			cut := rapid.SampledFrom([]time.Duration{28 * second, 118 * second}).Draw(t, "notice")
			drawAPIServer(t, c)
			c.refuseUntil = rapid.SampledFrom([]time.Duration{0, never}).Draw(t, "the budget allows evictions")
			c.driverTime = rapid.SampledFrom([]time.Duration{0, 0, never}).Draw(t, "driver time")
			ctx, cancel := context.WithTimeoutCause(context.Background(), cut, errKilled)
			defer cancel()
			c.serve(ctx, c.request(time.Hour), c.connect, c.powerCut(0, cut))
			c.endKubelet()
			time.Sleep(time.Hour)

			for name, container := range c.containers {
				if signals := c.times("signal", name); len(signals) != 1 || signals[0] > cut-planner.Minimum() {
					t.Fatalf("%s was signalled at %v: %q", name, signals, c.events)
				}
				exit := container.exitAt.Sub(c.start)
				if !c.flushedBetween(min(exit, cut-1100*time.Millisecond), cut) {
					t.Fatalf("no flush followed the end of %s: %q", name, c.events)
				}
				// A phase that has to begin at the budget's end has no time for hooks.
				if began := c.began(name); container.hook != "" && began < cut/2 && c.times("hook", name) == nil && container.grace > 1 {
					t.Fatalf("%s began at %s without its hook: %q", name, began, c.events)
				}
				if container.killed && c.start.Add(exit+second).Before(c.warnings[name].Deadline) {
					t.Fatalf("%s was killed at %s, before its deadline: %+v\n%q", name, exit, c.warnings[name], c.events)
				}
			}
		})
	})
}

func TestADeadlineOverridesAnAbortAndASpentBudget(t *testing.T) {
	pods := []fakeContainer{stubborn("db"), {name: "late/a", grace: 5, need: second}}
	onFakeClock(t, "an abort", func(t *testing.T) {
		n := newFakeNode(pods...)
		r := n.drain(time.Hour, n.powerCut(time.Minute, 3*time.Minute), func(d *Drain) {
			asked := n.clock().Now().Add(10 * second)
			d.AskedToAbort = func() bool { return n.clock().Now() >= asked && asked >= d.Journal.Progress().At }
		})
		n.require(t, "0s signal db", "2m35s signal late/a")
		if r.Outcome != report.Completed {
			t.Error(r.Outcome)
		}
	})
	onFakeClock(t, "a hand-over that has nearly used its budget", func(t *testing.T) {
		c := newFakeCluster(stubborn("web"), barePod())
		request := kind.KeepKubelet(c.basis(5*time.Minute, plan.Planned), kind.Terms{})
		if r := c.run(request, c.powerCut(295*second, 415*second)); find(r, "bare").Outcome != report.Finished {
			t.Errorf("%q", c.events)
		}
		if w := c.warnings["web"]; !w.Begins.Equal(c.start) || w.Deadline.After(c.containers["web"].exitAt) {
			t.Errorf("%+v: %q", w, c.events)
		}
	})
}

func TestARuntimeThatHangsBeforeAPowerCut(t *testing.T) {
	onFakeClock(t, "may still come back in time", func(t *testing.T) {
		n := newFakeNode(barePod())
		n.stall(time.Minute)
		requireClean(t, n.drain(time.Hour, n.powerCut(0, 2*time.Minute)))
	})
	onFakeClock(t, "does not keep the signal from a later phase", func(t *testing.T) {
		n := newFakeNode(stubborn("db"), stubborn("last/a"))
		time.AfterFunc(10*second, func() { n.stall(never) })
		n.drain(time.Hour, n.powerCut(0, 30*second))
		n.require(t, "0s signal db", "23s signal last/a")
	})
	onFakeClock(t, "does not keep the disks from being flushed", func(t *testing.T) {
		n := newFakeNode(barePod())
		n.stall(time.Hour)
		n.drain(time.Hour, n.powerCut(0, 30*second))
		if !n.flushedBetween(28*second, 30*second) {
			t.Errorf("%q", n.events)
		}
	})
}
