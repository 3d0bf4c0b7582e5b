package drain

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/kube"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/testkit/property"
)

func webPod() fakeContainer {
	return fakeContainer{name: "web", grace: 60, hook: execHook("25s"), need: 5 * second}
}

func dbPod() fakeContainer   { return fakeContainer{name: "db", grace: 30, need: 2 * second} }
func barePod() fakeContainer { return fakeContainer{name: "bare", grace: 30, need: 20 * second} }

func podOf(r *report.Report, name string) *report.Pod {
	return r.Pods[slices.IndexFunc(r.Pods, func(p *report.Pod) bool { return p.Name == name })]
}

func TestTheFiveSteps(t *testing.T) {
	pods := []fakeContainer{
		webPod(), dbPod(), barePod(),
		{name: "job", grace: 300, need: 2 * time.Minute}, {name: "job-sidecar", pod: "job", grace: 300, hook: execHook("1s")},
		{name: "late/agent", grace: 30, need: 25 * second}, {name: "last/web", grace: 30, hook: execHook("1s")},
	}
	onFakeClock(t, "at a power-off", func(t *testing.T) {
		c := newFakeCluster(pods...)
		r := c.run(c.powerOffRequest(time.Hour))
		c.requireOrder(t, "cordon node", "evict web", "hook web", "unstaged db", "signal web", "hook job-sidecar", "kubelet-ended job", "stop kubelet",
			"withdraw bare", "signal bare", "signal late/agent", "evict last/web", "hook last/web", "finish last/web", "sign-off node")
		c.requireOrder(t, "withdraw job", "signal job", "stop kubelet", "finish job")
		c.requireAt(t, 2*time.Minute+second, "stop", "kubelet")
		c.requireNo(t, "kill", "unmount", "delete")
		if renewals := c.times("renew", "lease"); len(renewals) != 5 || len(c.times("withdraw", "web")) > 0 || len(c.times("finish", "bare")) > 0 {
			t.Errorf("%q", c.events)
		}
		db := podOf(r, "db")
		if r.Err() != nil || r.Count(report.Finished) != len(pods) || !db.HandedOver || *db.Eviction.Accepted != 0 ||
			time.Duration(*db.Attachments[0].Free) < 10*second || !find(r, "db").ByKubelet || find(r, "job").ByKubelet || podOf(r, "bare").HandedOver {
			t.Errorf("%s; %+v", r.Summary(), db)
		}
	})
	onFakeClock(t, "at a reboot", func(t *testing.T) {
		c := newFakeCluster(pods...)
		c.run(c.request(time.Hour))
		c.requireOrder(t, "cordon node", "signal job", "kubelet-ended job", "stop kubelet", "withdraw web", "hook web", "unmount /db", "sign-off node")
		c.requireAt(t, 2*time.Minute+second, "finish", "job")
		c.requireNo(t, "evict", "delete", "kill")
	})
	onFakeClock(t, "with nothing to lift a cordon", func(t *testing.T) {
		c := newFakeCluster(pods...)
		c.run(c.powerOffRequest(time.Hour), func(d *Drain) { d.MayCordon = false })
		c.requireNo(t, "cordon", "evict", "delete", "kill")
	})
	onFakeClock(t, "where kubelet cannot be stopped", func(t *testing.T) {
		c := newFakeCluster(pods...)
		c.shared = true
		r := c.run(c.powerOffRequest(time.Hour))
		c.requireOrder(t, "unstaged db", "signal bare", "signal late/agent", "evict last/web", "hook last/web", "kubelet-ended last/web", "sign-off node")
		if r.Err() != nil {
			t.Error(r.Err())
		}
	})
	onFakeClock(t, "where kubelet cannot be stopped, and the node stays up", func(t *testing.T) {
		c := newFakeCluster(pods...)
		request := c.request(time.Hour)
		request.HandOver, request.OnlyHandOver = true, true
		r := c.run(request)
		c.requireOrder(t, "unstaged db", "kubelet-ended job", "evict last/web", "kubelet-ended last/web")
		if c.requireNo(t, "stop", "sign-off", "unmount"); r.Err() != nil || !podOf(r, "bare").LeftRunning || c.containers["bare"].exited() {
			t.Error(r.Summary(), r.Err())
		}
	})
}

