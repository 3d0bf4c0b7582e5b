package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/rollout"
)

// result is that of a command with -o json.
func (p *process) result(status int) (r rollout.Result) {
	p.t.Helper()
	p.require(status, "")
	check(p.t, json.Unmarshal(p.stdout.Bytes(), &r))
	return r
}

func stepsIn(r rollout.Result) string {
	var steps []string
	for _, p := range r.Nodes {
		steps = append(steps, p.Node+" "+string(p.Step))
	}
	slices.Sort(steps)
	return strings.Join(steps, ", ")
}

func requireSteps(t *testing.T, r rollout.Result, want string) {
	t.Helper()
	if stepsIn(r) != want {
		t.Fatalf("got %s, want %s; the error is %q", stepsIn(r), want, r.Error)
	}
}

func (f testFleet) requireNoMark() {
	f.t.Helper()
	f.locked(func() {
		for name := range f.podsOn {
			if mark := f.node(name).Annotations[nodeapi.RolloutAnnotation]; mark != "" {
				f.t.Errorf("%s keeps the mark %s", name, mark)
			}
		}
	})
}

func TestAGateIsTriedUntilItPasses(t *testing.T) {
	f, tried := smallFleet(t), filepath.Join(t.TempDir(), "tried")
	f.leaveUnfinished()
	const command = "reboot n0 n2 --yes -o json --before-drain"
	p := f.plugin(command, `printf 'unwell\033[2J\n' >&2; exit 4`, "--timeout", "3s")
	p.require(1, "it was waiting for --before-drain, which has exited with the status 4")
	if requireSteps(t, p.result(1), "n0 waiting, n2 back"); !strings.Contains(p.output(), `n0 | unwell\x1b[2J`) {
		t.Errorf("want its output as text, under the node's name; got:\n%s", p.output())
	}
	f.plugin("status").require(0, "It stopped for this reason: n0: its turn has not come")

	r := f.plugin(command, fmt.Sprintf(`test -e %q || { echo "$NODE" >%[1]q; false; }`, tried)).result(0)
	name, _ := os.ReadFile(tried)
	if got := r.Nodes[0].Commands; string(name) != "n0\n" || len(got) != 1 || got[0].Attempts != 2 || got[0].Status != 0 {
		t.Errorf("got $NODE=%q and %+v, want n0 to pass at its second attempt", name, got)
	}
}

func TestAWindowClosesAndTheSameSelectorContinues(t *testing.T) {
	f := smallFleet(t)
	for _, name := range []string{"n0", "n1"} {
		f.node(name).Labels[nodeapi.RebootRequiredLabel] = "true"
	}
	command := "reboot -l " + nodeapi.RebootRequiredLabel + " --yes --allow-empty --reason CHG-1 "
	// The first node's minute as the canary outlasts the window.
	f.plugin(command+"--start-within 50s --window monday").require(0, "The same command continues with these: n1\n1 of 2 nodes are done.")
	again := f.plugin(command + "--start-within 1h --window monday -o json").result(0)
	if requireSteps(t, again, "n0 back, n1 waiting"); !again.WindowClosed || again.Completed {
		t.Errorf("want the same window still closed; got %+v", again)
	}
	last := f.plugin(command + "--start-within 1h --window tuesday -o json").result(0)
	f.requireNoMark()
	f.plugin(command).require(0, "nothing to do")
	f.plugin("reboot -l "+nodeapi.RebootRequiredLabel+" --yes").require(1, "no node was chosen")

	status := f.plugin("status -o json").result(0)
	for _, r := range []rollout.Result{last, status} {
		requireSteps(t, r, "n0 back, n1 back")
		n0 := r.Nodes[0]
		whole := n0.KernelBefore == "6.1" && n0.KernelAfter == "6.2" && len(n0.Pods.Moved) == 3 && n0.EndedAt.After(n0.StartedAt) && n0.Took > 0
		if !whole || !r.Completed || r.Reason != "CHG-1" || r.By == "" || len(r.Workloads) != 3 || r.Workloads[0].FewestReady < 2 {
			t.Errorf("want the whole record, with the first run's node; got %+v", r)
		}
	}
}

