package trigger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/drain/worker"
	"gracebridge/internal/node/host/systemd"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/testkit/fakeruntime"
	"gracebridge/internal/testkit/fakesystemd"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func requireError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

// fixture is a node below a temporary root, with a runtime that has no pods.
type fixture struct {
	Node
	t           *testing.T
	systemd     *fakesystemd.Manager
	stopRuntime func()
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	// The name of t.TempDir can be too long for a socket.
	root, err := os.MkdirTemp("", "gb")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	f := &fixture{Node: NewNode(config.Default(), config.PathsUnder(root), &logrus.Logger{Out: io.Discard}), t: t, systemd: fakesystemd.New()}
	f.Connect = func(context.Context) (worker.Systemd, error) { return f.systemd, nil }

	socket := f.Paths.Host("/run/containerd/containerd.sock")
	check(t, errors.Join(os.MkdirAll(filepath.Dir(socket), 0o755), os.MkdirAll(f.Paths.RunDir(), 0o755)))
	f.stopRuntime, err = fakeruntime.Serve(cri.Endpoint(socket), &fakeruntime.Runtime{})
	check(t, err)
	t.Cleanup(f.stopRuntime)
	return f
}

func (f *fixture) reports() (all []*report.Report) {
	store := report.Store{Dir: f.Paths.Reports()}
	ids, err := store.IDs()
	check(f.t, err)
	for _, id := range ids {
		r, err := store.Load(id)
		check(f.t, err)
		all = append(all, r)
	}
	return all
}

// leaveJournal stores the journal of a drain that has killed one container.
func (f *fixture) leaveJournal(request kind.Request, outcome report.Outcome) {
	state := journal.Accept(nil, request, journal.Starts{}, f.Clock.Now())
	state.Pods = []journal.Pod{{Sandboxes: []string{"a"}, SandboxesStopped: 1, Containers: []journal.Container{{
		Container: plan.Container{ID: "b"}, Time: &journal.Time{}, End: &journal.End{Outcome: report.Killed, Exited: true},
	}}}}
	check(f.t, report.Store{Dir: f.Paths.Reports()}.Save(state.Report()))
	state.Progress.Outcome = outcome
	check(f.t, f.Store.Save(state))
}

func (f *fixture) byHand() kind.Request {
	return kind.Immediate(f.NewBasis(report.ByHand, plan.InPlace))
}

var powerOff = systemd.Shutdown{Job: 7, PowerOff: true}

func TestNothingIsDrainedUnlessTheSystemIsGoingDown(t *testing.T) {
	f := newFixture(t)
	check(t, f.AtShutdown(t.Context()))
	f.Connect = func(context.Context) (worker.Systemd, error) { return nil, errors.New("no systemd") }
	requireError(t, f.AtShutdown(t.Context()), "no pod is touched")
	if len(f.reports()) > 0 {
		t.Error("a drain began")
	}
}

func TestAShutdownThatFailsEarlyLeavesAReport(t *testing.T) {
	for want, fault := range map[string]func(*fixture){
		"Cannot find the runtime": func(f *fixture) { f.stopRuntime() },
		"expected a label selector": func(f *fixture) {
			f.Config.Phases = []config.Phase{{Name: "a", Match: []config.Rule{{Selector: "a in b"}}}}
		},
	} {
		t.Run(want, func(t *testing.T) {
			f := newFixture(t)
			// Kubelet has run again since an earlier drain.
			f.leaveJournal(f.byHand(), report.Completed)
			f.systemd.KubeletStarted, f.systemd.Going = time.Duration(f.Clock.Now()), powerOff
			fault(f)
			err := f.AtShutdown(t.Context())
			if r := f.reports(); err == nil || len(r) != 2 || r[0].Outcome != report.SteppedAside || !strings.Contains(r[0].Notes[0], want) {
				t.Fatalf("%v; %+v", err, r[0])
			}
			if last, err := journal.HistoryAt(f.Paths).LastToStopPods(); err != nil || last.SentSIGKILL() != 1 {
				t.Errorf("the empty report hides the kill before it: %+v, %v", last, err)
			}
		})
	}
}