func TestKubeletStaysUpWhileEveryDuePodCanGoThroughIt(t *testing.T) {
	onFakeClock(t, "through a later phase", func(t *testing.T) {
		c := newFakeCluster(webPod(), fakeContainer{name: "late/db", grace: 30})
		c.run(c.powerOffRequest(time.Hour))
		c.requireOrder(t, "kubelet-ended web", "evict late/db", "unstaged late/db", "stop kubelet")
	})
	onFakeClock(t, "but not if a pod that stays would lose time", func(t *testing.T) {
		c := newFakeCluster(webPod(), dbPod(), barePod())
		c.run(c.powerOffRequest(100 * second))
		c.requireOrder(t, "stop kubelet", "evict db", "signal db", "unmount /db", "finish db")
		c.requireAt(t, 0, "signal", "bare")
		c.requireAt(t, 0, "hook", "web")
	})
}

func TestAJobThatRestartsOnFailureIsDeletedOnceItHasStopped(t *testing.T) {
	onFakeClock(t, "killed", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "retry-db", grace: 40, need: never})
		c.run(c.powerOffRequest(time.Hour))
		c.requireOrder(t, "signal retry-db", "kill retry-db", "delete retry-db", "unstaged retry-db", "stop kubelet")
		c.requireNo(t, "evict")
	})
	onFakeClock(t, "without kubelet too", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "retry-db", grace: 40, need: never}, fakeContainer{name: "retry-done", grace: 40})
		c.endKubelet()
		c.run(c.powerOffRequest(time.Hour))
		c.requireOrder(t, "finish retry-done", "kill retry-db", "unmount /retry-db", "delete retry-db")
		c.require(t, "40s delete retry-db")
	})
}

func TestAJobWithAProbeAndAHookIsStoppedOnlyAfterKubelet(t *testing.T) {
	onFakeClock(t, "at a power-off", func(t *testing.T) {
		c := newFakeCluster(webPod(), fakeContainer{name: "job-probed", grace: 40, hook: execHook("1s")})
		c.run(c.powerOffRequest(time.Hour))
		c.requireOrder(t, "kubelet-ended web", "stop kubelet", "withdraw job-probed", "hook job-probed", "finish job-probed")
	})
}

func TestDisruptionBudgets(t *testing.T) {
	for name, test := range map[string]struct {
		refusal, budget, at time.Duration
		verb                string
	}{
		"are honoured":                       {20 * second, time.Hour, 20 * second, "evict"},
		"until disruptionBudgetWait is over": {never, time.Hour, time.Minute, "delete"},
		"or the pod needs its time":          {never, 100 * second, 28 * second, "delete"},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			c := newFakeCluster(webPod())
			c.refuseUntil = test.refusal
			e := podOf(c.run(c.powerOffRequest(test.budget)), "web").Eviction
			c.requireAt(t, test.at, test.verb, "web")
			c.requireOrder(t, test.verb+" web", "hook web", "signal web", "kubelet-ended web")
			if !strings.Contains(e.String(), "budget is spent") || e.Deleted != (test.verb == "delete") {
				t.Error(e)
			}
		})
	}
}

func TestAPodThatWasAlreadyTerminating(t *testing.T) {
	for name, apiServerGoes := range map[string]time.Duration{"keeps its deadline": never, "even if the API server then goes": second} {
		onFakeClock(t, name, func(t *testing.T) {
			c := newFakeCluster(fakeContainer{name: "web", grace: 5, hook: execHook("20s"), need: never}, barePod())
			c.set(func() { c.markDeleted("web", 90*second) })
			time.Sleep(10 * second)
			c.downAt = 10*second + apiServerGoes
			c.run(c.request(time.Hour))
			c.requireOrder(t, "hook web", "signal web", "kill web", "signal bare")
			c.requireAt(t, 90*second, "kill", "web")
		})
	}
}

