package drain

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/pod"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

const second = time.Second

func execHook(command string) string { return `{"exec": {"command": ["` + command + `"]}}` }

// onFakeClock runs a test in a bubble.
func onFakeClock(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func TestKubeletsSequence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFakeNode(
			fakeContainer{name: "quick", grace: 30, need: 3 * second},
			fakeContainer{name: "stubborn", grace: 30, need: never},
			fakeContainer{name: "hooked", grace: 30, need: never, hook: execHook("10.2s")},
			fakeContainer{name: "hung-hook", grace: 20, need: never, hook: execHook("1h")},
			fakeContainer{name: "failed-hook", grace: 30, hook: execHook("nope")},
			fakeContainer{name: "bad-hook", grace: 30, hook: "{"},
			fakeContainer{name: "tcp", grace: 30, hook: `{"tcpSocket": {"port": 1}}`},
			fakeContainer{name: "no-ip", grace: 30, hook: `{"httpGet": {"port": 1}}`},
			fakeContainer{name: "sleeper", grace: 30, hook: `{"sleep": {"seconds": 7}}`},
			fakeContainer{name: "zero", grace: 0, need: never, hook: execHook("1s")},
		)
		r := n.drain(time.Hour)
		n.require(t, "0s hook hooked", "0s hook hung-hook", "0s hook failed-hook")
		n.require(t, "0s signal quick", "0s signal stubborn", "10s signal hooked", "20s signal hung-hook", "0s signal failed-hook",
			"0s signal bad-hook", "0s signal tcp", "0s signal no-ip", "7s signal sleeper", "0s signal zero")
		// What a hook has used is rounded down to whole seconds.
		n.require(t, "30s kill stubborn", "30s kill hooked", "22s kill hung-hook", "2s kill zero")
		for name, want := range map[string]report.Outcome{
			"hooked": report.Succeeded, "hung-hook": report.TimedOut, "failed-hook": report.Failed, "bad-hook": report.Failed, "tcp": report.Failed, "no-ip": report.Failed,
		} {
			if got := find(r, name).Hook; got.Outcome != want {
				t.Errorf("%s: got %+v, want %s", name, got, want)
			}
		}
		if r.Err() != nil || r.Count(report.Killed) != 4 || find(r, "stubborn").Reason != "its grace period of 30s ran out" || time.Since(n.start) > 31*second {
			t.Errorf("%s, %v", r.Summary(), r.Err())
		}
	})
}

func TestPhases(t *testing.T) {
	onFakeClock(t, "unused time passes on", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 600, need: 5 * second}, fakeContainer{name: "late/b", grace: 600, need: never})
		n.mounts = map[string]string{"/a": "a", "/b": "late/b"}
		r := n.drain(60 * second)
		n.require(t, "0s signal a", "5s sandbox a", "5s unmount /a", "5s signal late/b", "1m0s kill late/b", "1m0s sandbox late/b", "1m0s unmount /b")
		if reason := find(r, "late/b").Reason; !strings.HasPrefix(reason, "the budget allowed 5") {
			t.Error(reason)
		}
	})
	onFakeClock(t, "the reserve is kept from a hook", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 600, need: never, hook: execHook("1h")}, fakeContainer{name: "late/b", grace: 600})
		n.drain(60 * second)
		n.require(t, "25s signal a", "50s kill a", "50s signal late/b")
	})
	onFakeClock(t, "newcomers are stopped too", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 600, need: 10 * second}, fakeContainer{name: "late/b", grace: 600, need: 10 * second})
		time.AfterFunc(3900*time.Millisecond, func() { n.add(fakeContainer{name: "restarted", pod: "a", grace: 600}) })
		time.AfterFunc(14900*time.Millisecond, func() { n.add(fakeContainer{name: "new", grace: 600}) })
		n.drain(60 * second)
		n.requireAt(t, 4*second, "signal", "restarted")
		n.requireAt(t, 15*second, "signal", "new")
	})
	onFakeClock(t, "a pod that keeps coming back is left alone, with its volume", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 30, need: 5 * second}, fakeContainer{name: "late/b", grace: 30})
		n.mounts = map[string]string{"/a": "a", "/b": "late/b"}
		n.afterSandbox = func(pod string) {
			if pod != "late/b" {
				n.add(fakeContainer{name: pod + "+", grace: 30, need: 5 * second})
			}
		}
		n.drain(time.Hour, func(d *Drain) { d.Kubelet = noKubelet{startsPods: true} })
		n.require(t, "0s signal a", "5s signal a+", "10s signal late/b")
		n.requireNo(t, "unmount")
	})
	onFakeClock(t, "a sleep ends with its container", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 600, hook: `{"sleep": {"seconds": 300}}`, exitAt: time.Now().Add(4500 * time.Millisecond)})
		n.drain(time.Hour)
		n.require(t, "5s sandbox a")
	})
	onFakeClock(t, "sidecars wait, but their hooks do not", func(t *testing.T) {
		n := newFakeNode(
			fakeContainer{name: "main", pod: "p", grace: 30, need: 5 * second},
			fakeContainer{name: "a-first", pod: "p", grace: 30, need: never, hook: execHook("1s")},
			fakeContainer{name: "b-second", pod: "p", grace: 30, need: 3 * second},
		)
		n.facts = map[string]plan.Facts{"p": {Sidecars: []string{"a-first", "b-second"}}}
		n.drain(time.Hour)
		n.require(t, "0s hook a-first", "0s signal main", "5s signal b-second", "8s signal a-first", "30s kill a-first")
	})
}