func TestASoftRebootEndsWhatWasLeftInRun(t *testing.T) {
	f := newFixture(t)
	f.leaveJournal(kind.Shutdown(kind.Basis{ID: "shutdown-7"}, report.PowerOff, 0, false), report.Completed)
	f.systemd.Booted, f.systemd.Going = time.Duration(f.Clock.Now()), powerOff
	check(t, f.AtShutdown(t.Context()))
	if r := f.reports(); len(r) != 2 || len(r[0].Pods) > 0 || r[0].Shutdown != report.PowerOff {
		t.Errorf("the new boot's drain has no report of its own: %+v", r[0])
	}
	check(t, f.Resume(t.Context()))
}

func TestAReportThatWasNotWrittenIsWrittenByTheNextProcess(t *testing.T) {
	f := newFixture(t)
	f.leaveJournal(kind.Shutdown(kind.Basis{ID: "shutdown-7"}, report.PowerOff, 0, false), report.Completed)
	if r, err := journal.HistoryAt(f.Paths).Load(""); err != nil || r.Outcome != report.Completed {
		t.Errorf("before that: %+v, %v", r, err)
	}
	f.systemd.Going = powerOff
	check(t, f.AtShutdown(t.Context()))
	if r := f.reports(); len(r) != 1 || r[0].Outcome != report.Completed || r[0].Takeovers > 0 {
		t.Errorf("%+v", r[0])
	}
}

func TestAWorkerThatRestartsLateDoesNothing(t *testing.T) {
	f := newFixture(t)
	earlier := f.byHand()
	f.leaveJournal(f.byHand(), report.Completed)
	check(t, f.Serve(t.Context(), earlier))
	if len(f.systemd.Orders) > 0 {
		t.Error(f.systemd.Orders)
	}
}

func TestADamagedJournalDoesNotStopADrain(t *testing.T) {
	f := newFixture(t)
	check(t, os.WriteFile(filepath.Join(f.Paths.RunDir(), "journal.json"), []byte(`{"Pods": [`), 0o600))
	check(t, f.Serve(t.Context(), f.byHand()))
	if f.reports()[0].Outcome != report.Completed {
		t.Error(f.reports()[0])
	}
}

func TestADrainByHandIsRefused(t *testing.T) {
	for want, fault := range map[string]func(*fixture){
		"no container runtime found": func(f *fixture) { f.stopRuntime() },
		"there is no k3s.service":    func(f *fixture) { f.Config.Chosen.KubeletUnit = "k3s.service" },
		"already under way":          func(f *fixture) { f.systemd.Fail = func(string) error { return systemd.ErrUnitExists } },
	} {
		t.Run(want, func(t *testing.T) {
			f := newFixture(t)
			fault(f)
			requireError(t, f.Start(t.Context(), f.byHand()), want)
		})
	}
}

func TestFollowingADrainThatNeverBegan(t *testing.T) {
	f := newFixture(t)
	f.leaveJournal(f.byHand(), report.Completed)
	_, err := f.Follow(t.Context(), f.Clock.Now(), func(*report.Report) { t.Error("it showed an earlier drain") })
	requireError(t, err, "the drain did not begin")
}

func TestResumeAndAbortAreRefused(t *testing.T) {
	f := newFixture(t)
	request := kind.DelayedShutdown(f.NewBasis(report.ByInhibitor, plan.InPlace))
	f.leaveJournal(request, report.Running)
	unlock, err := f.Store.Lock(t.Context())
	check(t, err)
	requireError(t, f.Resume(t.Context()), "resume --abort")
	requireError(t, f.Abort(t.Context()), "shutting down")
	unlock()

	f.systemd.Going = powerOff
	requireError(t, f.Abort(t.Context()), "shutting down")
	f.systemd.Refuse("start kubelet.service")
	requireError(t, f.Resume(t.Context()), "refused")
	if state, _ := f.Store.Load(); state == nil || f.Store.Told(journal.Abort, request) {
		t.Error("a refusal changed the drain")
	}
}

func TestAnAbortDoesNotReachALaterRequest(t *testing.T) {
	f := newFixture(t)
	earlier := f.byHand()
	check(t, f.Abort(t.Context()))
	if !f.Store.Told(journal.Abort, earlier) || f.Store.Told(journal.Abort, f.byHand()) {
		t.Error("the abort applies to the wrong request")
	}
}

