package drain

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"gracebridge/internal/node/drain/pod"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/testkit/property"
)

const ample = 10 * time.Hour

// drawTime is never a whole number of milliseconds. So a fault never falls at the very
// instant of a step, such as between the journal's record of a signal and its sending.
func drawTime(t *rapid.T, label string, most time.Duration) time.Duration {
	return time.Duration(rapid.Int64Range(0, most.Milliseconds()).Draw(t, label))*time.Millisecond + 7*time.Microsecond
}

func drawNode(t *rapid.T) *fakeNode {
	n := newFakeNode()
	n.facts, n.unmountTime = map[string]plan.Facts{}, 2*second
	for i := range rapid.IntRange(1, 5).Draw(t, "pods") {
		name := fmt.Sprint(rapid.SampledFrom(planner.Phases()).Draw(t, "phase"), "/", i)
		n.facts[name], n.mounts["/"+name] = plan.Facts{Sidecars: []string{name + "-1"}}, name
		grace := rapid.IntRange(0, 40).Draw(t, "grace")
		for k := range rapid.IntRange(1, 2).Draw(t, "containers") {
			n.add(fakeContainer{
				name: fmt.Sprint(name, "-", k), pod: name, grace: grace,
				need:  rapid.SampledFrom([]time.Duration{0, 3100 * time.Millisecond, 25 * second, never}).Draw(t, "need"),
				child: rapid.SampledFrom([]time.Duration{0, 0, 4 * second, never}).Draw(t, "child"),
				hook:  rapid.SampledFrom([]string{"", "", execHook("4s"), execHook("1h"), `{"sleep": {"seconds": 6}}`}).Draw(t, "hook"),
			})
		}
	}
	return n
}

// scheduleRuntimeFaults returns when each begins, and whether one of them is the runtime's death.
func scheduleRuntimeFaults(t *rapid.T, n *fakeNode) (faults []time.Duration, dies bool) {
	var at time.Duration
	for range rapid.IntRange(0, 3).Draw(t, "runtime faults") {
		at += drawTime(t, "fault at", 30*second) + 13*time.Microsecond
		faults = append(faults, at)
		switch rapid.SampledFrom([]string{"stall", "stall", "restart", "die"}).Draw(t, "fault") {
		case "stall":
			length := drawTime(t, "stall", time.Minute)
			// A runtime that is silent for that long counts as dead.
			dies = dies || length > pod.Silence-second
			time.AfterFunc(at, func() { n.stall(length) })
			at += length + pollInterval
		case "restart":
			time.AfterFunc(at, n.kill)
			at += 2 * second
			time.AfterFunc(at, n.revive)
		default:
			time.AfterFunc(at, n.kill)
			return faults, true
		}
	}
	return faults, dies
}

// period is the time during which one request was the latest.
type period struct{ began, budget time.Duration }

// drainThroughFaults ends the drain's process at random, until one of them completes it.
func drainThroughFaults(t *rapid.T, n *fakeNode, deaths int) (r *report.Report, periods []period) {
	ask := func() time.Duration {
		budget := rapid.SampledFrom([]time.Duration{40 * second, ample, ample}).Draw(t, "budget")
		periods = append(periods, period{time.Since(n.start), budget})
		return budget
	}
	request := n.request(ask())
	for range deaths {
		cause := rapid.SampledFrom([]error{errKilled, errTerminated}).Draw(t, "signal")
		n.serve(endAfter(drawTime(t, "life", 40*second), cause), request)
		if rapid.Bool().Draw(t, "a new request follows") {
			time.Sleep(drawTime(t, "pause", 2*time.Minute))
			request = n.request(ask())
		}
	}
	for r = n.serve(context.Background(), request); r.Outcome != report.Completed; {
		if r.Outcome != report.SteppedAside || len(periods) > 10 {
			t.Fatalf("%s: %q", r.Summary(), r.Notes)
		}
		request = n.request(ask())
		r = n.serve(context.Background(), request)
	}
	return r, periods
}

func (n *fakeNode) times(verb, object string) (times []time.Duration) {
	for _, e := range n.events {
		if e.verb == verb && e.object == object {
			times = append(times, e.at)
		}
	}
	return times
}

func phaseOf(name string) int {
	namespace, _, _ := strings.Cut(name, "/")
	return slices.Index(planner.Phases(), namespace)
}

