//go:build e2e

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/grace"
	"gracebridge/integration/controlplane"
	"gracebridge/integration/node"
	"gracebridge/internal/config"
)

func median(samples []time.Duration) time.Duration {
	slices.Sort(samples)
	return samples[len(samples)/2]
}

func BenchmarkProxy(testingB *testing.B) {
	b := newBench(testingB)
	legs := []server{b.runtime, b.peer("relay"), b.peer("grpc-proxy"), b.gracebridge()}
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

// BenchmarkDaemon has the proxy, the watch on a real API server and metrics on.
// There is no systemd on the host; BenchmarkIdleNode has that, and NRI.
func BenchmarkDaemon(testingB *testing.B) {
	b := newBench(testingB)
	api := controlplane.Start(b, artifacts.ControlPlane())
	must(api.CoreV1().Nodes().Create(b.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}}, create))(b)
	for i := range benchPods {
		p := pod(fmt.Sprint("pod-", i), 30)
		p.Spec.NodeName = "node"
		must(api.CoreV1().Pods("default").Create(b.Context(), p, create))(b)
	}
	ca, client := filepath.Join(b.root, "ca"), filepath.Join(b.root, "client")
	check(b, os.MkdirAll(filepath.Join(b.root, "etc/kubernetes"), 0o755))
	for path, content := range map[string]string{
		ca: api.CertificatePEM, client: api.Issue("system:node:node", "system:nodes"),
		filepath.Join(b.root, "etc/kubernetes/kubelet.conf"): controlplane.Kubeconfig(api.Address, ca, client),
	} {
		check(b, os.WriteFile(path, []byte(content), 0o600))
	}
	daemon := b.gracebridge("--metrics-address", "127.0.0.1:0")
	time.Sleep(5 * time.Second)
	if facts := must(os.ReadFile(filepath.Join(b.root, "var/lib/gracebridge/pod-facts.json")))(b); strings.Count(string(facts), ":{") <= benchPods {
		b.Fatalf("the daemon does not know the pods: %s", facts)
	}

	const idle = 30 * time.Second
	before := daemon.cpu()
	time.Sleep(idle)
	b.ReportMetric(100*float64(daemon.cpu()-before)/float64(idle), "idle-%-of-a-core")

	for tenth := 1; tenth <= 10; tenth++ {
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				for i := range 25_000 {
					_, err := daemon.Version(b.Context(), &runtimeapi.VersionRequest{})
					if i%1000 == 0 && err == nil {
						_, err = daemon.ListContainers(b.Context(), &runtimeapi.ListContainersRequest{})
					}
					if err != nil {
						b.Error(err)
						return
					}
				}
			})
		}
		callers.Wait()
		fmt.Printf("after %d calls: %.1f MiB resident, %.1f of it the program's file\n", tenth*100_000, daemon.mebibytes("VmRSS"), daemon.mebibytes("RssFile"))
	}
	b.ReportMetric(daemon.mebibytes("VmHWM"), "peak-MiB")
}

func BenchmarkWrapper(b *testing.B) {
	root := must(os.MkdirTemp("/dev/shm", "bench"))(b)
	defer os.RemoveAll(root)
	check(b, os.Symlink(must(exec.LookPath("true"))(b), filepath.Join(root, "runc")))
	empty := filepath.Join(artifacts.Bin, "empty")
	check(b, os.WriteFile(filepath.Join(root, "empty.go"), fmt.Appendf(nil, `package main
import ("os"; "syscall")
func main() { syscall.Exec(%q, os.Args, os.Environ()) }`, filepath.Join(root, "runc")), 0o644))
	build := exec.Command("go", "build", "-trimpath", "-ldflags=-s", "-o", empty, filepath.Join(root, "empty.go"))
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	must(build.Output())(b)
	spec := fmt.Appendf(nil, `{"process": {"env": [%s"A=b"]}, "annotations": {%q: "30"}}`, strings.Repeat(`"SERVICE_HOST=10.96.0.1",`, 300), grace.TerminationKey)

	wrapper := filepath.Join(artifacts.Bin, "gracebridge-runc")
	legs := [][]string{{empty, "state"}, {wrapper, "state", "id"}, {wrapper, "create", "-b", root, "id"}}
	samples := make([][]time.Duration, len(legs))
	for range 1000 {
		check(b, os.WriteFile(filepath.Join(root, "config.json"), spec, 0o644))
		for i, leg := range legs {
			command := exec.Command(leg[0], leg[1:]...)
			command.Env = []string{"PATH=" + root, config.RootVariable + "=" + root}
			start := time.Now()
			check(b, command.Run())
			samples[i] = append(samples[i], time.Since(start))
		}
	}
	fmt.Printf("empty %s, wrapper state %s, wrapper create %s\n", median(samples[0]), median(samples[1]), median(samples[2]))
	b.ReportMetric(float64(median(samples[1]))/float64(median(samples[0])), "state/empty")
	b.ReportMetric(float64(median(samples[2]))/float64(median(samples[0])), "create/empty")
}

func BenchmarkIdleNode(b *testing.B) {
	n := idleNode.boot(b)
	used := func() float64 { return must(strconv.ParseFloat(property(n, "gracebridge", "CPUUsageNSec"), 64))(b) }
	const idle = time.Minute
	time.Sleep(20 * time.Second)
	before := used()
	time.Sleep(idle)
	b.ReportMetric(100*(used()-before)/float64(idle), "%-of-an-emulated-core")
	b.ReportMetric(float64(reloads(n)), "reloads")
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

	lastPodGone := func(n *node.Node, script string) time.Duration {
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
			if r := n.Record(fmt.Sprint("pod-", i)); !r.InOrder("signal", "done") {
				b.Fatal(r)
			}
		}
		n.Idle()
		return time.Duration((last - request) * float64(time.Second))
	}
	var kubelet, drain time.Duration
	for range 2 {
		theirs, ours := lastPodGone(snapshot.Thaw(b), powerOff), lastPodGone(snapshot.Thaw(b), bypassLogind)
		fmt.Printf("kubelet %s, drain %s\n", theirs.Round(time.Second/10), ours.Round(time.Second/10))
		kubelet, drain = kubelet+theirs, drain+ours
	}
	b.ReportMetric(float64(drain)/float64(kubelet), "drain/kubelet")
}