// fakeLogind is its own inhibitor lock.
type fakeLogind struct{ preparing, held, kubelet bool }

func (l *fakeLogind) Preparing(context.Context) (bool, error) { return l.preparing, nil }

func (*fakeLogind) StaysOff(context.Context) bool { return false }

func (l *fakeLogind) Delays(_ context.Context, who string) (bool, error) {
	return who == inhibitorName && l.held || who == "kubelet" && l.kubelet, nil
}

func (l *fakeLogind) Delay(context.Context, string, string) (io.Closer, error) {
	l.held = true
	return l, nil
}

func (l *fakeLogind) Close() error {
	l.held = false
	return nil
}

func TestInhibitor(t *testing.T) {
	const spawn, resume = "spawn " + string(worker.Unit), "start " + string(grace.KubeletUnit)
	type step struct {
		change func(*fixture, *fakeLogind)
		held   bool
	}
	begin := func(_ *fixture, l *fakeLogind) { l.preparing = true }
	callOff := func(_ *fixture, l *fakeLogind) { l.preparing = false }
	workerEnds := func(f *fixture, _ *fakeLogind) { delete(f.systemd.Units, worker.Unit) }
	for name, c := range map[string]struct {
		steps  []step
		orders []string
	}{
		"a shutdown that is called off resumes the node": {[]step{{begin, true}, {begin, true}, {workerEnds, false}, {callOff, true}}, []string{spawn, resume}},
		"a drain by hand is waited for, and not undone": {[]step{
			{func(f *fixture, _ *fakeLogind) {
				f.leaveJournal(f.byHand(), report.Running)
				f.systemd.Units[worker.Unit] = "active"
			}, true},
			{begin, true}, {begin, true}, {workerEnds, true}, {workerEnds, false}, {callOff, true},
		}, []string{spawn}},
		"kubelet goes first": {[]step{{func(_ *fixture, l *fakeLogind) { l.kubelet = true }, true}, {begin, false}, {callOff, true}}, nil},
		"one unit is both kubelet and the runtime": {[]step{
			{func(f *fixture, _ *fakeLogind) {
				f.systemd.Processes = map[int]grace.Unit{os.Getpid(): grace.KubeletUnit}
			}, true}, {begin, false},
		}, nil},
		"a drain that cannot start does not hold the shutdown": {[]step{
			{func(f *fixture, _ *fakeLogind) { f.systemd.Refuse(spawn) }, true}, {begin, false},
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			f, logind := newFixture(t), new(fakeLogind)
			i := inhibitor{node: f.Node}
			check(t, i.step(t.Context(), logind))
			for number, s := range c.steps {
				s.change(f, logind)
				check(t, i.step(t.Context(), logind))
				if logind.held != s.held {
					t.Errorf("after step %d the inhibitor is held: %t", number, logind.held)
				}
			}
			if !slices.Equal(f.systemd.Orders, c.orders) {
				t.Errorf("got %q", f.systemd.Orders)
			}
		})
	}
}

func TestAShutdownStopsKubeletUnlessItIsTheRuntimeToo(t *testing.T) {
	for unit, want := range map[grace.Unit]string{grace.KubeletUnit: "[stop kubelet.service]", "containerd.service": "[]"} {
		t.Run(string(unit), func(t *testing.T) {
			f := newFixture(t)
			f.Config.Chosen.KubeletUnit, f.systemd.Going = unit, powerOff
			check(t, f.AtShutdown(t.Context()))
			if fmt.Sprint(f.systemd.Orders) != want {
				t.Error(f.systemd.Orders)
			}
		})
	}
}

func TestAShutdownGoesOnIfKubeletWillNotStop(t *testing.T) {
	f := newFixture(t)
	f.systemd.Going = powerOff
	f.systemd.Refuse("stop kubelet.service")
	check(t, f.AtShutdown(t.Context()))
	if r := f.reports()[0]; r.Outcome != report.Completed || !strings.Contains(r.Notes[0], "Kubelet may still be running") {
		t.Errorf("%+v", r)
	}
}

func TestADrainByHandThatAShutdownOvertakesStillStopsKubelet(t *testing.T) {
	f := newFixture(t)
	f.systemd.Going = powerOff
	check(t, f.Serve(t.Context(), f.byHand()))
	if f.systemd.Units[grace.KubeletUnit] != "inactive" {
		t.Error(f.systemd.Orders)
	}
}