func TestTheLastCallReachesWhatKubeletEnds(t *testing.T) {
	for name, test := range map[string]struct {
		container fakeContainer
		at        time.Duration
	}{
		"behind a shell":              {fakeContainer{deaf: true}, 0},
		"behind a shell, with a hook": {fakeContainer{deaf: true, hook: execHook("12s")}, 12 * second},
		"at the end of its time":      {fakeContainer{}, 30 * second},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			web := test.container
			web.name, web.grace, web.need, web.child = "web", 30, never, 6*second
			c := newFakeCluster(web, fakeContainer{name: "web-lone", grace: 30, need: never})
			c.run(c.powerOffRequest(time.Hour))
			c.requireAt(t, test.at, "last-call", "web")
			if c.requireAt(t, 30*second, "kill", "web-lone"); c.containers["web"].killed {
				t.Errorf("%q", c.events)
			}
		})
	}
}

func TestTheLastCallSparesKubeletsHook(t *testing.T) {
	onFakeClock(t, "of a pod that was already terminating", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 30, hook: execHook("27s"), need: never, child: second})
		c.set(func() { c.markDeleted("web", 30*second) })
		time.Sleep(second)
		c.run(c.request(time.Hour))
		c.requireAt(t, 27*second, "last-call", "web")
	})
}

// lostReplies accepts an eviction, and then goes away before it has answered.
type lostReplies struct{ *fakeCluster }

func (c lostReplies) Evict(ctx context.Context, pod journal.Pod, grace time.Duration) error {
	_ = c.fakeCluster.Evict(ctx, pod, grace)
	<-ctx.Done()
	return ctx.Err()
}

func TestFaultsOfTheHandOver(t *testing.T) {
	start := func() *fakeCluster { return newFakeCluster(webPod(), dbPod(), barePod()) }
	onFakeClock(t, "the API server is unreachable", func(t *testing.T) {
		c := start()
		c.downAt = 0
		r := c.run(c.powerOffRequest(time.Hour))
		c.requireAt(t, 3*second, "hook", "web")
		if time.Since(c.start) > 34*second || r.Err() != nil || !strings.Contains(r.Notes[0], "did not answer within 3s") {
			t.Error(time.Since(c.start), r.Notes)
		}
	})
	onFakeClock(t, "it comes back, and gets every write", func(t *testing.T) {
		c := start()
		c.downAt, c.upAt = 0, 10*second
		c.run(c.powerOffRequest(time.Hour))
		c.requireOrder(t, "cordon node", "unmount /db", "delete db", "sign-off node")
	})
	onFakeClock(t, "it goes half-way", func(t *testing.T) {
		c := start()
		c.downAt = second
		c.run(c.powerOffRequest(time.Hour))
		c.requireOrder(t, "evict web", "hook web", "signal web", "stop kubelet", "signal bare", "unmount /db")
		c.requireAt(t, 30*second, "signal", "bare")
	})
	onFakeClock(t, "it goes before it has answered an eviction", func(t *testing.T) {
		c := newFakeCluster(webPod())
		c.downAt = time.Millisecond
		c.run(c.powerOffRequest(time.Hour), func(d *Drain) { d.Cluster = lostReplies{c} })
		c.requireOrder(t, "evict web", "hook web", "stop kubelet", "signal web")
	})
	onFakeClock(t, "it goes while a drain that only hands over is stopping a Job's pod", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "job", grace: 30, hook: execHook("20s")})
		request := c.request(time.Hour)
		c.downAt, request.HandOver, request.OnlyHandOver = second, true, true
		c.run(request)
		c.requireAt(t, 20*second, "signal", "job")
	})
	onFakeClock(t, "kubelet is dead", func(t *testing.T) {
		c := start()
		c.endKubelet()
		c.run(c.powerOffRequest(time.Hour))
		c.requireOrder(t, "stop kubelet", "evict web", "hook web", "signal web", "finish web")
		c.requireOrder(t, "evict db", "signal db", "unmount /db", "finish db")
	})
	onFakeClock(t, "kubelet hangs before it has seen the eviction", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 30, need: 29 * second})
		time.AfterFunc(100*time.Millisecond, c.hangKubelet)
		c.run(c.powerOffRequest(time.Hour))
		c.requireAt(t, kubeletPatience, "signal", "web")
		c.requireNo(t, "kill")
	})
	onFakeClock(t, "kubelet hangs during a hook", func(t *testing.T) {
		c := start()
		time.AfterFunc(5*second, c.hangKubelet)
		c.run(c.powerOffRequest(time.Hour))
		c.requireOrder(t, "hook web", "stop kubelet", "signal web", "finish web")
	})
	onFakeClock(t, "a driver is slow to unstage", func(t *testing.T) {
		c := start()
		c.unstageTime = 40 * second
		c.run(c.powerOffRequest(time.Hour))
		c.requireOrder(t, "unstaged db", "stop kubelet")
	})
	onFakeClock(t, "a driver never unstages", func(t *testing.T) {
		c := newFakeCluster(dbPod(), fakeContainer{name: "late/driver", grace: 30})
		c.unstageTime = never
		r := c.run(c.powerOffRequest(time.Hour))
		c.requireOrder(t, "stop kubelet", "unmount /db", "signal late/driver")
		if c.requireAt(t, 52*second, "stop", "kubelet"); podOf(r, "db").Attachments[0].Free != nil {
			t.Error("the report says that the volume was free")
		}
	})
	onFakeClock(t, "the drain is killed", func(t *testing.T) {
		c := start()
		request := c.powerOffRequest(time.Hour)
		c.serve(endAfter(5*second, errKilled), request, c.connect)
		c.run(request)
		c.requireOrder(t, "evict web", "hook web", "unstaged db", "signal web", "kubelet-ended web", "stop kubelet", "signal bare")
	})
	onFakeClock(t, "the runtime is dead, so no pod is reached", func(t *testing.T) {
		c := start()
		c.kill()
		c.run(c.powerOffRequest(time.Hour))
		c.requireOrder(t, "stop kubelet", "sign-off node")
	})
	onFakeClock(t, "the operator aborts", func(t *testing.T) {
		c := start()
		request := c.request(time.Hour)
		request.HandOver = true
		r := c.run(request, func(d *Drain) { d.AskedToAbort = func() bool { return time.Since(c.start) > second } })
		if c.requireNo(t, "stop", "sign-off", "kill"); r.Outcome != report.Aborted || !c.containers["web"].exited() || c.containers["bare"].exited() {
			t.Errorf("%s: %q", r.Summary(), c.events)
		}
	})
}