func TestNoFaultCostsAPodItsTimeOrItsOrder(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			n := drawNode(t)
			faults, runtimeDies := scheduleRuntimeFaults(t, n)
			deaths := rapid.IntRange(0, 4).Draw(t, "deaths")
			r, periods := drainThroughFaults(t, n, deaths)
			// Let every timer of the test fire.
			time.Sleep(10 * time.Minute)
			t.Log(n.events, periods)

			for name, c := range n.containers {
				signals, hooks, exit := n.times("signal", name), n.times("hook", name), c.exitAt.Sub(n.start)
				// A signal is in doubt if the runtime fails within a second, or before any process of the drain has seen it live that long.
				inDoubt := len(signals) > 1 && slices.ContainsFunc(faults, func(at time.Duration) bool {
					return at > signals[0] && at < signals[1] && (at < signals[0]+pollInterval || deaths > 0)
				})
				if len(signals) != 1 && !inDoubt || len(signals) > 2 || len(hooks) > deaths+1 || len(n.times("last-call", name)) > 1 || !c.exited() {
					t.Fatalf("%s had %d signals and %d hooks, and exited: %t", name, len(signals), len(hooks), c.exited())
				}
				// An exec hook needs the runtime, and time.
				inTime := !slices.ContainsFunc(periods, func(p period) bool { return p.budget != ample })
				if strings.Contains(c.hook, "exec") && c.grace > 0 && inTime && !runtimeDies && len(hooks) == 0 {
					t.Fatalf("%s had no hook", name)
				}
				if c.killed && c.child > 0 && len(n.times("last-call", name)) == 0 && periods[0].budget == ample && len(periods) == 1 {
					t.Fatalf("%s was killed without a last call", name)
				}
				requireItsTime(t, n, c, periods)
				for _, e := range n.events {
					laterPhase := e.verb != "unmount" && e.verb != "flush" && phaseOf(e.object) > phaseOf(name)
					if e.at < exit && (laterPhase || e.object == "/"+c.pod || e.object == c.pod) {
						t.Fatalf("%s came before %s had exited", e, name)
					}
				}
				want := map[bool]report.Outcome{true: report.Killed, false: report.Finished}[c.killed]
				// Only the runtime can say how a container has exited.
				unseen := []report.Outcome{report.Interrupted, map[bool]report.Outcome{true: want, false: report.Unknown}[c.killed]}
				if got := find(r, name); got.Outcome != want && (!runtimeDies || !slices.Contains(unseen, got.Outcome)) {
					t.Fatalf("%s was %s, and the report says %+v", name, want, got)
				}
			}
			if err := r.Err(); err != nil && !runtimeDies {
				t.Fatal(err)
			}
			if len(n.mounts) > 0 || len(r.Volumes) != len(n.facts) ||
				slices.ContainsFunc(r.Volumes, func(v *report.Volume) bool { return v.Outcome != report.Succeeded }) {
				t.Fatalf("still mounted: %v; the report has %d volumes: %v", n.mounts, len(r.Volumes), r.Err())
			}
		})
	})
}

// requireItsTime checks that a container was killed no sooner than the request that signalled it allows.
func requireItsTime(t *rapid.T, n *fakeNode, c *fakeContainer, periods []period) {
	if !c.killed {
		return
	}
	signal, kill := n.times("signal", c.name)[0], c.exitAt.Sub(n.start)
	if kill-signal < planner.Minimum() {
		t.Fatalf("%s was killed %s after its signal", c.name, kill-signal)
	}
	var serving period
	for _, p := range periods {
		if p.began <= signal {
			serving = p
		} else if p.began <= kill {
			// A later request with less time shortens it.
			serving.budget = min(serving.budget, p.budget)
		}
	}
	began, owed := signal, time.Duration(c.grace)*second
	// A hook, or a sidecar's wait, is part of the time, and what they leave is rounded down.
	if c.hook != "" || strings.HasSuffix(c.name, "-1") {
		began, owed = serving.began, owed-second
		for _, other := range n.containers {
			if phaseOf(other.name) < phaseOf(c.name) {
				began = max(began, other.exitAt.Sub(n.start))
			}
		}
	}
	if serving.budget == ample && kill-began < owed {
		t.Fatalf("%s had %s of its %d s", c.name, kill-began, c.grace)
	}
}
