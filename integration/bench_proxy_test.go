//go:build e2e

package integration

import (
	"fmt"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func BenchmarkProxy(testingB *testing.B) {
	b := newBench(testingB)
	legs := []server{
		b.runtime, b.peer("relay"), b.peer("grpc-proxy"), b.gracebridge("gracebridge", b.root),
		// With no unit directory it writes no drop-ins, which shows what they cost.
		b.gracebridge("no-drop-ins", b.TempDir()),
	}
	request, ctx := createRequest(1), b.Context()
	for _, call := range []struct {
		name     string
		perRound int
		make     func(server)
	}{
		{"Version", 200, func(s server) { must(s.Version(ctx, &runtimeapi.VersionRequest{}))(b) }},
		{"CreateContainer", 100, func(s server) { must(s.CreateContainer(ctx, request))(b) }},
		{"List500", 15, func(s server) { must(s.ListContainers(ctx, &runtimeapi.ListContainersRequest{}))(b) }},
	} {
		const rounds = 60
		samples, cpu := make([][]time.Duration, len(legs)), make([]time.Duration, len(legs))
		for range rounds {
			for i, leg := range legs {
				before := leg.cpu()
				for range call.perRound {
					start := time.Now()
					call.make(leg)
					samples[i] = append(samples[i], time.Since(start))
				}
				cpu[i] += (leg.cpu() - before) / time.Duration(rounds*call.perRound)
			}
		}
		direct := median(samples[0])
		added := func(i int) time.Duration { return median(samples[i]) - direct }
		fmt.Printf("%s: direct %s\n", call.name, direct.Round(time.Microsecond))
		for i := 1; i < len(legs); i++ {
			fmt.Printf("  %-12s adds %-8s CPU %s\n", legs[i].name, added(i).Round(time.Microsecond), cpu[i].Round(time.Microsecond))
		}
		b.ReportMetric(float64(added(3))/float64(added(2)), call.name+"-latency/peer")
		b.ReportMetric(float64(cpu[3])/float64(cpu[2]), call.name+"-cpu/peer")
	}
}
