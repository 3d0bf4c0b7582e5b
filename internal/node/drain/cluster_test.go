package drain

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

func webPod() fakeContainer {
	return fakeContainer{name: "web", grace: 60, hook: execHook("25s"), need: 5 * second}
}

func dbPod() fakeContainer   { return fakeContainer{name: "db", grace: 30, need: 2 * second} }
func barePod() fakeContainer { return fakeContainer{name: "bare", grace: 30, need: 20 * second} }

func mixedPods() []fakeContainer {
	return []fakeContainer{
		webPod(), dbPod(), barePod(),
		{name: "job", grace: 300, need: 2 * time.Minute}, {name: "job-sidecar", pod: "job", grace: 300, hook: execHook("1s")},
		{name: "late/agent", grace: 30, need: 25 * second}, {name: "last/web", grace: 30, hook: execHook("1s")},
	}
}

func podOf(r *report.Report, name string) *report.Pod {
	return r.Pods[slices.IndexFunc(r.Pods, func(p *report.Pod) bool { return p.Name == name })]
}

func requireClean(t *testing.T, r *report.Report) {
	t.Helper()
	if err := r.Err(); err != nil || r.SentSIGKILL() > 0 {
		t.Errorf("want a clean drain; got %s: %v", r.Summary(), err)
	}
}

func TestAShutdown(t *testing.T) {
	onFakeClock(t, "at a power-off", func(t *testing.T) {
		c := newFakeCluster(mixedPods()...)
		r := c.run(c.powerOffRequest(time.Hour))
		requireClean(t, r)
		c.requireOrder(t, "cordon node", "stop kubelet", "evict web", "hook web", "signal web", "finish web",
			"signal job-sidecar", "signal late/agent", "evict last/web", "hook last/web", "sandbox last/web", "sign-off node")
		c.requireOrder(t, "evict db", "signal db", "sandbox db", "flush /pv-db/db", "unpublish /pv-db/db", "unstage /pv-db", "free pv-db", "signal web")
		c.requireOrder(t, "unready job", "signal job", "sandbox job", "finish job")
		c.requireOrder(t, "unready bare", "signal bare")
		c.require(t, "2s signal db", "0s signal bare", "0s signal job", "27s signal web", "2m0s signal job-sidecar", "2m0s signal late/agent", "2m26s signal last/web")
		c.require(t, "4s finish db", "32s finish web", "2m0s finish job", "2m26s finish last/web")
		c.requireNo(t, "unmount", "delete", "kubelet-ended")
		if got := len(c.times("renew", "lease")); got != 15 {
			t.Errorf("the Lease was renewed %d times in 146 s, want 15", got)
		}
		if db := podOf(r, "db"); !db.HandedOver || time.Duration(*db.Attachments[0].Free) != peerDelay+2*second {
			t.Errorf("want db handed over, and its volume free as it exits; got %+v", db)
		}
	})
	onFakeClock(t, "at a reboot", func(t *testing.T) {
		c := newFakeCluster(mixedPods()...)
		request := c.powerOffRequest(time.Hour)
		request.Shutdown, request.Departure = report.Reboot, plan.InPlace
		requireClean(t, c.run(request))
		c.requireOrder(t, "cordon node", "stop kubelet", "unready web", "hook web", "unstage /pv-db", "sign-off node")
		c.require(t, "2m0s finish job")
		c.requireNo(t, "evict", "delete")
	})
	onFakeClock(t, "with nothing to lift a cordon", func(t *testing.T) {
		c := newFakeCluster(mixedPods()...)
		c.run(c.powerOffRequest(time.Hour), func(d *Drain) { d.MayCordon = false })
		c.requireNo(t, "cordon", "evict", "delete", "kill")
	})
	onFakeClock(t, "with a cordon that is refused", func(t *testing.T) {
		c := newFakeCluster(webPod())
		c.run(c.powerOffRequest(time.Hour), func(d *Drain) { d.Cluster = lateRefusal{c} })
		c.requireOrder(t, "unready web", "signal web")
		c.requireNo(t, "evict", "delete", "finish")
	})
	onFakeClock(t, "where kubelet cannot be stopped", func(t *testing.T) {
		c := newFakeCluster(mixedPods()...)
		c.shared = true
		r := c.run(c.powerOffRequest(time.Hour))
		requireClean(t, r)
		c.requireOrder(t, "signal bare", "kubelet-unstaged db", "signal late/agent", "evict last/web", "hook last/web", "kubelet-ended last/web", "sign-off node")
		c.requireNo(t, "stop", "unpublish")
		if !find(r, "db").ByKubelet || podOf(r, "db").Attachments[0].Free == nil {
			t.Errorf("want kubelet to end db and free its volume; got %+v", podOf(r, "db"))
		}
	})
	onFakeClock(t, "where kubelet cannot be stopped, and hangs", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 30, hook: execHook("1s"), need: 28 * second})
		c.shared = true
		c.endKubelet()
		requireClean(t, c.run(c.powerOffRequest(time.Hour)))
		c.requireOrder(t, "evict web", "hook web", "signal web", "finish web")
	})
	onFakeClock(t, "the runtime is dead, so no pod is reached", func(t *testing.T) {
		c := newFakeCluster(webPod())
		c.kill()
		c.run(c.powerOffRequest(time.Hour))
		c.requireOrder(t, "stop kubelet", "sign-off node")
	})
}

