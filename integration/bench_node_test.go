//go:build e2e

package integration

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/integration/node"
)

// BenchmarkIdleNode has what BenchmarkDaemon cannot: containerd's NRI, and the inhibitor.
func BenchmarkIdleNode(b *testing.B) {
	n := setup{drain: true, nri: true, config: "inhibit: true\nmetricsAddress: 127.0.0.1:9837\n", pods: idlePods()}.boot(b)
	waitForInhibitor(n, "gracebridge")
	n.WaitForJournal("Registered with NRI")
	time.Sleep(idlePeriod + time.Minute)
	b.ReportMetric(float64(reloads(n)), "reloads")
	resident := n.Run("ps -o rss= -p " + property(n, "gracebridge", "MainPID"))
	b.ReportMetric(must(strconv.ParseFloat(resident, 64))(b)/1024, "MiB")
}

var journalLine = regexp.MustCompile(`(?m)^\[ *([0-9.]+)\] (.*)$`)

// BenchmarkShutdown ends copies of one node, on which kubelet's graceful shutdown
// is on. Where logind is bypassed kubelet does nothing, and the drain does all.
func BenchmarkShutdown(b *testing.B) {
	n := setup{drain: true, nri: true, kubelet: "shutdownGracePeriod: 600s\nshutdownGracePeriodCriticalPods: 60s"}.boot(b)
	// In waves, as one emulated CPU cannot start them all within kubelet's timeouts.
	const pods, wave = 30, 6
	for first := 0; first < pods; first += wave {
		var next []*corev1.Pod
		for i := range wave {
			next = append(next, pod(fmt.Sprint("pod-", first+i), 120))
		}
		addPods(b, n, next...)
	}
	waitForInhibitor(n, "kubelet")
	snapshot := n.Freeze()

	lastPodGone := func(n *node.Node, script string) (took time.Duration, lost int) {
		n.Shutdown("echo REQUEST | systemd-cat; " + script)
		var request, last float64
		for _, line := range journalLine.FindAllStringSubmatch(n.Journal(), -1) {
			at, _ := strconv.ParseFloat(line[1], 64)
			if strings.HasSuffix(line[2], "REQUEST") {
				request = at
			} else if strings.Contains(line[2], "StopPodSandbox") && strings.Contains(line[2], "returns successfully") || strings.Contains(line[2], ".scope: Deactivated") {
				last = at
			}
		}
		for i := range pods {
			if !n.Record(fmt.Sprint("pod-", i)).InOrder("signal", "done") {
				lost++
			}
		}
		n.Idle()
		return time.Duration((last - request) * float64(time.Second)), lost
	}
	var kubelet, drain time.Duration
	for range 2 {
		theirs, theyLost := lastPodGone(snapshot.Thaw(b), powerOff)
		ours, weLost := lastPodGone(snapshot.Thaw(b), bypassLogind)
		// Kubelet gives up on a pod if the busy runtime fails one call.
		fmt.Printf("kubelet %s, with %d pods lost; drain %s, with %d\n", theirs.Round(time.Second/10), theyLost, ours.Round(time.Second/10), weLost)
		if weLost > 0 {
			b.Fatal("the drain lost pods")
		}
		kubelet, drain = kubelet+theirs, drain+ours
	}
	b.ReportMetric(float64(drain)/float64(kubelet), "drain/kubelet")
}
