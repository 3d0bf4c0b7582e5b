package drain

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"pgregory.net/rapid"

	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/testkit/property"
)

// drawAPIServer gives the cluster's API server a fault. It returns how long a write that
// is queued at any moment may then take, or never if the API server can be away for longer than a drain waits.
func drawAPIServer(t *rapid.T, c *fakeCluster) (worstWrite time.Duration) {
	switch rapid.SampledFrom([]string{"well", "slow", "throttling", "flapping", "away", "gone"}).Draw(t, "API server") {
	case "slow":
		c.latency = drawTime(t, "latency", 1400*time.Millisecond)
		return 20 * c.latency
	case "throttling":
		c.fails = failsNowAndThen(t, c, apierrors.NewTooManyRequests("slow down", 1))
		return 20 * second
	case "flapping":
		c.fails = failsNowAndThen(t, c, apierrors.NewServiceUnavailable("no backend"))
		return 20 * second
	case "away":
		c.downAt = drawTime(t, "away at", time.Minute)
		c.upAt = c.downAt + 5*second
		return 6 * second
	case "gone":
		c.downAt = drawTime(t, "gone at", time.Minute)
		c.upAt = c.downAt + 40*second + drawTime(t, "for", time.Hour)
		return never
	default:
		return 0
	}
}

// failsNowAndThen fails for up to 2 s of every 4.5 s.
func failsNowAndThen(t *rapid.T, c *fakeCluster, failure error) func() error {
	offset, length := drawTime(t, "offset", 4*second), drawTime(t, "failing for", 2*second)
	return func() error {
		if (time.Since(c.start)+offset)%(4500*time.Millisecond) < length {
			return failure
		}
		return nil
	}
}

func drawCluster(t *rapid.T) *fakeCluster {
	var containers []fakeContainer
	for i := range rapid.IntRange(1, 5).Draw(t, "pods") {
		containers = append(containers, fakeContainer{
			name: fmt.Sprint(rapid.SampledFrom(planner.Phases()).Draw(t, "phase"), "/", rapid.SampledFrom([]string{"web", "db", "job", "retry", "bare"}).Draw(t, "kind"), i),
			// Each can finish within its grace period, with a second to spare.
			grace: 40, need: rapid.SampledFrom([]time.Duration{0, 3100 * time.Millisecond, 33 * second}).Draw(t, "need"),
			hook: rapid.SampledFrom([]string{"", execHook("4s")}).Draw(t, "hook"), code: 1,
		})
	}
	c := newFakeCluster(containers...)
	for _, container := range containers {
		if rapid.Bool().Draw(t, "it has the shared volume") {
			c.set(func() { c.claim("shared", container.name) })
		}
	}
	return c
}

// began returns when a pod's hook or signal first came, or never.
func (n *fakeNode) began(name string) time.Duration {
	return slices.Min(slices.Concat(n.times("hook", name), n.times("signal", name), []time.Duration{never}))
}