// lateRefusal refuses the cordon, after the drain has stopped waiting for it.
type lateRefusal struct{ *fakeCluster }

func (lateRefusal) Cordon(context.Context, kube.Cordon) (time.Time, error) {
	time.Sleep(5 * second)
	return time.Time{}, apierrors.NewBadRequest("a webhook says no")
}

func TestAStaticPodOutlivesTheWritesThatMayGoThroughIt(t *testing.T) {
	onFakeClock(t, "", func(t *testing.T) {
		c := newFakeCluster(dbPod(), fakeContainer{name: "late/static-proxy", grace: 30})
		c.latency = 1100 * time.Millisecond
		c.run(c.powerOffRequest(time.Hour))
		c.requireOrder(t, "free pv-db", "signal late/static-proxy")
		c.requireOrder(t, "finish db", "signal late/static-proxy")
	})
}

func TestAJobThatRestartsOnFailureIsDeletedOnceItHasFailed(t *testing.T) {
	onFakeClock(t, "", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "retry-db", grace: 40, need: never}, fakeContainer{name: "retry-done", grace: 40})
		c.run(c.powerOffRequest(time.Hour))
		c.requireOrder(t, "finish retry-done", "kill retry-db", "unstage /pv-retry-db", "delete retry-db")
		c.require(t, "40s delete retry-db")
		c.requireNo(t, "evict")
	})
}

func TestADisruptionBudgetAtAShutdown(t *testing.T) {
	for name, test := range map[string]struct {
		refusal, budget, at time.Duration
		verb                string
	}{
		"is honoured":                        {10 * second, time.Hour, 10 * second, "evict"},
		"until disruptionBudgetWait is over": {never, time.Hour, 20 * second, "delete"},
		"or the pod needs its time":          {never, 80 * second, 8 * second, "delete"},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			c := newFakeCluster(webPod(), barePod())
			c.refuseUntil = test.refusal
			e := podOf(c.run(c.powerOffRequest(test.budget)), "web").Eviction
			c.requireAt(t, test.at, test.verb, "web")
			c.requireAt(t, test.at, "hook", "web")
			c.requireOrder(t, test.verb+" web", "signal web", "finish web")
			if got := c.times("signal", "bare"); got[0] != 0 {
				t.Errorf("the pod that stays was signalled at %s, want at once", got[0])
			}
			overridden := test.verb == "delete"
			if !strings.Contains(e.String(), "budget is spent") || e.Deleted != overridden || (c.times("EvictionOverridden", "web") != nil) != overridden {
				t.Errorf("want the report and an event to say whether the budget was overridden; got %q and %q", e, c.events)
			}
		})
	}
}

// unavailableOnce answers one eviction with 503.
type unavailableOnce struct{ *fakeCluster }

func (c unavailableOnce) Evict(ctx context.Context, pod plan.Ref, grace time.Duration) error {
	if now := time.Since(c.start); now > 3*second && now < 5*second {
		return apierrors.NewServiceUnavailable("no backend")
	}
	return c.fakeCluster.Evict(ctx, pod, grace)
}

func TestAnUnansweredEvictionChangesNothingForThePod(t *testing.T) {
	start := func() (*fakeCluster, func(*Drain)) {
		c := newFakeCluster(webPod())
		c.refuseUntil = never
		return c, func(d *Drain) { d.Cluster = unavailableOnce{c} }
	}
	onFakeClock(t, "its hook runs", func(t *testing.T) {
		c, flawed := start()
		if hook := find(c.run(c.powerOffRequest(time.Hour), flawed), "web").Hook; hook == nil || hook.Outcome != report.Succeeded {
			t.Errorf("want a hook that succeeded; got %+v", hook)
		}
		c.require(t, "22s hook web")
	})
	for name, ask := range map[string]bool{"an abort spares it while it is asked": true, "and once kubelet has stopped": false} {
		onFakeClock(t, name, func(t *testing.T) {
			c, flawed := start()
			request := c.plannedRequest(0)
			if !ask {
				request = kind.Immediate(request.Basis)
			}
			r := c.run(request, flawed, func(d *Drain) { d.AskedToAbort = c.after(10 * second) })
			c.requireNo(t, "hook", "signal", "evict", "delete", "sandbox", "sign-off")
			if r.Outcome != report.Aborted || time.Since(c.start) > 11*second {
				t.Errorf("got %s after %s, want Aborted after 10s", r.Outcome, time.Since(c.start))
			}
		})
	}
}

