//go:build e2e

package integration

import (
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/node/bridge/survey"
)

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