func TestANodeThatWouldCauseAnOutageIsPassedOver(t *testing.T) {
	f := smallFleet(t)
	f.leaveUnfinished()
	// It cannot run twice, as its Deployment has no rolling update.
	f.put("deployments", &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db"}}, watch.Added)
	f.start("db", "n0")
	f.put("nodes", fakeNode("spare"), watch.Added)
	out := f.plugin("reboot -l pool --skip spare --no-outage --yes").require(0, "n0: skipped: the Deployment shop/db would be left with 0")
	if !strings.Contains(out, "spare: skipped: it is named in --skip") {
		t.Error(out)
	}
	f.requireNoMark()
	requireSteps(t, f.plugin("status -o json").result(0), "n0 skipped, n1 back, spare skipped")
}

func TestASecondCommandWaitsAndCancelEndsTheFirst(t *testing.T) {
	f := smallFleet(t)
	f.stalls["n0"] = "yes"
	first := f.plugin("reboot -l pool --yes --reason kernel")
	eventually(t, "n0 is cordoned", func() bool { return f.firstIsCordoned() || first.ended.Load() })
	if running := f.plugin("status -o json").result(0); running.State != rollout.Running || running.Reason != "kernel" {
		t.Errorf("want it running, with its reason; got %+v", running)
	}
	host, _ := os.Hostname()
	f.plugin("drain n1 --yes --timeout 5s").require(1, "n1: next, waiting for the Lease kube-system/gracebridge-rollout, which ")
	if out := f.plugin("cancel --yes").require(0, "n1: cancelled"); !strings.Contains(out, " on "+host) {
		t.Errorf("want the holder named; got:\n%s", out)
	}
	if first.require(1, "the rollout has been cancelled"); f.firstIsCordoned() {
		t.Error("the node that was held is still cordoned")
	}
	f.requireNoMark()
	f.plugin("status").require(0, "It was cancelled: 0 of 3 nodes are done.")
}

func TestCancelPutsBackTheNodeOfAPluginThatHasDied(t *testing.T) {
	f := smallFleet(t)
	f.stalls["n0"] = "yes"
	p := f.plugin("reboot -l pool --yes")
	eventually(t, "n0 is cordoned", func() bool { return f.firstIsCordoned() || p.ended.Load() })
	check(t, p.Process.Signal(syscall.SIGKILL))
	if f.plugin("cancel --yes").require(0, "n0: cancelled"); f.firstIsCordoned() {
		t.Error("the node that was held is still cordoned")
	}
	f.requireNoMark()
}

func TestSeveralNodesAreDrainedAndResumed(t *testing.T) {
	f := smallFleet(t)
	requireSteps(t, f.plugin("drain n0,n1 --yes -o json --timeout 20s").result(0), "n0 drained, n1 drained")
	f.plugin("wait -l pool --timeout 1s").require(1, "error: n1: it has not come back")
	requireSteps(t, f.plugin("resume n0 n1 --yes -o json").result(0), "n0 back, n1 back")
	requireSteps(t, f.plugin("wait -l pool --timeout 2s -o json").result(0), "n0 inService, n1 inService, n2 inService")
}

func TestADamagedRecordHidesNoOther(t *testing.T) {
	f := smallFleet(t)
	entry := `{"formatVersion": 1, "rollout": "r", "by": "\u001b[2J", "updated": "2026-01-01T00:00:00%s", "node": {"step": "back"}}`
	for name, text := range map[string]string{"n0": "{", "n1": fmt.Sprintf(entry, "+24:00"), "n2": fmt.Sprintf(entry, "Z")} {
		f.node(name).Annotations[nodeapi.TurnAnnotation] = text
	}
	requireSteps(t, f.plugin("status -o json").result(0), "n2 back")
	f.plugin("status").require(0, `by \x1b[2J`)
	f.plugin("status n0").require(1, "no rollout is on record")
}
