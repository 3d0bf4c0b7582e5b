//go:build e2e

package integration

import (
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"gracebridge/integration/node/wire"
	"gracebridge/internal/config"
	"gracebridge/internal/node/bridge/survey"
	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/testkit/fakecloud"
)

// BenchmarkNoticeToDrain times a preemption's notice, on the test node, to the daemon's request for a
// drain and to the drain's first step. Its notices are spread evenly over the time between two polls.
func BenchmarkNoticeToDrain(b *testing.B) {
	const rounds = 6
	n := idleNode.onCountedClock().boot(b)
	for _, cloud := range []struct {
		name     config.Cloud
		interval time.Duration
		file     string
		notice   func(deadline time.Time) string
	}{
		{config.AWS, 2 * time.Second, fakecloud.AWSSpot, func(at time.Time) string {
			return fmt.Sprintf(`{"action": "terminate", "time": %q}`, at.Format(time.RFC3339))
		}},
		{config.Google, time.Second, fakecloud.GooglePreempted, func(time.Time) string { return "TRUE" }},
		{config.Azure, time.Second, fakecloud.AzureEvents, func(at time.Time) string { return fakecloud.AzureEvent("Preempt", at) }},
	} {
		listenTo(n, cloud.name, "")
		file := wire.CloudDir + "/" + cloud.file
		var requested, begun []time.Duration
		for round := range rounds {
			n.WriteFile(file+".next", cloud.notice(n.Now().Add(2*time.Minute).UTC()))
			// Let the node settle.
			time.Sleep(8 * time.Second)
			before := strings.Count(n.Journal(), "Drain Completed")
			// The node does the waiting, because its clock does not keep pace with the host's.
			now := n.Now()
			pause := now.Truncate(cloud.interval).Add(cloud.interval + time.Duration(round)*cloud.interval/rounds).Sub(now)
			uptime, _, _ := strings.Cut(n.Run(fmt.Sprintf("sleep %.3f; mv %[2]s.next %[2]s; read -r line </proc/uptime; echo $line", pause.Seconds(), file)), " ")
			given := clock.Instant(must(time.ParseDuration(uptime + "s"))(b))
			n.Eventually(fmt.Sprint("the drain of round ", round, " has ended"), func() bool { return strings.Count(n.Journal(), "Drain Completed") > before })
			state := decode[journal.State](b, n.ReadFile("/run/gracebridge/journal.json"))
			requested, begun = append(requested, state.Progress.At.Sub(given)), append(begun, state.Origin.Sub(given))

			if idle, has := fakecloud.Idle()[cloud.file]; has {
				n.WriteFile(file, idle)
			} else {
				n.Run("rm " + file)
			}
			waitForRestart(n, "idle")
		}
		b.Logf("%s: requested after %v, begun after %v", cloud.name, requested, begun)
		for name, took := range map[string]time.Duration{"worst-request": slices.Max(requested), "median-first-step": median(begun), "worst-first-step": slices.Max(begun)} {
			b.ReportMetric(float64(took)/float64(cloud.interval), fmt.Sprintf("%s-%s/interval", cloud.name, name))
		}
	}
}

// BenchmarkIdleWithNotices runs four of BenchmarkDaemon's daemons side by side: one for each cloud, and one with notices off.
func BenchmarkIdleWithNotices(b *testing.B) {
	write := func(file, content string) {
		check(b, os.MkdirAll(filepath.Dir(file), 0o755))
		check(b, os.WriteFile(file, []byte(content), 0o644))
	}
	replies := b.TempDir()
	for name, content := range fakecloud.Idle() {
		write(filepath.Join(replies, name), content)
	}
	service := httptest.NewServer(fakecloud.Handler(replies))
	defer service.Close()

	first := newBench(b)
	pods := must(survey.Take(b.Context(), first.runtime.Client, config.Default().Policy()))(b)
	n, api := first.bootSystemd(pods), first.startControlPlane()
	daemons := map[config.Cloud]server{}
	for _, cloud := range []config.Cloud{config.NoCloud, config.AWS, config.Google, config.Azure} {
		own, metric := newBench(b), "gracebridge_notice_service_failing 0\n"
		if cloud == config.NoCloud {
			metric = ""
		}
		write(config.PathsUnder(own.root).Config, fmt.Sprintf("{notices: %s, noticeEndpoint: %q}", cloud, service.URL))
		daemon, _, everythingIsOn := own.fullDaemon(n, api, pods, metric)
		n.Eventually("the daemon knows every pod and scope", everythingIsOn)
		daemons[cloud] = daemon
	}
	time.Sleep(time.Minute)

	before := map[config.Cloud]time.Duration{}
	for cloud, daemon := range daemons {
		before[cloud] = daemon.cpu()
	}
	time.Sleep(idlePeriod)
	for cloud, daemon := range daemons {
		b.ReportMetric(100*float64(daemon.cpu()-before[cloud])/float64(idlePeriod), string(cloud)+"-%-of-a-core")
		b.ReportMetric(daemon.mebibytes("VmRSS"), string(cloud)+"-MiB")
		b.ReportMetric(daemon.mebibytes("RssFile"), string(cloud)+"-file-MiB")
		b.ReportMetric(daemon.mebibytes("VmHWM"), string(cloud)+"-peak-MiB")
	}
}