func TestAPodThatWasAlreadyTerminating(t *testing.T) {
	onFakeClock(t, "gets its hook, and the grace period of its deletion", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 5, hook: execHook("20s"), need: 45 * second})
		c.set(func() { c.markDeleted("web", 90*second) })
		time.Sleep(10 * second)
		requireClean(t, c.run(c.request(time.Hour)))
		c.require(t, "0s hook web", "10s hook web", "30s signal web", "1m15s finish web")
	})
}

func TestASlowOrAbsentAPIServer(t *testing.T) {
	for name, fault := range map[string]func(*fakeCluster){
		"1.1 s for each request": func(c *fakeCluster) { c.latency = 1100 * time.Millisecond },
		"away for the first 5 s": func(c *fakeCluster) { c.downAt, c.upAt = 0, 5*second },
		"away for 25 s later on": func(c *fakeCluster) { c.downAt, c.upAt = second, 26*second },
		"throttling for 5 s": func(c *fakeCluster) {
			c.fails = func() error {
				return map[bool]error{false: apierrors.NewTooManyRequests("slow down", 1)}[c.after(5*second)()]
			}
		},
		"well, beside a pod that asks for 30 minutes": func(c *fakeCluster) { c.containers["bare"].grace = 1800 },
	} {
		onFakeClock(t, name, func(t *testing.T) {
			c := newFakeCluster(dbPod(), fakeContainer{name: "bare", grace: 30, need: 2 * second})
			fault(c)
			r := c.run(c.powerOffRequest(25 * time.Minute))
			c.requireAt(t, 0, "signal", "bare")
			// The pod that moves waits for the search and its eviction, which take seven requests, unless the API server is silent.
			if began := c.began("db"); began > peerDelay+max(7*c.latency, 3*second+checkInterval) {
				t.Errorf("db was signalled only at %s", began)
			}
			c.requireOrder(t, "cordon node", "evict db", "finish db")
			c.requireOrder(t, "unstage /pv-db", "free pv-db", "sign-off node")
			if db := podOf(r, "db"); !db.HandedOver || db.Eviction.Deleted || db.Attachments[0].Free == nil {
				t.Errorf("want db evicted and handed over with its volume; got %+v", db)
			}
		})
	}
	onFakeClock(t, "unreachable", func(t *testing.T) {
		c := newFakeCluster(webPod(), dbPod(), fakeContainer{name: "late/a", grace: 30}, fakeContainer{name: "last/static", grace: 30})
		c.downAt = 0
		r := c.run(c.powerOffRequest(time.Hour))
		requireClean(t, r)
		c.require(t, "3s signal db", "28s signal web", "33s signal late/a", "33s signal last/static")
		if took := time.Since(c.start).Round(second); took != 36*second || !strings.Contains(r.Notes[0], "did not answer within 3s") {
			t.Errorf("want the drain to end after 36s, and say why; got %s and %q", took, r.Notes)
		}
	})
	onFakeClock(t, "gone for good, with a volume to free", func(t *testing.T) {
		c := newFakeCluster(dbPod())
		c.downAt = 3 * second
		c.run(c.powerOffRequest(time.Hour))
		if took, want := time.Since(c.start), peerDelay+2*second+finalWait; took != want {
			t.Errorf("the drain took %s, want %s", took, want)
		}
	})
}

func TestPodsThatHaveNotStarted(t *testing.T) {
	start := func() *fakeCluster {
		c := newFakeCluster(barePod())
		c.set(func() {
			for _, name := range []string{"web-pending", "bare-pending", "web-terminating", "job-pulling"} {
				c.pods[name] = kube.SeenPod{Ref: plan.Ref{Name: name, UID: name}, Facts: factsByName(name), Pending: name != "web-terminating"}
			}
			c.ready["job-pulling"] = true
			c.claim("pv-early", "web-pending")
			c.markDeleted("web-terminating", time.Minute)
		})
		c.endKubelet()
		return c
	}
	onFakeClock(t, "move at a power-off", func(t *testing.T) {
		c := start()
		c.run(c.powerOffRequest(time.Hour))
		if left := slices.Sorted(maps.Keys(c.pods)); !slices.Equal(left, []string{"bare", "bare-pending"}) {
			t.Errorf("want only the pods without a controller left; got %q", left)
		}
		c.requireOrder(t, "unstage /pv-early", "delete web-pending")
		c.requireAt(t, 0, "free", "pv-early")
	})
	onFakeClock(t, "stay pending at a reboot, and delay nobody", func(t *testing.T) {
		c := start()
		c.run(c.request(time.Hour))
		c.require(t, "0s signal bare", "0s finish web-terminating")
	})
}

