package main

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/rollout"
	"gracebridge/internal/term"
)

// asPlugin makes the test's binary the plugin, so that it can be killed.
const asPlugin = "GRACEBRIDGE_TEST_PLUGIN"

func TestMain(m *testing.M) {
	if os.Getenv(asPlugin) != "" {
		main()
	}
	m.Run()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(5 * time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatal("it never happened that ", what)
		}
	}
}

// process is one run of the plugin.
type process struct {
	*exec.Cmd
	t              testing.TB
	stdout, stderr bytes.Buffer
	ended          atomic.Bool
}

// startPlugin takes words that are separated by spaces, and then any that have white space of their own.
func startPlugin(t testing.TB, kubeconfig, words string, more ...string) *process {
	args := slices.Concat([]string{"--kubeconfig", kubeconfig, "--cache-dir", t.TempDir()}, strings.Fields(words), more)
	p := &process{Cmd: exec.CommandContext(t.Context(), os.Args[0], args...), t: t}
	p.Env, p.Stdout, p.Stderr, p.WaitDelay = append(os.Environ(), asPlugin+"=1"), &p.stdout, &p.stderr, time.Second
	check(t, p.Start())
	go func() {
		_ = p.Wait()
		p.ended.Store(true)
	}()
	return p
}

func (p *process) output() string { return p.stdout.String() + p.stderr.String() }

func (p *process) lastWords() string { return p.output()[max(0, len(p.output())-3000):] }

// require waits for the process to end, and returns all that it has printed.
func (p *process) require(status int, want string) string {
	p.t.Helper()
	eventually(p.t, "the plugin has ended", p.ended.Load)
	if p.ProcessState.ExitCode() != status || !strings.Contains(p.output(), want) {
		p.t.Fatalf("want the status %d and %q; got %d and:\n%s", status, want, p.ProcessState.ExitCode(), p.lastWords())
	}
	return p.output()
}

// testFleet can be changed without its lock only until the first plugin has started.
type testFleet struct {
	*fakeFleet
	t          *testing.T
	kubeconfig func() string
}

func smallFleet(t *testing.T) testFleet {
	t.Parallel()
	f := newFakeFleet(3, 3)
	return testFleet{f, t, sync.OnceValue(func() string { return f.serve(t) })}
}

func (f testFleet) plugin(words string, more ...string) *process {
	return startPlugin(f.t, f.kubeconfig(), words, more...)
}

func (f *fakeFleet) fail(fault func(http.ResponseWriter, *http.Request) bool) { f.fault.Store(&fault) }

func (f *fakeFleet) firstIsCordoned() (cordoned bool) {
	f.locked(func() { cordoned = f.node("n0").Spec.Unschedulable })
	return cordoned
}

// leaveUnfinished is a rollout that has rebooted n2, and not n0. The run that continues it needs no canary.
func (f *fakeFleet) leaveUnfinished() {
	f.node("n2").Annotations[nodeapi.RebootsAnnotation] = `[{"rollout": "r", "back": true}]`
	f.node("n0").Annotations[nodeapi.RolloutAnnotation] = `{"formatVersion": 1, "rollout": "r", "began": "2026-01-01T00:00:00Z", "bootID": "1"}`
}

func isWrite(r *http.Request) bool { return r.Method != http.MethodGet && r.FormValue("dryRun") == "" }

func TestNamesAsPeopleGiveThem(t *testing.T) {
	f := smallFleet(t)
	out := f.plugin("reboot -l pool --dry-run=client", "--skip", "\ufeffn0\r\nnode/n2\n").require(0, "1. n1")
	if strings.Contains(out, "2. ") {
		t.Errorf("want only n1; got:\n%s", out)
	}
	f.plugin("reboot node/n0,n1 --max-unavailable 010").require(1, "Reboot 2 nodes, 10 at a time?")
	f.plugin("poweroff gone").require(1, "the node gone was not found")
	f.plugin("drain Node/n0 --ignore-daemonsets --yes").require(0, "n0: drained")
}

func TestAnAPIServerThatIsSilentFromTheStart(t *testing.T) {
	f := smallFleet(t)
	f.fail(func(_ http.ResponseWriter, r *http.Request) bool {
		<-r.Context().Done()
		return true
	})
	for _, command := range []string{"reboot n0 --yes", "resume n0 --yes", "wait n0"} {
		requireWithinAMinute(t, f.plugin(command+" --timeout 1s"), "has not answered")
	}
}

// requireWithinAMinute tells --timeout from the two minutes for which any one request may wait.
func requireWithinAMinute(t *testing.T, p *process, want string) {
	t.Helper()
	began := time.Now()
	if p.require(1, want); time.Since(began) > time.Minute {
		t.Errorf("it took %s", time.Since(began))
	}
}

