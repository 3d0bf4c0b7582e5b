//go:build e2e

package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/node/bridge/survey"
)

func TestFaultsUnderPodChurn(t *testing.T) {
	t.Parallel()
	long(t)
	n := proxyNode.boot(t)
	before := status(t, n)

	var alive []*corev1.Pod
	for round := range 20 {
		if round%4 == 0 {
			p := pod(fmt.Sprint("churn-", round), int64(100+round))
			n.WriteFile(manifestPath(p), manifest(t, p))
			alive = append(alive, p)
			if len(alive) > 2 {
				n.Run("rm " + manifestPath(alive[0]))
				alive = alive[1:]
			}
		}
		n.Eventually("there is a daemon to kill", func() bool { return n.Try("systemctl kill --kill-who=main -s KILL gracebridge").Status == 0 })
		switch round {
		case 5:
			n.Run("systemctl restart containerd")
		case 10:
			n.Run("systemctl restart dbus")
		case 15:
			n.Run("systemctl daemon-reexec")
		}
		// Unevenly, so that the kills fall at different points of a pod's start.
		n.Wait(time.Duration(1+round%3) * 1500 * time.Millisecond)
	}
	waitForPods(n, alive...)
	waitForScopes(t, n, len(before)+len(alive), survey.InForce)

	after := status(t, n)
	for name, row := range before {
		if after[name].ID != row.ID || n.Record(name).Has("signal") {
			t.Errorf("%s was stopped or restarted", name)
		}
	}
	if kills := strings.Count(n.Journal(), "gracebridge.service: Main process exited, code=killed"); kills != 20 {
		t.Errorf("the daemon was killed %d times", kills)
	}
}
