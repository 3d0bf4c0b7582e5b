//go:build e2e

package integration

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/deploy"
	"gracebridge/integration/node"
	"gracebridge/internal/survey"
)

var (
	proxyNode     = &shared{setup: setup{proxy: true, pods: scoreboardPods()}}
	nriNode       = &shared{setup: setup{nri: true, pods: bridgePods()}}
	crioProxyNode = &shared{setup: setup{runtime: crio, proxy: true, pods: bridgePods()}}
)

func status(t testing.TB, n *node.Node, flags ...string) map[string]survey.Container {
	t.Helper()
	return byContainer(decode[struct{ Containers []survey.Container }](t, n.Run("gracebridge status -o json "+strings.Join(flags, " "))).Containers)
}

func byContainer(rows []survey.Container) map[string]survey.Container {
	named := map[string]survey.Container{}
	for _, row := range rows {
		named[row.Container] = row
	}
	return named
}

// waitForScopes waits until that many containers run, and all are in that state.
func waitForScopes(t testing.TB, n *node.Node, count int, state survey.ScopeState) {
	t.Helper()
	var rows []survey.Container
	defer func() {
		if t.Failed() {
			t.Logf("%+v", rows)
		}
	}()
	n.Eventually("every scope is "+string(state), func() bool {
		rows = slices.Collect(maps.Values(status(t, n)))
		return len(rows) >= count && !slices.ContainsFunc(rows, func(row survey.Container) bool { return row.State != state })
	})
}

func TestWaysIn(t *testing.T) {
	t.Parallel()
	pods := bridgePods()
	for _, way := range []struct {
		name string
		boot func(testing.TB) *node.Node
		// late is a way that learns of a scope only once it exists, and so reloads.
		late bool
		long bool
	}{
		{name: "containerd 2/proxy", boot: proxyNode.boot},
		{name: "containerd 2/NRI", boot: nriNode.boot},
		{name: "containerd 2/wrapper", boot: setup{wrapper: true, pods: pods}.boot},
		{name: "containerd 2/hook", boot: setup{hook: true, pods: pods}.boot, late: true},
		{name: "containerd 2/all at once", boot: setup{proxy: true, nri: true, wrapper: true, hook: true, pods: pods}.boot, long: true},
		{name: "containerd 1.6 and crun/proxy", boot: setup{runtime: containerd1Crun, proxy: true, pods: pods}.boot, long: true},
		{name: "containerd 1.6 and crun/wrapper", boot: setup{runtime: containerd1Crun, wrapper: true, pods: pods}.boot, long: true},
		{name: "CRI-O/proxy", boot: crioProxyNode.boot, late: true, long: true},
		{name: "CRI-O/NRI", boot: setup{runtime: crio, nri: true, pods: pods}.boot, long: true},
		{name: "CRI-O/hook", boot: setup{runtime: crio, hook: true, pods: pods}.boot, late: true, long: true},
	} {
		t.Run(way.name, func(t *testing.T) {
			t.Parallel()
			if way.long {
				long(t)
			}
			n := way.boot(t)
			waitForScopes(t, n, len(pods), survey.InForce)
			// With no reload it was the way in, and not repair, that did it.
			if count := reloads(n); !way.late && count > 0 || count >= len(pods) {
				t.Errorf("systemd reloaded %d times", count)
			}
			n.Shutdown(powerOff)
			requireScore(t, n, bridgeOutcomes)
		})
	}
}

func TestRepair(t *testing.T) {
	t.Parallel()
	n := bareNode.boot(t)
	n.WriteFile(unitDir+"/gracebridge.service", string(must(deploy.Files.ReadFile("systemd/gracebridge.service"))(t)))
	n.Run("ln " + unpacked + " /usr/bin/")
	count := len(scoreboardPods())
	waitForScopes(t, n, count, survey.Differs)
	before := status(t, n)
	if slow := before["slow"]; slow.Protected || !strings.Contains(slow.Reason, "timeout is 10s, not 1m0s") {
		t.Errorf("on a stock node: %+v", slow)
	}
	if rows := status(t, n, "-n kube-system"); len(rows) != 0 {
		t.Errorf("in another namespace: %+v", rows)
	}

	const orphan = "/run/systemd/system/cri-containerd-dead.scope.d"
	n.WriteFile(orphan+"/50-gracebridge.conf", "")
	n.WriteFile(configFile, "liveReload: false\n")
	n.Run("touch -d '1 hour ago' " + orphan + "/*; systemctl start gracebridge")
	waitForScopes(t, n, count, survey.PendingReload)
	time.Sleep(5 * time.Second)
	if n.Run("test ! -e " + orphan); reloads(n) != 0 {
		t.Error("systemd reloaded, with liveReload: false")
	}

	n.Run("systemctl stop gracebridge; rm " + configFile)
	addPods(t, n, pod("unseen", 77))
	// A drop-in of the administrator's outranks ours, so this fix cannot take.
	overruled := string(before["signal"].Scope)
	n.WriteFile("/run/systemd/system/"+overruled+".d/90-site.conf", "[Scope]\nTimeoutStopSec=5\n")
	start := time.Now()
	n.Run("systemctl start gracebridge")
	n.WaitForJournal("Reloaded systemd")
	t.Logf("protected %s after the daemon was asked to start", time.Since(start))

	for name, row := range status(t, n) {
		if row.Protected == (name == "signal") || name != "unseen" && row.ID != before[name].ID {
			t.Errorf("%s: %+v, was %+v", name, row, before[name])
		}
	}
	n.Run("systemctl restart gracebridge")
	time.Sleep(15 * time.Second)
	if count := reloads(n); count != 1 {
		t.Errorf("systemd reloaded %d times, want once", count)
	}
	n.Shutdown(powerOff)
	requireScore(t, n, bridgeOutcomes)
}