func TestPodsWithoutASandboxDoNotStayBehind(t *testing.T) {
	onFakeClock(t, "at a power-off", func(t *testing.T) {
		c := newFakeCluster(barePod())
		c.set(func() {
			for _, name := range []string{"web-pending", "bare-pending", "web-terminating"} {
				c.pods[name] = kube.SeenPod{Name: name, Facts: factsByName(name), Pending: strings.HasSuffix(name, "pending")}
			}
			c.markDeleted("web-terminating", time.Minute)
		})
		c.run(c.powerOffRequest(time.Hour))
		if _, left := c.pods["bare-pending"]; !left || len(c.pods) != 2 {
			t.Errorf("%v; %q", c.pods, c.events)
		}
	})
}

func TestNoSidecarWaitsForADebugger(t *testing.T) {
	onFakeClock(t, "that ignores signals", func(t *testing.T) {
		n := newFakeNode(
			fakeContainer{name: "main", pod: "p", grace: 40, need: 2 * second},
			fakeContainer{name: "side", pod: "p", grace: 40},
			fakeContainer{name: "debug", pod: "p", grace: 40, need: never},
		)
		n.facts = map[string]plan.Facts{"p": {Sidecars: []string{"side"}, Debuggers: []string{"debug"}}}
		n.drain(time.Hour)
		n.requireAt(t, 2*second, "signal", "side")
	})
}

