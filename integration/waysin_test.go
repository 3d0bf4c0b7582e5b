//go:build e2e

package integration

import (
	"testing"

	"gracebridge/integration/node"
	"gracebridge/internal/node/bridge/survey"
)

var (
	proxyNode     = &shared{setup: setup{proxy: true, counted: true, pods: scoreboardPods()}}
	nriNode       = &shared{setup: setup{nri: true, pods: bridgePods()}}
	crioProxyNode = &shared{setup: setup{runtime: crio, proxy: true, pods: bridgePods()}}
)

// TestWaysIn leaves the proxy on containerd 2 to TestScoreboard, and repair on it to TestRepair.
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
		{name: "containerd 2/NRI", boot: nriNode.boot},
		{name: "containerd 2/wrapper", boot: setup{wrapper: true, pods: pods}.boot},
		{name: "containerd 2/hook", boot: setup{hook: true, pods: pods}.boot, late: true},
		{name: "containerd 2/all at once", boot: setup{proxy: true, nri: true, wrapper: true, hook: true, pods: pods}.boot, long: true},
		{name: "containerd 1.6 and crun/proxy", boot: setup{runtime: containerd16Crun, proxy: true, pods: pods}.boot, long: true},
		{name: "containerd 1.6 and crun/wrapper", boot: setup{runtime: containerd16Crun, wrapper: true, pods: pods}.boot, long: true},
		{name: "containerd 1.6 and crun/hook", boot: setup{runtime: containerd16Crun, hook: true, pods: pods}.boot, late: true, long: true},
		{name: "containerd 1.6 and crun/repair", boot: setup{runtime: containerd16Crun, repair: true, pods: pods}.boot, late: true, long: true},
		{name: "containerd 1.7/proxy", boot: setup{runtime: containerd17, proxy: true, pods: pods}.boot, long: true},
		{name: "containerd 1.7/NRI", boot: setup{runtime: containerd17, nri: true, pods: pods}.boot, long: true},
		{name: "containerd 1.7/wrapper", boot: setup{runtime: containerd17, wrapper: true, pods: pods}.boot, long: true},
		{name: "containerd 1.7/hook", boot: setup{runtime: containerd17, hook: true, pods: pods}.boot, late: true, long: true},
		{name: "containerd 1.7/repair", boot: setup{runtime: containerd17, repair: true, pods: pods}.boot, late: true, long: true},
		{name: "CRI-O/proxy", boot: crioProxyNode.boot, late: true, long: true},
		{name: "CRI-O/NRI", boot: setup{runtime: crio, nri: true, pods: pods}.boot, long: true},
		{name: "CRI-O/wrapper", boot: setup{runtime: crio, wrapper: true, pods: pods}.boot, late: true, long: true},
		{name: "CRI-O/repair", boot: setup{runtime: crio, repair: true, pods: pods}.boot, late: true, long: true},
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
