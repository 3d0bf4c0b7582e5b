//go:build e2e

package integration

import (
	"strconv"
	"testing"
	"time"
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