func TestNRINeverHoldsUpTheRuntime(t *testing.T) {
	t.Parallel()
	long(t)
	n := nriNode.boot(t)
	registrations := func() int { return strings.Count(n.Journal(), "Registered with NRI") }

	n.Run("systemctl kill -s STOP gracebridge")
	addPods(t, n, pod("missed", 77))
	missed := running(t, n, containerdSocket, "missed")
	requireProperties(t, n, containerdScope(missed.GetId()), "TimeoutStopUSec=10s")
	n.Run("systemctl kill -s CONT gracebridge")
	waitForScopes(t, n, len(nriNode.pods)+1, survey.InForce)

	client := dialCRI(t, n, containerdSocket)
	slowStop := make(chan error, 1)
	stubborn := running(t, n, containerdSocket, "stubborn")
	go func() {
		_, err := client.StopContainer(t.Context(), &runtimeapi.StopContainerRequest{ContainerId: stubborn.GetId(), Timeout: 600})
		slowStop <- err
	}()
	n.Eventually("the slow stop has begun", func() bool { return n.Record("stubborn").Has("signal") })
	n.Run("systemctl restart gracebridge")
	addPods(t, n, pod("meanwhile", 77))
	must(client.StopContainer(t.Context(), &runtimeapi.StopContainerRequest{ContainerId: missed.GetId(), Timeout: 30}))(t)
	if len(slowStop) > 0 || registrations() != 1 {
		t.Errorf("other containers waited for the slow stop, or the plugin registered during it (%d times in all)", registrations())
	}

	n.Run("systemctl restart containerd")
	n.Eventually("the plugin registers with the new runtime", func() bool { return registrations() == 2 })
}

func TestKubeletStatsAreTheSameThroughTheProxy(t *testing.T) {
	t.Parallel()
	long(t)
	for name, base := range map[string]*shared{"containerd": proxyNode, "CRI-O": crioProxyNode} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := base.boot(t)
			// cAdvisor can miss a container that starts while it runs, whatever the endpoint.
			n.Run("systemctl restart kubelet")
			proxied := podSeries(t, n, len(base.pods))
			n.Run("sed -i s," + base.runtime.proxySocket() + "," + base.runtime.socket() + ", " + kubeletConfig + "; systemctl restart kubelet")
			var direct map[string]bool
			// Kubelet fills some figures in on timers of its own.
			for range 20 {
				if direct = podSeries(t, n, len(base.pods)); maps.Equal(direct, proxied) {
					return
				}
				time.Sleep(2 * time.Second)
			}
			for series := range direct {
				if !proxied[series] {
					t.Error("only direct:", series)
				}
				delete(proxied, series)
			}
			t.Error("only proxied:", proxied)
		})
	}
}

var sampleValue = regexp.MustCompile(`\} .*`)

// podSeries is the shape of what kubelet reports of the pods, without the numbers.
func podSeries(t *testing.T, n *node.Node, pods int) map[string]bool {
	var series map[string]bool
	n.Eventually("kubelet has figures for every container", func() bool {
		get := func(path string) string { return n.Try("busybox wget -qO- http://127.0.0.1:10255" + path).Stdout }
		var summary struct {
			Pods []struct{ Containers []map[string]json.RawMessage }
		}
		_ = json.Unmarshal([]byte(get("/stats/summary")), &summary)
		series = map[string]bool{}
		complete := 0
		for _, p := range summary.Pods {
			for _, c := range p.Containers {
				for field := range c {
					series[string(c["name"])+" "+field] = true
				}
				if c["rootfs"] != nil && c["cpu"] != nil {
					complete++
				}
			}
		}
		named := 0
		for line := range strings.Lines(get("/metrics/cadvisor")) {
			// A container gets these series only once it has touched a disk.
			if strings.Contains(line, `namespace="default"`) && !strings.Contains(line, "device=") {
				series[sampleValue.ReplaceAllString(line, "}")] = true
				if strings.HasPrefix(line, "container_last_seen") && !strings.Contains(line, `container=""`) && !strings.Contains(line, `container="POD"`) {
					named++
				}
			}
		}
		return complete == pods && named == pods
	})
	if len(series) == 0 {
		t.Fatal("no series")
	}
	return series
}
