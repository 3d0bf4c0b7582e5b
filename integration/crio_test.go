//go:build e2e

package integration

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/integration/node"
	"gracebridge/internal/node/bridge/survey"
	"gracebridge/internal/report"
)

func TestConmonOutlivesItsContainer(t *testing.T) {
	t.Parallel()
	long(t)
	for name, script := range map[string]string{
		"in the drain":        powerOff,
		"without a drain":     "systemctl stop gracebridge-drain; " + powerOff,
		"unless it is killed": "pkill -KILL -f '^[^ ]*conmon .*k8s_late'; " + powerOff,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The test node's default stop timeout is 10 s.
			n := setup{runtime: crio, drain: true, nri: true, pods: []*corev1.Pod{pod("late", 60, "-need=25s", "-chatty")}, files: node.Files{
				"/etc/crio/crio.conf.d/monitor.conf": node.Text("[crio.runtime.runtimes.runc]\nruntime_path = \"/usr/local/bin/runc\"\nmonitor_cgroup = \"pod\"\n"),
			}}.boot(t)
			waitForScopes(t, n, 1, survey.InForce)
			requireContains(t, property(n, strings.Replace(string(status(t, n)["late"].Scope), "crio-", "crio-conmon-", 1), "Slice"), "kubepods")
			n.Shutdown(script)
			if name == "unless it is killed" {
				if late := reported(t, lastReport(t, n), "late"); late.Outcome != report.Unknown {
					t.Errorf("got %+v, want an unknown exit status", late)
				}
			} else if late := n.Record("late"); !late.InOrder("signal", "done") || !strings.Contains(containerLog(n, "late"), "last words") {
				t.Errorf("want the pod to finish, and its last words in its log; got %v", late)
			}
		})
	}
}