func TestAFullNodeDoesNotFloodTheAPIServer(t *testing.T) {
	var pods []fakeContainer
	for i := range 2 * kube.MaxWrites {
		pods = append(pods, fakeContainer{name: fmt.Sprint("web", i), grace: 30, need: 5 * second})
	}
	onFakeClock(t, "an abort spares the pods that are waiting for their turn", func(t *testing.T) {
		c := newFakeCluster(pods...)
		c.run(c.plannedRequest(0), func(d *Drain) { d.Cluster, d.AskedToAbort = slowEvictions{c}, c.after(second/2) })
		evicted := slices.DeleteFunc(c.events, func(e event) bool { return e.verb != "evict" })
		if len(evicted) > kube.MaxWrites {
			t.Errorf("%d pods were evicted, want at most the %d that were under way", len(evicted), kube.MaxWrites)
		}
	})
	onFakeClock(t, "evictions take turns, and none is lost", func(t *testing.T) {
		c := newFakeCluster(pods...)
		c.run(c.powerOffRequest(time.Hour), func(d *Drain) { d.Cluster = slowEvictions{c} })
		perMoment := map[time.Duration]int{}
		for _, p := range pods {
			for _, at := range c.times("evict", p.name) {
				perMoment[at-peerDelay]++
			}
		}
		if len(perMoment) != 2 || perMoment[second] != kube.MaxWrites || perMoment[2*second] != kube.MaxWrites {
			t.Errorf("want %d evictions in each of two seconds; got %v", kube.MaxWrites, perMoment)
		}
	})
}

// slowEvictions takes a second over each.
type slowEvictions struct{ *fakeCluster }

func (c slowEvictions) Evict(ctx context.Context, pod plan.Ref, grace time.Duration) error {
	wait.For(ctx, second)
	return c.fakeCluster.Evict(ctx, pod, grace)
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

func TestEtcdDoesNotWaitForTheAPIServerThatTheDrainHasStopped(t *testing.T) {
	onFakeClock(t, "", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "late/static-apiserver", grace: 30, need: 2 * second}, fakeContainer{name: "last/static-etcd", grace: 30})
		c.downAt = peerDelay + second
		r := c.run(c.powerOffRequest(time.Hour))
		c.require(t, "2s signal late/static-apiserver", "4s signal last/static-etcd")
		if len(r.Notes) > 0 {
			t.Errorf("got the notes %q, want none", r.Notes)
		}
	})
}

func TestASandboxThatIsMadeAnewGivesItsPodNoSecondLife(t *testing.T) {
	onFakeClock(t, "", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 300, need: 4 * time.Minute})
		c.refuseUntil = never
		time.AfterFunc(10*second+second/2, func() { c.remake("web") })
		r := c.run(c.plannedRequest(0), func(d *Drain) { d.AskedToHurry = c.after(time.Minute) })
		c.require(t, "1m0s signal web+", "5m0s finish web")
		if len(r.Pods) != 1 || r.Summary() != "Completed after 5m of 1h1m: 1 of 1 pods stopped; containers: 1 finished, 0 killed" {
			t.Errorf("want one pod, which finished; got %s", r.Summary())
		}
	})
}

func TestAContainerThatDiesWhileItsEvictionIsRefusedWasNotKilledByTheDrain(t *testing.T) {
	onFakeClock(t, "", func(t *testing.T) {
		c := newFakeCluster(fakeContainer{name: "web", grace: 30}, fakeContainer{name: "crashes", pod: "web", grace: 30, code: 137, exitAt: time.Now().Add(5 * second)})
		c.refuseUntil = time.Minute
		requireClean(t, c.run(c.plannedRequest(0)))
	})
}

func TestASlowAPIServerCostsNoPodTheWaitForItsBudget(t *testing.T) {
	for _, latency := range []time.Duration{0, 500 * time.Millisecond, 1400 * time.Millisecond} {
		onFakeClock(t, latency.String(), func(t *testing.T) {
			c := newFakeCluster(fakeContainer{name: "web", grace: 30})
			c.latency, c.refuseUntil = latency, 15*second
			c.run(c.powerOffRequest(time.Hour))
			c.requireOrder(t, "evict web", "signal web")
			c.requireNo(t, "delete")
		})
	}
}