func TestNoFaultOfTheClusterCostsAPodItsTime(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			c := drawCluster(t)
			users := maps.Clone(c.csi)
			for volume, pods := range users {
				users[volume] = slices.Clone(pods)
			}
			sometimes := func(label string) time.Duration {
				if rapid.IntRange(0, 2).Draw(t, label) == 2 {
					return drawTime(t, label+" at", 90*second) + 13*time.Microsecond
				}
				return never
			}
			worstWrite := drawAPIServer(t, c)
			c.refuseUntil = rapid.SampledFrom([]time.Duration{0, 0, 7 * second, never}).Draw(t, "the budget allows evictions")
			c.shared = rapid.IntRange(0, 3).Draw(t, "kubelet cannot be stopped") == 3
			c.driverTime = rapid.SampledFrom([]time.Duration{0, 0, 4 * second, never}).Draw(t, "driver time")
			c.driverErr = rapid.SampledFrom([]error{nil, nil, nil, errors.New("it broke")}).Draw(t, "driver error")
			abortAt, killAt := sometimes("the drain is aborted"), sometimes("the drain is killed")
			abort := func(d *Drain) { d.AskedToAbort = c.after(abortAt) }

			request := c.powerOffRequest(ample)
			request.Departure = rapid.SampledFrom([]plan.Departure{plan.Unplanned, plan.Final}).Draw(t, "departure")
			// A shutdown cannot be aborted.
			if c.shared {
				abortAt = never
			} else if abortAt != never {
				request = kind.Immediate(request.Basis)
			}
			peer := rapid.SampledFrom([]plan.Peer{plan.PeerFound, plan.NoPeer}).Draw(t, "peer")
			c.peer = func() plan.Peer { return peer }
			c.serve(endAfter(min(killAt, ample), errKilled), request, c.connect, abort)
			r := c.run(request, abort)
			time.Sleep(2 * ample)
			t.Log(c.events)

			if stranded := request.Departure.NeedsPeer() && peer == plan.NoPeer; stranded && len(c.pods) < len(c.containers) {
				t.Fatal("a pod was removed, with no Node to go to")
			}
			for name := range c.containers {
				requireItEndedWell(t, c, r, name, abortAt)
				if r.Outcome == report.Completed && !c.shared {
					requireNoWaitForItsPhase(t, c, name, killAt != never, worstWrite)
				}
			}
			for volume, pods := range users {
				requireNotFreedEarly(t, c, volume, pods)
				// A process that takes over has not heard from the API server, so it may not wait for it.
				if r.Outcome == report.Completed && !c.shared && c.driverErr == nil && c.driverTime != never && worstWrite != never && killAt == never {
					requireFreed(t, c, volume, pods, worstWrite)
				}
			}
			if r.Outcome != report.Aborted && r.Err() != nil {
				t.Fatal(r.Err())
			}
		})
	})
}