func TestWhenPodsAreHandedOver(t *testing.T) {
	// Each string is for a power-off and a reboot.
	for setting, want := range map[config.HandOver]string{
		config.AtPowerOff: "[true false]", config.Always: "[true true]", config.Never: "[false false]",
	} {
		t.Run(string(setting), func(t *testing.T) {
			f := newFixture(t)
			f.Config.HandOver = setting
			var got []bool
			for _, f.systemd.Going = range []systemd.Shutdown{powerOff, {Job: 8}} {
				check(t, f.AtShutdown(t.Context()))
				state, err := f.Store.Load()
				check(t, err)
				got = append(got, state.Progress.Departure != plan.InPlace)
			}
			if fmt.Sprint(got) != want {
				t.Errorf("got %v", got)
			}
		})
	}
}

func TestANodeIsDrainedUntilKubeletRunsAgain(t *testing.T) {
	f := newFixture(t)
	require := func(when string, want bool) {
		t.Helper()
		if f.Drained(t.Context()) != want {
			t.Errorf("%s: want %t", when, want)
		}
	}
	require("after a boot", false)
	// Kubelet was restarted during the drain, which stopped it afterwards.
	f.leaveJournal(f.byHand(), report.Running)
	f.systemd.KubeletStarted = time.Duration(f.Clock.Now())
	state, _ := f.Store.Load()
	check(t, f.Serve(t.Context(), state.Progress.Request))
	require("after a drain", true)
	f.systemd.KubeletStarted = time.Duration(f.Clock.Now())
	require("after kubelet has started", false)
	f.systemd.Going = powerOff
	require("during a shutdown", true)
}

func TestADrainThatTimedOutLeavesTheNodeInService(t *testing.T) {
	f := newFixture(t)
	f.leaveJournal(f.byHand(), report.TimedOut)
	if f.Drained(t.Context()) {
		t.Error("the node counts as drained, so the daemon would not lift the cordon")
	}
}

func TestResumeStartsTheUnitsThatStoppedWithKubelet(t *testing.T) {
	f := newFixture(t)
	f.systemd.Dependents = []grace.Unit{"broken.service", "dra.service"}
	f.systemd.Refuse("start broken.service")
	check(t, f.Serve(t.Context(), f.byHand()))
	check(t, f.Resume(t.Context()))
	if want := []string{"stop kubelet.service", "start kubelet.service", "start dra.service"}; !slices.Equal(f.systemd.Orders, want) {
		t.Errorf("got %q, want %q", f.systemd.Orders, want)
	}
}

func TestAKubeletThatIsUpheldStaysStoppedUntilResume(t *testing.T) {
	f := newFixture(t)
	f.systemd.Upholds = grace.KubeletUnit
	check(t, f.Serve(t.Context(), f.byHand()))
	check(t, f.Resume(t.Context()))
	if want := []string{"spawn " + string(worker.HoldUnit), "stop kubelet.service", "stop " + string(worker.HoldUnit), "start kubelet.service"}; !slices.Equal(f.systemd.Orders, want) {
		t.Error(f.systemd.Orders)
	}
}

func TestTheResultIsPostedOnce(t *testing.T) {
	type notification struct {
		Node, Text string
		nodeapi.Result
	}
	f, posted := newFixture(t), make(chan notification, 4)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var got notification
		if json.NewDecoder(r.Body).Decode(&got) == nil {
			posted <- got
		}
	}))
	defer server.Close()
	f.Config.Notify.URL, f.Config.NodeName = config.SecretURL(server.URL), "n1"
	check(t, f.Serve(t.Context(), f.byHand()))
	f.systemd.Going = powerOff
	check(t, f.AtShutdown(t.Context()))
	check(t, f.AtShutdown(t.Context()))
	if len(posted) != 1 {
		t.Fatalf("%d posts", len(posted))
	}
	if got := <-posted; got.Node != "n1" || !strings.HasPrefix(got.Text, "Drain of node n1: Completed") || got.Report.ID != f.reports()[0].ID {
		t.Errorf("%+v", got)
	}
}