func TestALoginThatHangs(t *testing.T) {
	t.Parallel()
	kubeconfig := filepath.Join(t.TempDir(), "config")
	check(t, os.WriteFile(kubeconfig, []byte(`current-context: a
contexts: [{name: a, context: {cluster: a, user: a}}]
clusters: [{name: a, cluster: {server: "https://127.0.0.1:1"}}]
users: [{name: a, user: {exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: sh,
  args: [-c, 'while kill -0 $PPID; do sleep 1; done']}}}]`), 0o600))
	requireWithinAMinute(t, startPlugin(t, kubeconfig, "reboot n0 --yes --timeout 1s"), "the login to it, has not answered")
}

func TestCredentialsThatExpire(t *testing.T) {
	f := smallFleet(t)
	f.fail(func(w http.ResponseWriter, _ *http.Request) bool {
		return f.firstIsCordoned() && reply(w, &apierrors.NewUnauthorized("the token has expired").ErrStatus) > 0
	})
	requireWithinAMinute(t, f.plugin("drain n0 --yes --timeout 8s"), "the token has expired")
}

func TestAProxysErrorPageIsNoDeletedNode(t *testing.T) {
	f := smallFleet(t)
	f.fail(func(w http.ResponseWriter, r *http.Request) bool {
		isLost := f.requests.Load() == 2 || f.requests.Load() == 3
		if isLost {
			http.NotFound(w, r)
		}
		return isLost
	})
	f.plugin("wait n0 --timeout 10s").require(0, "in service, and has not rebooted")
}

func TestAWebhooksDenialEndsTheRollout(t *testing.T) {
	f := smallFleet(t)
	denial := &metav1.Status{Status: metav1.StatusFailure, Code: http.StatusBadRequest, Message: `admission webhook "freeze" denied the request`}
	deny := func(applies func(*http.Request) bool) {
		f.fail(func(w http.ResponseWriter, r *http.Request) bool {
			return r.Method == http.MethodPatch && applies(r) && reply(w, denial) > 0
		})
	}
	deny(func(*http.Request) bool { return true })
	f.plugin("drain n0 --dry-run").require(1, `blocks: the API server would refuse its request: admission webhook "freeze"`)
	deny(isWrite)
	requireWithinAMinute(t, f.plugin("drain n0 --yes"), `n0: admission webhook "freeze"`)
}

func TestAnAPIServerThatTakesThreeSeconds(t *testing.T) {
	f := smallFleet(t)
	f.fail(func(http.ResponseWriter, *http.Request) bool {
		time.Sleep(3 * time.Second)
		return false
	})
	f.plugin("drain n0 --yes --timeout 2m").require(0, "n0: drained")
}

func TestAnOperatorsClockThatIsWrong(t *testing.T) {
	f := smallFleet(t)
	theirs := func() time.Time { return time.Now().Add(-time.Hour) }
	for name := range f.podsOn {
		f.node(name).Status.Conditions[1].LastHeartbeatTime.Time = theirs()
	}
	f.fail(func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("Date", theirs().UTC().Format(http.TimeFormat))
		return false
	})
	f.plugin("nodes --check").require(0, "yes")
	f.plugin("reboot n0 --dry-run").require(0, "this machine's clock is 1h")
}

func TestANodesAnswerForgesNoLine(t *testing.T) {
	f := smallFleet(t)
	f.why["n0"] = "no\n3 of 3 nodes are done."
	if out := f.plugin("reboot -l pool --yes").require(1, "0 of 3 nodes are done."); strings.Contains(out, "\n3 of 3") {
		t.Error(out)
	}
}

func TestCtrlCKeepsAnEarlierFailureAndPutsTheNodeBack(t *testing.T) {
	f := smallFleet(t)
	f.leaveUnfinished()
	f.put("nodes", fakeNode("spare"), watch.Added)
	f.stalls["n0"], f.why["n1"] = "yes", "its disk is full"
	p := f.plugin("reboot n0 n1 n2 --max-unavailable 2 --yes")
	eventually(t, "n1 has failed", func() (failed bool) {
		f.locked(func() { failed = nodeapi.Read(f.node("n1"), time.Now()).Answer.Status == nodeapi.Failed })
		return failed || p.ended.Load()
	})
	// Two renewals of the Lease leave it the time to see that.
	var renewed atomic.Bool
	f.fail(func(_ http.ResponseWriter, r *http.Request) bool {
		renewed.CompareAndSwap(false, r.Method == http.MethodPut)
		return false
	})
	eventually(t, "it has renewed its Lease since", func() bool { return renewed.Swap(false) || p.ended.Load() })
	eventually(t, "and once more", func() bool { return renewed.Load() || p.ended.Load() })
	check(t, p.Process.Signal(syscall.SIGINT))
	if p.require(1, "error: n1: its disk is full\nerror: interrupted"); f.firstIsCordoned() {
		t.Error("the node that was held is still cordoned")
	}
}