func requireItEndedWell(t *rapid.T, c *fakeCluster, r *report.Report, name string, abortAt time.Duration) {
	container, signals := c.containers[name], c.times("signal", name)
	removed := slices.Concat(c.times("evict", name), c.times("delete", name))
	if r.Outcome == report.Aborted && len(signals) == 0 {
		if len(c.times("sandbox", name)) > 0 || container.exited() {
			t.Fatalf("%s was stopped without a signal", name)
		}
		return
	}
	if len(signals) != 1 || container.killed || container.hook != "" && (c.times("hook", name) == nil || c.times("hook", name)[0]+4*second > signals[0]) {
		t.Fatalf("want %s to have its whole hook and one signal, and to finish; got %+v", name, find(r, name))
	}
	if got := find(r, name).Outcome; got != report.Finished {
		t.Fatalf("%s is reported as %s, want Finished", name, got)
	}
	if signals[0] > abortAt+second && len(removed) == 0 {
		t.Fatalf("%s was signalled after the abort", name)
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

// requireNoWaitForItsPhase allows a pod to wait only for the API server, and for its own disruption budget.
func requireNoWaitForItsPhase(t *rapid.T, c *fakeCluster, name string, killed bool, worstWrite time.Duration) {
	// The phase can begin once the earlier ones have cleaned up.
	var due time.Duration
	for other, container := range c.containers {
		if phaseOf(other) < phaseOf(name) {
			due = max(due, container.exitAt.Sub(c.start))
		}
	}
	for _, e := range c.events {
		if due > 0 || phaseOf(name) > 0 {
			cleanup := slices.Contains([]string{"sandbox", "unpublish", "unstage", "unmount"}, e.verb)
			if cleanup && e.at <= c.began(name) && !slices.ContainsFunc(slices.Collect(maps.Keys(c.containers)), func(other string) bool {
				return phaseOf(other) >= phaseOf(name) && c.began(other) < e.at
			}) {
				due = max(due, e.at)
			}
		}
	}
	allowed := 3*second + 10*time.Millisecond
	// A pod that may move also waits for the search for another Node and for its eviction, while the API server answers.
	if c.facts[name].Controller == "ReplicaSet.apps" {
		allowed += peerDelay + min(worstWrite, 23*second)
	}
	if killed {
		allowed *= 2
	}
	if c.times("refuse", name) != nil {
		allowed += 20 * second
	}
	if waited := c.began(name) - due; waited > allowed {
		t.Fatalf("%s waited for %s after its phase could begin, want at most %s", name, waited, allowed)
	}
}

func requireNotFreedEarly(t *rapid.T, c *fakeCluster, volume string, pods []string) {
	unstaged := c.times("unstage", "/"+volume)
	for _, pod := range pods {
		unpublished := slices.Concat(c.times("unpublish", "/"+volume+"/"+pod), c.times("kubelet-unstaged", pod))
		released := slices.Concat(c.times("unpublish", "/"+volume+"/"+pod), c.times("unmount", "/"+volume+"/"+pod))
		if container := c.containers[pod]; len(released) > 0 && (!container.exited() || released[0] < container.exitAt.Sub(c.start)) {
			t.Fatalf("%s was taken from %s before that had exited", volume, pod)
		}
		if len(unstaged) > 0 && (len(unpublished) == 0 || slices.Min(unpublished) > unstaged[0]) {
			t.Fatalf("%s was unstaged while it was published for %s", volume, pod)
		}
	}
	if freed := c.times("free", volume); len(freed) > 0 && (len(unstaged) == 0 || unstaged[0] > freed[0]) {
		t.Fatalf("%s left volumesInUse before its driver had unstaged it", volume)
	}
}

func requireFreed(t *rapid.T, c *fakeCluster, volume string, pods []string, worstWrite time.Duration) {
	var unused time.Duration
	for _, pod := range pods {
		unused = max(unused, c.containers[pod].exitAt.Sub(c.start))
	}
	latest := unused + 2*c.driverTime + worstWrite + second
	if freed := c.times("free", volume); len(freed) == 0 || freed[0] > latest {
		t.Fatalf("%s left volumesInUse at %v, want by %s", volume, freed, latest)
	}
}

// podNamed undoes remake, which puts a + after the name.
func podNamed(container string) string { return strings.TrimRight(container, "+") }

func TestNoPodGoesWhileItRunsOrBeforeItsClients(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			c := drawCluster(t)
			clients := map[string]bool{}
			for _, name := range slices.Sorted(maps.Keys(c.containers)) {
				clients[name] = len(c.pods[name].Volumes) > 0 || c.facts[name].RunsToCompletion()
				if rapid.Bool().Draw(t, "its sandbox dies") {
					time.AfterFunc(drawTime(t, "it dies at", 30*second), func() { c.remakeIfWanted(name) })
				}
			}
			c.latency = rapid.SampledFrom([]time.Duration{0, 500 * time.Millisecond}).Draw(t, "latency")
			c.refuseUntil = rapid.SampledFrom([]time.Duration{0, 7 * second, 40 * second}).Draw(t, "the budget allows evictions")
			planned := c.plannedRequest(0)
			request := rapid.SampledFrom([]kind.Request{planned, planned, keepingKubelet(planned), c.powerOffRequest(ample)}).Draw(t, "request")
			shutdownAt := rapid.SampledFrom([]time.Duration{never, never, 20*second + time.Microsecond}).Draw(t, "a shutdown comes")
			hurry := func(d *Drain) { d.AskedToHurry = c.after(shutdownAt) }
			if rapid.Bool().Draw(t, "the drain is killed") {
				c.serve(endAfter(drawTime(t, "killed at", 90*second), errKilled), request, c.connect, hurry)
			}
			c.serve(t.Context(), request, c.connect, hurry)
			if shutdownAt != never || request.EndsEveryPod() {
				time.Sleep(time.Millisecond)
				if r := c.run(c.powerOffRequest(ample)); r.Err() != nil {
					t.Fatal(r.Err(), c.events)
				}
			}
			c.endKubelet()
			time.Sleep(2 * ample)
			t.Log(c.events)

			for name, container := range c.containers {
				for _, e := range c.events {
					if container.exited() && e.at >= container.exitAt.Sub(c.start) {
						continue
					}
					if e.verb == "gone" && e.object == podNamed(name) {
						t.Fatalf("the object of %s went at %s, while it ran", name, e.at)
					}
					ends := slices.Contains([]string{"evict", "delete", "hook", "signal"}, e.verb)
					if ends && clients[podNamed(name)] && phaseOf(e.object) > phaseOf(name) {
						t.Fatalf("%s came before its client %s had exited", e, name)
					}
				}
			}
		})
	})
}

// remakeIfWanted leaves alone a pod that kubelet would not start again, or that is being stopped.
func (c *fakeCluster) remakeIfWanted(name string) {
	var wanted bool
	c.set(func() {
		seen, present := c.pods[name]
		wanted = present && c.kubelet.Err() == nil && seen.Facts.Deletion == nil && !seen.Facts.NeverRestarts && c.began(name) == never
	})
	if wanted {
		c.remake(name)
	}
}
