//go:build e2e

package integration

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/report"
)

func TestFaultsOfTheHandOver(t *testing.T) {
	t.Parallel()
	run := func(script string) func(cluster) { return func(c cluster) { c.Run(script) } }
	slowDriver := func(delay string) func(cluster) {
		return func(c cluster) {
			c.installStorage()
			c.createStatefulSet(withData(pod("db", 60)))
			c.waitForVolume("db")
			c.WriteFile("/var/records/unstage-delay", delay)
		}
	}
	freed := func(c cluster, r *report.Report) bool {
		return slices.ContainsFunc(reportedPod(c.t, r, "db").Attachments, func(a report.Attachment) bool { return a.Free != nil })
	}
	handedOver := func(c cluster, r *report.Report) bool { return reportedPod(c.t, r, "web").HandedOver }
	for name, fault := range map[string]struct {
		// before comes before the power-off, and during while web's hook runs.
		before, during func(cluster)
		// shows says whether the report is that of this fault.
		shows func(cluster, *report.Report) bool
	}{
		"the API server goes half-way": {during: func(c cluster) { c.Forward("") }, shows: func(c cluster, r *report.Report) bool {
			return reportedPod(c.t, r, "web").Eviction.Accepted != nil && !handedOver(c, r)
		}},
		"kubelet is dead": {before: run("systemctl stop kubelet"), shows: handedOver},
		"kubelet is slow to stop": {before: func(c cluster) {
			c.WriteFile("/run/systemd/system/kubelet.service.d/slow.conf", "[Service]\nExecStop=sh -c 'kill -STOP $MAINPID; sleep 80'\n")
			c.Run("systemctl daemon-reload")
		}, shows: func(c cluster, r *report.Report) bool {
			return strings.Contains(strings.Join(r.Notes, ""), "Kubelet may still be running") && handedOver(c, r) &&
				time.Duration(reported(c.t, r, "bare").Began) < 30*time.Second
		}},
		"the driver is slow to unstage": {before: slowDriver("15s"), shows: func(c cluster, r *report.Report) bool {
			return freed(c, r) && c.Record("csi").InOrder("unstaged", "signal")
		}},
		"the drain is killed": {during: run("systemctl kill --kill-who=control -s KILL " + firstUnit), shows: func(c cluster, r *report.Report) bool {
			return r.Takeovers == 1 && handedOver(c, r)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			long(t)
			c := joinCluster(t, idleNode.boot(t))
			c.addPeer()
			c.configure("")
			c.createDeployment(withHook(pod("web", 50, "-need=12s"), 8*time.Second))
			c.create(withHook(pod("bare", 30, "-need=2s"), time.Second))
			c.waitUntilReady("web", "bare")
			if fault.before != nil {
				fault.before(c)
			}
			c.Begin(powerOff)
			if fault.during != nil {
				waitForEvent(c.Node, "web", "hook")
				fault.during(c)
			}
			c.WaitOff()

			for _, name := range []string{"web", "bare"} {
				// Only a hook that was cut off runs again.
				r, takeovers := c.Record(name), lastReport(t, c.Node).Takeovers
				if len(r.All("hook")) > 1+takeovers || !r.Has("hook-done") || r.At("hook-done") > r.At("signal") || !r.InOrder("signal", "done") {
					t.Errorf("%s: %v", name, r)
				}
			}
			if r := lastReport(t, c.Node); r.Err() != nil || time.Duration(r.Took) > 4*time.Minute || !fault.shows(c, r) {
				t.Errorf("%v: %s", r.Err(), must(json.MarshalIndent(r, "", " "))(t))
			}
			c.Forward(c.api.Address)
			c.comeBack("web", "bare")
		})
	}
}

func TestThePowerIsCutAfterTheCordon(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.addPeer()
	c.configure("metricsAddress: 127.0.0.1:9837")
	c.createDeployment(withHook(pod("web", 60), 50*time.Second))
	c.waitUntilReady("web")
	c.Run("sync")
	c.Begin(powerOff)
	waitForEvent(c.Node, "web", "hook")
	c.CutPower()

	// The daemon keeps trying for as long as the API server is away.
	c.Forward("")
	c.PowerOn()
	c.WaitForJournal("Trouble with the API server")
	if !c.node().Spec.Unschedulable {
		t.Error("the Node was not cordoned")
	}
	c.Forward(c.api.Address)
	c.waitUntilSchedulable()
	c.Eventually("only web's replacement is left, and is ready", func() bool {
		web := c.pods("web")
		return len(web) == 1 && web[0].DeletionTimestamp == nil && holds(web[0], corev1.PodReady)
	})

	left := func(value string) {
		c.Eventually("the metric is "+value, func() bool {
			return strings.Contains(c.Try("busybox wget -qO- http://127.0.0.1:9837/metrics").Stdout, "gracebridge_cordon_left "+value)
		})
	}
	c.Run("gracebridge drain --yes")
	left("1")
	requireContains(t, c.Try("gracebridge doctor").Stdout, "cordon-left")
	c.Run("gracebridge resume")
	left("0")
	c.waitUntilSchedulable()

	// An administrator who lifts our cordon and sets another owns that one.
	c.Run("gracebridge drain --yes")
	check(t, c.kubectl("uncordon", "node").Run())
	check(t, c.kubectl("cordon", "node").Run())
	c.Run("gracebridge resume")
	left("0")
	if !c.node().Spec.Unschedulable || c.excluded() {
		t.Errorf("%+v", c.node())
	}
}

func TestPodsThatTheDrainNeverReachedLeaveTheirServices(t *testing.T) {
	t.Parallel()
	long(t)
	c := joinCluster(t, idleNode.boot(t))
	c.configure("")
	c.createDeployment(pod("web", 30))
	c.createService("web")
	c.Eventually("the Service has an endpoint", c.serving)
	c.Shutdown("systemctl kill --kill-who=main -s KILL containerd; systemctl stop containerd; " + powerOff)
	c.Idle()
	c.waitForNode(corev1.ConditionFalse)
	if r := lastReport(t, c.Node); r.Outcome != report.SteppedAside || slices.ContainsFunc(c.pods("web"), func(p corev1.Pod) bool { return holds(p, corev1.PodReady) }) {
		t.Errorf("%s: %+v", r.Summary(), c.pods("web"))
	}
	c.Eventually("the Service has no endpoint", func() bool { return !c.serving() })
}