func TestHangsCostABoundedTime(t *testing.T) {
	onFakeClock(t, "a mount and a kill", func(t *testing.T) {
		n := newFakeNode(
			fakeContainer{name: "stuck", grace: 5, need: never, unkillable: true},
			fakeContainer{name: "a", grace: 30, need: second},
			fakeContainer{name: "late/b", grace: 30},
		)
		n.mounts = map[string]string{"/stuck": "stuck", "/z": "a"}
		r := n.drain(time.Hour)
		// 5 s of grace, 10 s for the kill, and 20 s for the mount.
		n.require(t, "1s sandbox a", "1s unmount /z", "35s sandbox late/b")
		if err := r.Err(); find(r, "stuck").Outcome != report.Survived || !strings.Contains(err.Error(), "/stuck may still be mounted") || time.Since(n.start) > 36*second {
			t.Errorf("%+v, %v, after %s", find(r, "stuck"), err, time.Since(n.start))
		}
	})
	onFakeClock(t, "cleaning up past a deadline has one allowance", func(t *testing.T) {
		n := newFakeNode(stubborn("stuck"), stubborn("late/stuck"))
		n.drain(5 * time.Minute)
		n.require(t, "0s signal stuck", "5m20s signal late/stuck", "4m50s kill stuck", "5m30s kill late/stuck")
		if took := time.Since(n.start); took.Truncate(10*second) != 6*time.Minute {
			t.Errorf("the drain took %s, want 6m", took)
		}
	})
	onFakeClock(t, "a disk", func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 30, hook: execHook("2s")})
		disk := make(chan struct{})
		defer close(disk)
		var j *journal.Journal
		n.drain(time.Hour, func(d *Drain) {
			j = journal.Open(d.Journal.State(), n.clock(), func(journal.State) { <-disk })
			d.Journal = j
		})
		j.Close()
		// The signal waits a second for the journal.
		n.require(t, "0s hook a", "3s sandbox a")
	})
}

// busyRuntime cannot stop a sandbox until it has caught up, and runs out of its own time if it is asked before.
type busyRuntime struct {
	pod.CRI
	until time.Time
}

func (r busyRuntime) StopPodSandbox(ctx context.Context, request *runtimeapi.StopPodSandboxRequest, options ...grpc.CallOption) (*runtimeapi.StopPodSandboxResponse, error) {
	if time.Now().Before(r.until) {
		return nil, status.Error(codes.DeadlineExceeded, "the shim is slow")
	}
	return r.CRI.StopPodSandbox(ctx, request, options...)
}

func TestABusyRuntimeHasAMinuteToStopASandbox(t *testing.T) {
	for busy, wantStopped := range map[time.Duration]bool{second: true, 55 * second: true, 65 * second: false} {
		onFakeClock(t, busy.String(), func(t *testing.T) {
			n := newFakeNode(fakeContainer{name: "a", grace: 30})
			err := n.drain(time.Hour, func(d *Drain) { d.Runtime.CRI = busyRuntime{n, n.start.Add(busy)} }).Err()
			if stopped := err == nil; stopped != wantStopped {
				t.Errorf("stopped is %t: %v", stopped, err)
			}
		})
	}
}

