//go:build e2e

package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/integration/node"
	"gracebridge/internal/report"
)

// inLastPhase labels a static pod so that the default phases stop it after the others.
func inLastPhase(p *corev1.Pod) *corev1.Pod {
	p.Labels = map[string]string{"component": "etcd"}
	return p
}

func waitForEvent(n *node.Node, name, event string) {
	n.Eventually(name+" has recorded "+event, func() bool { return n.Record(name).Has(event) })
}

func TestAStoppedDrainRobsNoLaterPod(t *testing.T) {
	t.Parallel()
	long(t)
	n := idleNode.boot(t)
	addPods(t, n, pod("first", 600, "-stubborn"), inLastPhase(pod("last", 60, "-need=15s")))
	n.Run("gracebridge drain --yes --budget 40s --wait=false")
	waitForEvent(n, "first", "signal")
	n.Run("systemctl stop gracebridge-drain-now")
	time.Sleep(45 * time.Second)
	n.Shutdown("systemctl reboot")
	if first, last := n.Record("first"), n.Record("last"); len(first.All("signal")) != 1 || !last.InOrder("signal", "done") {
		t.Errorf("the first pod had %d signals; the last: %v", len(first.All("signal")), last)
	}
}

func TestTheRuntimeFailsInMidShutdown(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault string
		// ended is the outcome of the containers that exit by themselves. Only the runtime knows an exit code.
		ended report.Outcome
	}{
		"for 12 s": {"kill -STOP $pid; sleep 12; kill -CONT $pid", report.Finished},
		"for good": {"kill -KILL $pid", report.Unknown},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			long(t)
			n := idleNode.boot(t)
			last := inLastPhase(pod("last", 60, "-need=2s"))
			last.Spec.Containers[0].Image = node.SignalImage
			addPods(t, n, withHook(pod("hooked", 90), 25*time.Second), pod("stopping", 90, "-need=25s"), last, inLastPhase(pod("stubborn", 3, "-stubborn")))
			runtime := property(n, "containerd", "MainPID")
			n.Begin(powerOff)
			waitForEvent(n, "stopping", "signal")
			waitForEvent(n, "hooked", "hook")
			n.Run("pid=" + runtime + "; " + c.fault)
			n.WaitOff()

			for _, name := range []string{"hooked", "stopping", "last"} {
				if r := n.Record(name); !r.InOrder("signal", "done") {
					t.Error(name, r)
				}
			}
			if r := n.Record("hooked"); !r.InOrder("hook", "hook-done", "signal") {
				t.Error("the hook was cut off:", r)
			}
			if r := n.Record("last"); r.At("signal user defined signal 1") < max(n.Record("stopping").End(), n.Record("hooked").End()) {
				t.Error("the last phase did not get its own stop signal, after the others:", r)
			}
			if r := lastReport(t, n); r.Outcome != report.Completed || r.Count(c.ended) != 4 || reported(t, r, "stubborn").Outcome != report.Killed {
				t.Error(r.Summary(), r.Notes)
			}
		})
	}
}

func TestAnUnmountThatWasInterruptedIsTriedAgain(t *testing.T) {
	t.Parallel()
	long(t)
	n := storageNode.boot(t)
	reader := nfsWriter(60)
	reader.Spec.Containers[0].Args = []string{"-name", "writer"}
	addPods(t, n, reader)
	// The flush must still hang when the drain is stopped. TestDeadNFSServer shows one that times out.
	n.WriteFile(configFile, strings.Replace(storageNode.config, "15s", "2m", 1))
	n.Run("pkill -STOP -f -- '-name storag[e]'; gracebridge drain --yes --wait=false")
	n.Eventually("the flush before the unmount hangs", func() bool { return n.Try("pgrep -f 'flush-volum[e]'").Status == 0 })
	n.Run("systemctl stop gracebridge-drain-now; pkill -CONT -f -- '-name storag[e]'")
	n.Shutdown(powerOff)
	r := lastReport(t, n)
	if len(r.Volumes) != 2 || slices.ContainsFunc(r.Volumes, func(v *report.Volume) bool { return v.Outcome != report.Succeeded }) {
		t.Error(len(r.Volumes), "volumes:", r.Err())
	}
}

func TestTakingADrainBack(t *testing.T) {
	t.Parallel()
	n := idleNode.boot(t)
	addPods(t, n, pod("stopping", 90, "-need=25s"), withHook(pod("hooked", 600), 10*time.Minute), inLastPhase(pod("last", 60)))
	last := running(t, n, containerdSocket, "last").GetId()
	requireRefusal(t, n, "echo n | gracebridge drain", "Stop kubelet and the 4 pods on node node,", "nothing was stopped")

	// A shell starts a background command with SIGINT ignored, unless it has job control.
	interrupted := n.Try("exec 2>&1; env --default-signal gracebridge drain --yes & until grep -q signal " + node.RecordDir + "/stopping; do sleep 0.5; done; kill -INT $!; wait $!")
	requireContains(t, interrupted.Stdout, "the drain goes on")
	waitForEvent(n, "hooked", "hook")
	requireRefusal(t, n, "gracebridge resume", "resume --abort")

	requireContains(t, n.Run("gracebridge resume --abort"), "Aborted after", "Started kubelet.service")
	requireContains(t, n.ReadFile(node.RecordDir+"/stopping"), " done\n")
	waitForRestart(n, "stopping", "idle")
	if n.Record("hooked").Has("signal") || n.Record("last").Has("signal") || running(t, n, containerdSocket, "last").GetId() != last {
		t.Error("a pod that had no signal was not spared:", n.Record("hooked"), n.Record("last"))
	}
}
