//go:build e2e

package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/survey"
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
			if alive = append(alive, p); len(alive) > 2 {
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
		time.Sleep(time.Duration(1+round%3) * 1500 * time.Millisecond)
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

func TestCrictlThroughTheProxy(t *testing.T) {
	t.Parallel()
	long(t)
	n := proxyNode.boot(t)
	const crictl = "crictl --timeout 60s -r unix://" + proxySocket + " "
	n.Run(crictl + "events >/tmp/events 2>&1 &")
	server := pod("server", 30, "-listen=:8080", "-chatty")
	server.Spec.HostNetwork = false
	addPods(t, n, server)
	c := running(t, n, proxySocket, "server")

	n.Run(crictl + "exec " + c.GetId() + " /workload -hook -name server")
	if !n.Record("server").Has("hook-done") {
		t.Error("exec ran nothing")
	}
	n.Run(crictl + "port-forward " + c.GetPodSandboxId() + " 9090:8080 >/dev/null 2>&1 &")
	n.Eventually("port-forward carries a request", func() bool { return n.Try("busybox wget -qO- http://127.0.0.1:9090/").Stdout == "hello\n" })

	attach := n.Run("systemctl stop kubelet; " + crictl + "attach " + c.GetId() + " >/tmp/attached 2>&1 & echo $!")
	n.Eventually("attach has reached the streaming server", func() bool { return strings.Contains(n.Run("ss -tp"), "pid="+attach+",") })
	time.Sleep(5 * time.Second)
	n.Run(crictl + "stop --timeout 30 " + c.GetId())
	n.Eventually("attach has the output", func() bool { return strings.Contains(n.Run("tail -n1 /tmp/attached"), "last words") })
	requireContains(t, n.Run(crictl+"logs --tail 1 "+c.GetId()), "last words")
	n.Eventually("events tells of the stop", func() bool { return strings.Contains(n.ReadFile("/tmp/events"), "CONTAINER_STOPPED_EVENT") })
}