func TestNoFaultOfTheClusterCostsAPodItsTime(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			var containers []fakeContainer
			for i := range rapid.IntRange(1, 5).Draw(t, "pods") {
				containers = append(containers, fakeContainer{
					name: fmt.Sprint(rapid.SampledFrom(planner.Phases()).Draw(t, "phase"), "/", rapid.SampledFrom([]string{"web", "db", "job", "retry", "bare"}).Draw(t, "kind"), i),
					// Each can finish within its grace period, with a second to spare.
					grace: 40, need: rapid.SampledFrom([]time.Duration{0, 3100 * time.Millisecond, 33 * second}).Draw(t, "need"),
					hook: rapid.SampledFrom([]string{"", execHook("4s")}).Draw(t, "hook"),
				})
			}
			c := newFakeCluster(containers...)
			sometimes := func(label string) time.Duration {
				if rapid.Bool().Draw(t, label) {
					return drawTime(t, label+" at", 90*second)
				}
				return never
			}
			c.downAt, c.refuseUntil, c.unstageTime = sometimes("the API server goes"), sometimes("the budget allows evictions"), sometimes("the driver unstages")
			c.upAt, c.shared = c.downAt+sometimes("it comes back"), rapid.Bool().Draw(t, "kubelet cannot be stopped")
			defer time.AfterFunc(sometimes("kubelet hangs"), c.hangKubelet).Stop()
			budget := rapid.SampledFrom([]time.Duration{5 * time.Minute, ample}).Draw(t, "budget")
			request := c.powerOffRequest(budget)
			c.serve(endAfter(min(sometimes("the drain is killed"), ample), errKilled), request, c.connect)
			r := c.run(request)
			took := time.Since(c.start)
			time.Sleep(2 * ample)
			t.Log(c.events)

			for name, container := range c.containers {
				if len(c.times("signal", name)) != 1 || len(c.times("hook", name)) > 1 || container.killed || find(r, name).Outcome != report.Finished {
					t.Fatalf("%s did not end well: %+v", name, find(r, name))
				}
				exit := container.exitAt.Sub(c.start)
				for _, e := range c.events {
					laterPhase := slices.Contains([]string{"evict", "delete", "hook", "signal"}, e.verb) && phaseOf(e.object) > phaseOf(name)
					replaced := e.object == name && (e.verb == "finish" || e.verb == "delete" && strings.Contains(name, "retry"))
					if e.at < exit && (laterPhase || replaced) {
						t.Fatalf("%s came before %s had exited", e, name)
					}
				}
			}
			if r.Err() != nil || took > budget {
				t.Fatal(r.Err(), took)
			}
		})
	})
}

func TestAFullNodeDoesNotFloodTheAPIServer(t *testing.T) {
	var pods []fakeContainer
	for i := range 2 * kube.MaxWrites {
		pods = append(pods, fakeContainer{name: fmt.Sprint("web", i), grace: 30, need: 5 * second})
	}
	onFakeClock(t, "an abort spares the pods that are waiting for their turn", func(t *testing.T) {
		c := newFakeCluster(pods...)
		request := c.request(time.Hour)
		request.HandOver = true
		c.run(request, func(d *Drain) {
			d.Cluster, d.AskedToAbort = slowEvictions{c}, func() bool { return time.Since(c.start) >= second/2 }
		})
		var evicted, signalled int
		for _, p := range pods {
			evicted, signalled = evicted+len(c.times("evict", p.name)), signalled+len(c.times("signal", p.name))
		}
		if evicted != kube.MaxWrites || signalled != kube.MaxWrites {
			t.Errorf("%d pods were evicted and %d signalled, want %d", evicted, signalled, kube.MaxWrites)
		}
	})
	onFakeClock(t, "evictions take turns, and none is lost", func(t *testing.T) {
		c := newFakeCluster(pods...)
		c.run(c.powerOffRequest(time.Hour), func(d *Drain) { d.Cluster = slowEvictions{c} })
		perMoment := map[time.Duration]int{}
		for _, p := range pods {
			for _, at := range c.times("evict", p.name) {
				perMoment[at]++
			}
		}
		if len(perMoment) != 2 || perMoment[second] != kube.MaxWrites || perMoment[2*second] != kube.MaxWrites {
			t.Error(perMoment)
		}
	})
}

// slowEvictions takes a second over each.
type slowEvictions struct{ *fakeCluster }

func (c slowEvictions) Evict(ctx context.Context, pod journal.Pod, grace time.Duration) error {
	time.Sleep(second)
	return c.fakeCluster.Evict(ctx, pod, grace)
}