func TestTheSummaryCountsAKillThatWasNotConfirmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFakeNode(fakeContainer{name: "stuck", grace: 5, need: never, unkillable: true}, fakeContainer{name: "a", grace: 5}).drain(time.Hour)
		const reason = "its grace period of 5s ran out. It was sent SIGKILL, and had not exited 10s later"
		if !strings.HasSuffix(r.Summary(), "1 finished, 1 killed (1 not seen to exit)") || r.SentSIGKILL() != 1 || find(r, "stuck").Reason != reason {
			t.Error(r.Summary(), find(r, "stuck").Reason)
		}
	})
}

func TestAKubeletThatWillNotStopKeepsItsPods(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 30})
		r := n.drain(time.Hour, func(d *Drain) { d.Kubelet = noKubelet{err: errors.New("refused")} })
		if r.Outcome != report.SteppedAside || len(n.events) > 0 || r.TouchedAPod() {
			t.Error(r.Summary(), n.events)
		}
	})
}

func TestAbort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFakeNode(
			fakeContainer{name: "main", pod: "signalled", grace: 30, need: 20 * second},
			fakeContainer{name: "sidecar", pod: "signalled", grace: 30},
			fakeContainer{name: "in-hook", grace: 600, hook: execHook("5m")},
			fakeContainer{name: "late/b", grace: 30},
		)
		n.facts, n.mounts = map[string]plan.Facts{"signalled": {Sidecars: []string{"sidecar"}}}, map[string]string{"/a": "signalled"}
		r := n.drain(time.Hour, func(d *Drain) { d.AskedToAbort = func() bool { return time.Since(n.start) > 5*second } })
		n.require(t, "0s signal main", "20s signal sidecar", "20s sandbox signalled")
		if spared := find(r, "in-hook"); r.Outcome != report.Aborted || spared.Outcome != report.Spared || spared.Hook.Outcome != report.Interrupted ||
			len(n.mounts) != 1 || time.Since(n.start) > 21*second {
			t.Errorf("%s; %+v; %v", r.Summary(), spared, n.events)
		}

		// If the node then goes down, the spared pods are drained, and the hook that was cancelled runs again.
		r = n.drain(time.Hour)
		n.require(t, "0s hook in-hook", "20s hook in-hook")
		if r.Err() != nil || r.Count(report.Finished) != 4 {
			t.Error(r.Summary())
		}
	})
}

func TestSlowCleanupCostsTheNextPhaseNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFakeNode(
			fakeContainer{name: "stuck", grace: 8, need: never, unkillable: true},
			fakeContainer{name: "late/b", grace: 600, need: never},
			fakeContainer{name: "last/c", grace: 600, need: never},
		)
		n.mounts = map[string]string{"/stuck": "stuck"}
		listed, _ := cri.ListPods(t.Context(), n)
		promised := planner.Plan(plan.Live(listed, func(plan.Ref) (plan.Facts, bool) { return plan.Facts{}, true }), nil, 2*time.Minute, plan.Limits{})
		r := n.drain(2*time.Minute, func(d *Drain) {
			d.Cluster, d.APIServerTimeout = &fakeCluster{fakeNode: n, upAt: never, fails: func() error { return nil }}, 3*second
		})
		for _, phase := range promised.Phases[1:] {
			pod := phase.Pods[0]
			if got := n.times("kill", pod.Name)[0] - n.times("signal", pod.Name)[0]; got < time.Duration(pod.Allowance) || time.Duration(find(r, pod.Name).Allowance) != got {
				t.Errorf("%s was promised %s, and got %s", pod.Name, pod.Allowance, got)
			}
		}
	})
}

func TestNoHookBeginsAfterAnAbort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFakeNode(fakeContainer{name: "a", grace: 30, hook: execHook("1s")})
		n.drain(time.Hour, func(d *Drain) {
			// The abort comes while the pod is being taken out of its Services.
			d.Cluster, d.APIServerTimeout = &fakeCluster{fakeNode: n, downAt: second / 10, upAt: never, fails: func() error { return nil }}, 3*second
			d.Kubelet = noKubelet{stopTime: second / 2}
			d.AskedToAbort = func() bool { return time.Since(n.start) > second }
		})
		n.requireNo(t, "hook", "signal")
	})
}
