//go:build e2e

package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/watch"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/integration/controlplane"
	"gracebridge/internal/config"
	"gracebridge/internal/node/drain"
	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	ending "gracebridge/internal/node/drain/pod"
	"gracebridge/internal/node/drain/volume"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/plan"
	"gracebridge/internal/testkit/fakeruntime"
)

// BenchmarkHandOver runs two columns of the cluster scoreboard.
func BenchmarkHandOver(b *testing.B) {
	var theirs, ours departure
	b.Run("kubectl", func(b *testing.B) {
		theirs = leave(b, byKubectl)
		theirs.requireScore(b, byKubectl.score)
	})
	b.Run("drain", func(b *testing.B) {
		ours = leave(b, byGracebridge)
		ours.requireScore(b, byGracebridge.score)
		b.ReportMetric(float64(ours.dbReadyElsewhere()-ours.asked)/float64(theirs.dbReadyElsewhere()-theirs.asked), "db-ready/kubectl")
		b.ReportMetric(float64(ours.off-ours.asked)/float64(theirs.off-theirs.asked), "node-off/kubectl")
	})
}

// BenchmarkEvictions times the request to the last pod's eviction, as a watch of a real API server sees it.
// The drain is the library alone, on the stand-in runtime, and is cancelled before it would stop anything.
func BenchmarkEvictions(b *testing.B) {
	c := cluster{api: controlplane.Start(b, artifacts.ControlPlane()), t: b}
	owner := must(c.api.CoreV1().ConfigMaps("default").Create(b.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "owner"}}, create))(b)
	measure := func(nodeName string, count int, evict func(ctx context.Context, nodeName string, pods []*corev1.Pod) func()) time.Duration {
		must(c.api.CoreV1().Nodes().Create(b.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName}}, create))(b)
		var pods []*corev1.Pod
		for i := range count {
			p := ownedBy(owner, pod(fmt.Sprint(nodeName, "-", i), 600))
			p.Labels, p.Spec.NodeName = map[string]string{plan.RouteLabel: "move"}, nodeName
			p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			pods = append(pods, must(c.api.CoreV1().Pods("default").Create(b.Context(), p, create))(b))
		}
		// The API server closes a watch that falls behind a burst of changes, so this one resumes where it was closed.
		podsOfNode := cache.NewListWatchFromClient(c.api.CoreV1().RESTClient(), "pods", "default", fields.OneTermEqualSelector("spec.nodeName", nodeName))
		changes := must(watch.NewRetryWatcherWithContext(b.Context(), pods[count-1].ResourceVersion, podsOfNode))(b)
		defer changes.Stop()
		ctx, cancel := context.WithCancel(b.Context())
		run, done := evict(ctx, nodeName, pods), make(chan struct{})
		defer func() { cancel(); <-done }()

		start, evicted := time.Now(), map[string]bool{}
		go func() { run(); close(done) }()
		for change := range changes.ResultChan() {
			if p, ok := change.Object.(*corev1.Pod); ok && p.DeletionTimestamp != nil {
				evicted[p.Name] = true
				if len(evicted) == count {
					return time.Since(start)
				}
			}
		}
		b.Fatalf("the watch ended after %d evictions", len(evicted))
		return 0
	}
	kubectl := func(ctx context.Context, nodeName string, _ []*corev1.Pod) func() {
		command := c.kubectl("drain", nodeName)
		return func() {
			if command.Start() == nil {
				context.AfterFunc(ctx, func() { _ = command.Process.Kill() })
				_ = command.Wait()
			}
		}
	}
	theirs, few, many := measure("a", 110, kubectl), measure("b", 110, c.standInDrain), measure("c", 1100, c.standInDrain)
	b.Logf("kubectl drain, 110 pods: %s; the drain, 110 pods: %s, 1,100 pods: %s", theirs, few, many)
	b.ReportMetric(float64(few)/float64(theirs), "110/kubectl")
	b.ReportMetric(float64(many)/float64(few), "1100/110")
}

// idleKubelet runs, and never ends a pod.
type idleKubelet struct{}

func (idleKubelet) CanStartPods(context.Context) bool { return true }

func (idleKubelet) VolumeFile(string, string) []byte { return nil }

func (idleKubelet) Stop(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func (c cluster) standInDrain(ctx context.Context, nodeName string, pods []*corev1.Pod) (run func()) {
	root, runtime := must(os.MkdirTemp("/dev/shm", "bench"))(c.t), new(fakeruntime.Runtime)
	c.t.Cleanup(func() { _ = os.RemoveAll(root) })
	for _, p := range pods {
		meta := &runtimeapi.PodSandboxMetadata{Namespace: p.Namespace, Name: p.Name, Uid: string(p.UID)}
		sandbox := must(runtime.RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: &runtimeapi.PodSandboxConfig{Metadata: meta}}))(c.t)
		must(runtime.CreateContainer(ctx, &runtimeapi.CreateContainerRequest{PodSandboxId: sandbox.GetPodSandboxId(), Config: &runtimeapi.ContainerConfig{}}))(c.t)
	}
	endpoint := cri.Endpoint(filepath.Join(root, "runtime.sock"))
	c.t.Cleanup(must(fakeruntime.Serve(endpoint, runtime))(c.t))
	client := must(cri.Dial(endpoint))(c.t)
	c.t.Cleanup(func() { _ = client.Close() })

	settings, paths, system := config.Default(), config.PathsUnder(root), clock.System()
	settings.NodeName = nodeName
	writeKubeconfig(c.t, root, c.api, nodeName)
	check(c.t, os.MkdirAll(paths.RunDir(), 0o755))
	d := drain.Drain{
		Planner: must(plan.NewPlanner(settings))(c.t), Facts: must(kube.LoadFacts(settings, paths))(c.t),
		Runtime:   ending.NewRuntime(ending.NewCRI(client), func() (int, bool) { return 1, true }, ending.Silence),
		Processes: &ending.Cgroups{Root: root}, Kubelet: idleKubelet{}, Volumes: volume.Host{KubeletRoot: root},
		AskedToAbort: func() bool { return false }, AskedToHurry: func() bool { return false },
		Deadline: journal.StoreAt(paths).Deadline, HeldUntil: func() (clock.Instant, bool) { return 0, false },
		Cluster: must(kube.Connect(settings, paths))(c.t), MayCordon: true,
		APIServerTimeout: settings.APIServerTimeout, DisruptionBudgetWait: settings.DisruptionBudgetWait,
	}
	return func() {
		request := kind.KeepKubelet(kind.Basis{ID: "bench", At: system.Now(), Budget: settings.ShutdownGracePeriod, Departure: plan.Planned}, kind.Terms{})
		d.Journal = journal.Open(journal.Accept(nil, request, journal.Starts{}, system.Now()), system, func(s journal.State) { _ = journal.StoreAt(paths).Save(s) })
		defer d.Journal.Close()
		_ = d.Run(ctx)
	}
}
