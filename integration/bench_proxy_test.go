//go:build e2e

package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/integration/node"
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

// BenchmarkBurst follows the daemon's memory after fifty large replies at once.
func BenchmarkBurst(testingB *testing.B) {
	b := newBench(testingB)
	daemon := b.gracebridge("gracebridge", b.root)
	before := daemon.mebibytes("VmRSS")
	var calls errgroup.Group
	for range 50 {
		calls.Go(func() error {
			_, err := daemon.ExecSync(b.Context(), &runtimeapi.ExecSyncRequest{})
			return err
		})
	}
	check(b, calls.Wait())
	b.ReportMetric(before, "MiB-before")
	b.ReportMetric(daemon.mebibytes("VmHWM"), "peak-MiB")
	for minute := 1; minute <= 7; minute++ {
		time.Sleep(time.Minute)
		b.ReportMetric(daemon.mebibytes("VmRSS"), fmt.Sprintf("MiB-after-%dm", minute))
	}
}

// BenchmarkContainerStart creates and starts real containers on the test node, in turn directly and through the proxy.
func BenchmarkContainerStart(b *testing.B) {
	b.Run("drop-in", func(b *testing.B) { containerStart(b, setup{}) })
	b.Run("annotations", func(b *testing.B) { containerStart(b, setup{passAnnotations: ourAnnotations}) })
	b.Run("NRI", func(b *testing.B) { containerStart(b, setup{nri: true}) })
}

func containerStart(b *testing.B, s setup) {
	const rounds = 20
	s.proxy, s.drain, s.counted, s.pods = true, true, true, idlePods()
	n, ctx := s.boot(b), b.Context()
	if s.nri {
		n.WaitForJournal("Registered with NRI")
	}
	// Kubelet would remove a pod that it does not know.
	n.Run("systemctl stop kubelet")
	daemon := n.Run("systemctl show --value -p MainPID gracebridge")
	legs := []runtimeapi.RuntimeServiceClient{dialCRI(b, n, containerdSocket), dialCRI(b, n, proxySocket)}
	sandbox := &runtimeapi.PodSandboxConfig{
		Metadata: &runtimeapi.PodSandboxMetadata{Name: "bench", Namespace: "default", Uid: "bench"},
		Linux: &runtimeapi.LinuxPodSandboxConfig{CgroupParent: "/kubepods.slice", SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{
			NamespaceOptions: &runtimeapi.NamespaceOption{Network: runtimeapi.NamespaceMode_NODE},
		}},
	}
	sandboxID := must(legs[0].RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: sandbox}))(b).GetPodSandboxId()
	creations, samples, logged := make([][]time.Duration, len(legs)), make([][]time.Duration, len(legs)), len(n.Journal())
	for i := range 2 * rounds {
		// Each leg goes first in half of the rounds.
		leg := (i + i/2) % 2
		request := createRequest(i)
		request.PodSandboxId, request.SandboxConfig = sandboxID, sandbox
		request.Config.Image, request.Config.Metadata.Attempt = &runtimeapi.ImageSpec{Image: node.WorkloadImage}, uint32(i)
		// A stock node does not repair the scope. With NRI, the runtime would wait for a paused plugin, and there is nothing to repair.
		if leg == 0 && !s.nri {
			n.Run("kill -STOP " + daemon)
		}
		start := n.Now()
		id := must(legs[leg].CreateContainer(ctx, request))(b).GetContainerId()
		creations[leg] = append(creations[leg], n.Now().Sub(start))
		must(legs[leg].StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: id}))(b)
		samples[leg] = append(samples[leg], n.Now().Sub(start))
		must(legs[leg].StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: id}))(b)
		must(legs[leg].RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: id}))(b)
		// The daemon's repair follows each scope that comes or goes, and belongs to neither leg.
		n.Run("kill -CONT " + daemon + "; sleep 2.5")
	}
	if journal := n.Journal()[logged:]; strings.Contains(journal, "Wrote drop-ins") || strings.Contains(journal, "Reloading") {
		b.Fatal("a repair or a reload has disturbed the measurement")
	}
	direct, proxied := median(samples[0]), median(samples[1])
	b.Logf("direct: %s (quartiles %s, %s); proxied: %s (%s, %s)",
		direct, samples[0][rounds/4], samples[0][3*rounds/4], proxied, samples[1][rounds/4], samples[1][3*rounds/4])
	b.Logf("of that, CreateContainer took %s directly and %s proxied", median(creations[0]), median(creations[1]))
	b.ReportMetric(float64(proxied)/float64(direct), "proxied/direct")
}