func TestANodeThatIsDeletedDuringItsTurnIsGone(t *testing.T) {
	f := smallFleet(t)
	f.leaveUnfinished()
	f.stalls["n0"] = "yes"
	p := f.plugin("reboot -l pool --yes")
	eventually(t, "n0 is cordoned", func() bool { return f.firstIsCordoned() || p.ended.Load() })
	f.locked(func() {
		gone := f.node("n0").DeepCopy()
		for _, name := range slices.Clone(f.podsOn["n0"]) {
			f.replace(f.collections["pods"].objects[name].DeepCopyObject().(*corev1.Pod))
		}
		delete(f.podsOn, "n0")
		f.put("nodes", gone, watch.Deleted)
	})
	if out := p.require(0, "n0: no longer exists"); !strings.Contains(out, "n1: back") {
		t.Error(out)
	}
}

func TestTheLiveLines(t *testing.T) {
	b := &board{out: term.Terminal{Width: 40}, done: 2, total: 10}
	b.live = []rollout.Progress{{Node: "n0", Step: rollout.Moving, Detail: "shop/web-1, as its eviction was refused: The disruption budget checkout needs 2"}}
	lines := b.liveLines(90 * time.Second)
	tooLong := slices.ContainsFunc(lines, func(line string) bool { return len(line) >= 40 })
	if lines[0] != "2 of 10 nodes done after 1m30s" || !strings.Contains(strings.Join(lines, ""), "budget checkout") || tooLong {
		t.Errorf("want a count, a clock and the budget's name, in lines that fit; got %q", lines)
	}
}

// BenchmarkRolloutAtScale has a fixed --max-unavailable, so the larger rollout also takes ten times as long.
func BenchmarkRolloutAtScale(b *testing.B) {
	type cost struct{ bytes, requests, seconds, mebibytes float64 }
	measure := func(nodes int, args string) cost {
		f := newFakeFleet(nodes, 30)
		p := startPlugin(b, f.serve(b), "reboot -l pool --max-unavailable 10 "+args)
		var peak float64
		for !p.ended.Load() {
			// The peak that the kernel reports at the exit includes that of the process which started it.
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
			if _, rest, found := strings.Cut(string(status), "VmHWM:"); found {
				_, _ = fmt.Sscan(rest, &peak)
			}
			time.Sleep(20 * time.Millisecond)
		}
		p.require(0, fmt.Sprintf("\n%d. n", nodes))
		cpu := p.ProcessState.UserTime() + p.ProcessState.SystemTime()
		return cost{float64(f.bytes.Load()), float64(f.requests.Load()), cpu.Seconds(), peak / 1024}
	}
	for name, args := range map[string]string{"dry-run": "--dry-run", "rollout": "--yes"} {
		small, large := measure(100, args), measure(1000, args)
		b.Logf("%s: 100 nodes: %+v; 1,000 nodes: %+v", name, small, large)
		b.ReportMetric(large.bytes/small.bytes, name+"-bytes-ratio")
		b.ReportMetric(large.requests/small.requests, name+"-requests-ratio")
		b.ReportMetric(large.seconds/small.seconds, name+"-cpu-ratio")
		b.ReportMetric(large.mebibytes, name+"-MiB")
	}
}

func TestAKillAtTheLastNodeDoesNotEndTheRollout(t *testing.T) {
	f := smallFleet(t)
	f.leaveUnfinished()
	f.kills = 1
	f.plugin("reboot n0 n2 --yes").require(1, "n0: its drain killed 1")
	f.plugin("reboot n0 n2 --yes").require(0, "This continues the rollout")
	f.locked(func() {
		if n0 := f.node("n0"); n0.Status.NodeInfo.BootID != "11" || n0.Annotations[nodeapi.RolloutAnnotation] != "" {
			t.Errorf("want one reboot, and no mark left; got %+v", n0)
		}
	})
}

func TestAKillOnTheControlPlaneFailsAPowerOff(t *testing.T) {
	f := smallFleet(t)
	f.kills, f.node("n0").Labels["node-role.kubernetes.io/control-plane"] = 1, ""
	f.plugin("poweroff --all --skip n1,n2 --yes").require(1, "n0: its drain killed 1")
}

func TestANodeOfTheControlPlaneWaitsForTheOthersEtcd(t *testing.T) {
	f := smallFleet(t)
	f.leaveUnfinished()
	for _, name := range []string{"n0", "n1"} {
		f.node(name).Labels["node-role.kubernetes.io/control-plane"] = ""
	}
	etcd := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "etcd-n1", UID: "etcd"}}
	etcd.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: ""}
	etcd.Spec.NodeName, etcd.Spec.Containers = "n1", []corev1.Container{{Name: "etcd"}}
	f.put("pods", etcd.DeepCopy(), watch.Added)
	f.plugin("reboot n0 n2 --yes --timeout 5s").require(1, "waiting for this to change: kube-system/etcd-n1 is not ready on n1")

	etcd.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	f.locked(func() { f.put("pods", etcd, watch.Modified) })
	f.plugin("reboot n0 n2 --yes").require(0, "n0: back")
}
