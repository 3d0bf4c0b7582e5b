//go:build e2e

package main

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/cache"

	"gracebridge/integration/controlplane"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// simulation is a real control plane, with machines whose kubelet starts a pod by saying so.
type simulation struct {
	*controlplane.ControlPlane
	t        *testing.T
	machines map[string]*machine
	pods     cache.Store

	mu sync.Mutex
	// floors has how many ready pods each app must keep, and stuck the apps whose new pods never get ready.
	floors map[string]int
	stuck  map[string]bool
}

var create = metav1.CreateOptions{}

func newSimulation(t *testing.T, nodes int) *simulation {
	t.Parallel()
	s := &simulation{ControlPlane: controlplane.Start(t, controlplane.Programs(t)), t: t}
	s.machines, s.floors, s.stuck = map[string]*machine{}, map[string]int{}, map[string]bool{}
	s.LetNodesListNodes()
	metas := make([]metav1.ObjectMeta, nodes)
	for i := range metas {
		name := fmt.Sprint("n", i)
		metas[i] = metav1.ObjectMeta{Name: name, Labels: map[string]string{"pool": "a", corev1.LabelHostname: name}}
	}
	for _, m := range newMachines(t, s.ControlPlane, metas) {
		s.machines[m.name] = m
	}
	// The handlers see the store after each change, and before the next.
	changed := func(any) { s.requireFloors() }
	var informer cache.Controller
	s.pods, informer = cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(s.CoreV1().RESTClient(), "pods", "default", fields.Everything()),
		ObjectType:    &corev1.Pod{},
		Handler:       cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, pod any) { changed(pod) }, DeleteFunc: changed},
	})
	var work sync.WaitGroup
	t.Cleanup(work.Wait)
	work.Go(func() { informer.RunWithContext(t.Context()) })
	work.Go(s.playKubelets)
	return s
}

func (s *simulation) podsOf(app string) (pods []*corev1.Pod) {
	for _, item := range s.pods.List() {
		if pod := item.(*corev1.Pod); app == "" || pod.Labels["app"] == app {
			pods = append(pods, pod)
		}
	}
	return pods
}

func (s *simulation) ready(app string) (count int) {
	for _, pod := range s.podsOf(app) {
		if plan.IsPodReady(pod) && pod.DeletionTimestamp == nil {
			count++
		}
	}
	return count
}

func (s *simulation) isWhole(app string, replicas int) bool {
	orphan := slices.ContainsFunc(s.podsOf(app), func(pod *corev1.Pod) bool { return metav1.GetControllerOf(pod) == nil })
	return len(s.podsOf(app)) == replicas && s.ready(app) == replicas && !orphan
}

func (s *simulation) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *simulation) requireFloors() {
	s.locked(func() {
		for app, floor := range s.floors {
			if ready := s.ready(app); ready < floor {
				s.t.Errorf("%s has %d ready pods, and must keep %d", app, ready, floor)
				delete(s.floors, app)
			}
		}
	})
}

// playKubelets gives each pod two seconds to start. A failed request is made again in the next round.
func (s *simulation) playKubelets() {
	ctx, pods := s.t.Context(), s.CoreV1().Pods("default")
	started := map[string]time.Time{}
	for round := 0; wait.For(ctx, 200*time.Millisecond); round++ {
		for name := range s.machines {
			if round%50 == 0 {
				heartbeat := `{"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": %q}]}}`
				_, _ = s.CoreV1().Nodes().PatchStatus(ctx, name, fmt.Appendf(nil, heartbeat, time.Now().Format(time.RFC3339)))
			}
		}
		for _, pod := range s.podsOf("") {
			boot := cmp.Or(s.machines[pod.Spec.NodeName], &machine{}).bootID.Load()
			if boot == nil {
				continue
			}
			container, stuck := string(pod.UID)+*boot, false
			s.locked(func() { stuck = s.stuck[pod.Labels["app"]] })
			started[container] = cmp.Or(started[container], time.Now())
			if pod.DeletionTimestamp != nil {
				_ = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
			} else if !plan.IsPodReady(pod) && !stuck && time.Since(started[container]) > 2*time.Second {
				status := fmt.Appendf(nil, `{"metadata": {"uid": %q}, "status": {"phase": "Running", "containerStatuses": [{"name": "main", "containerID": %q}],
					"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": %q}]}}`, pod.UID, container, time.Now().Format(time.RFC3339))
				_, _ = pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, status, metav1.PatchOptions{}, "status")
			}
		}
	}
}

func templateOf(app string) (*metav1.LabelSelector, corev1.PodTemplateSpec) {
	labels := map[string]string{"app": app}
	spec := corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}}
	return &metav1.LabelSelector{MatchLabels: labels}, corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec}
}

func (s *simulation) createDeployment(app string, spec appsv1.DeploymentSpec) {
	spec.Selector, spec.Template = templateOf(app)
	_, err := s.AppsV1().Deployments("default").Create(s.t.Context(), &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: app}, Spec: spec}, create)
	check(s.t, err)
}

func (s *simulation) createStatefulSet(app string, spec appsv1.StatefulSetSpec) {
	spec.Selector, spec.Template = templateOf(app)
	_, err := s.AppsV1().StatefulSets("default").Create(s.t.Context(), &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: app}, Spec: spec}, create)
	check(s.t, err)
}

func (s *simulation) createBudget(app string, minAvailable int) {
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: app}}
	budget.Spec.Selector, _ = templateOf(app)
	budget.Spec.MinAvailable = new(intstr.FromInt(minAvailable))
	_, err := s.PolicyV1().PodDisruptionBudgets("default").Create(s.t.Context(), budget, create)
	check(s.t, err)
}

// createAtRandom returns how many pods the workload has, and how many its pace leaves it.
func (s *simulation) createAtRandom(app string, random *rand.Rand) (replicas, floor int) {
	replicas = 1 + random.IntN(4)
	minReady := random.Int32N(3)
	switch floor = replicas - 1; random.IntN(4) {
	case 0:
		replicas, floor = replicas+1, floor+1
		s.createStatefulSet(app, appsv1.StatefulSetSpec{Replicas: new(int32(replicas)), MinReadySeconds: minReady})
	case 1:
		replicas *= 2
		rolling := &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromString("50%"))}
		s.createDeployment(app, appsv1.DeploymentSpec{Replicas: new(int32(replicas)), Strategy: appsv1.DeploymentStrategy{RollingUpdate: rolling}})
		floor = replicas / 2
	case 2:
		// One budget in a few can never be met.
		floor = 1 + random.IntN(replicas)
		s.createBudget(app, floor)
		fallthrough
	default:
		s.createDeployment(app, appsv1.DeploymentSpec{Replicas: new(int32(replicas)), MinReadySeconds: minReady})
	}
	return replicas, max(floor, 1)
}

func (s *simulation) start(args string) *process { return startPlugin(s.t, s.Kubeconfig, args) }

func (s *simulation) waitUntilFit() {
	eventually(s.t, "every node is fit", func() bool {
		return run([]string{"nodes", "--check", "--kubeconfig", s.Kubeconfig}, io.Discard, io.Discard) == 0
	})
}

func (s *simulation) reboots() (total int) {
	for _, m := range s.machines {
		total += int(m.reboots.Load())
	}
	return total
}

func TestRandomWorkloadsKeepTheirPaceThoughThePluginIsKilled(t *testing.T) {
	const nodes = 7
	s, random := newSimulation(t, nodes), rand.New(rand.NewPCG(*seed, 1))
	t.Log("seed", *seed)
	replicas, floors := map[string]int{}, map[string]int{}
	for i := range 16 {
		app := fmt.Sprint("app", i)
		replicas[app], floors[app] = s.createAtRandom(app, random)
	}
	for app, count := range replicas {
		eventually(t, app+" is ready", func() bool { return s.isWhole(app, count) })
	}
	s.waitUntilFit()
	s.locked(func() { s.floors = floors })

	const command = "reboot -l pool --max-unavailable 3 --yes --timeout 3m"
	for _, rebootsBefore := range []int{0, 2 + random.IntN(2)} {
		p := s.start(command)
		eventually(t, "the rollout is moving pods", func() bool {
			moving := slices.ContainsFunc(s.podsOf(""), func(pod *corev1.Pod) bool { return !plan.IsPodReady(pod) })
			return s.reboots() >= rebootsBefore && moving || p.ended.Load()
		})
		time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
		if p.ended.Load() {
			t.Fatalf("the rollout has ended early:\n%s", p.lastWords())
		}
		check(t, p.Process.Kill())
	}
	s.start(command).require(0, "7 of 7 nodes are done")

	for app, count := range replicas {
		if !s.isWhole(app, count) {
			t.Errorf("%s is not whole: it has %d pods, and %d of %d ready", app, len(s.podsOf(app)), s.ready(app), count)
		}
	}
	for name, m := range s.machines {
		node, err := s.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
		check(t, err)
		if m.reboots.Load() != 1 || node.Spec.Unschedulable || node.Annotations[nodeapi.RolloutAnnotation] != "" {
			t.Errorf("%s has rebooted %d times, want once, and no cordon or mark left: %+v", name, m.reboots.Load(), node)
		}
	}
}

// TestAPodThatWasReleasedIsNotLeftBehind shortens the simulated node's hold, whose length the drain's own tests show.
func TestAPodThatWasReleasedIsNotLeftBehind(t *testing.T) {
	s := newSimulation(t, 2)
	s.createDeployment("web", appsv1.DeploymentSpec{})
	eventually(t, "web is ready", func() bool { return s.isWhole("web", 1) })
	s.waitUntilFit()
	s.locked(func() { s.floors["web"], s.stuck["web"] = 1, true })
	first := s.podsOf("web")[0]
	m, drain := s.machines[first.Spec.NodeName], "drain --yes "+first.Spec.NodeName
	whileReleased := func(signal syscall.Signal) *process {
		p := s.start(drain)
		eventually(t, "a replacement has been made", func() bool { return len(s.podsOf("web")) == 2 || p.ended.Load() })
		check(t, p.Process.Signal(signal))
		return p
	}
	requirePutBack := func() {
		t.Helper()
		eventually(t, "the pod has its ReplicaSet again", func() bool { return s.isWhole("web", 1) })
		if s.waitUntilFit(); s.podsOf("web")[0].UID != first.UID {
			t.Error("the pod was replaced")
		}
	}

	s.start(drain+" --timeout 10s").require(1, "waiting for the Deployment default/web, which has 0 of 1 pods ready")
	requirePutBack()
	whileReleased(syscall.SIGINT).require(1, "interrupted")
	requirePutBack()

	m.holdTime = 5 * time.Second
	whileReleased(syscall.SIGKILL)
	s.waitUntilFit()
	s.start("resume --yes "+m.name).require(0, "back")
	requirePutBack()

	whileReleased(syscall.SIGKILL)
	s.waitUntilFit()
	s.locked(func() { s.stuck["web"], m.holdTime = false, nodeapi.HoldTime })
	s.start(drain).require(0, "drained")
	eventually(t, "only the replacement is left", func() bool { return s.isWhole("web", 1) && s.podsOf("web")[0].UID != first.UID })
}

func TestRehearseTakesWhatKubectlDoes(t *testing.T) {
	s := newSimulation(t, 1)
	s.createDeployment("web", appsv1.DeploymentSpec{})
	s.createStatefulSet("db", appsv1.StatefulSetSpec{})
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "train"}}
	_, job.Spec.Template = templateOf("train")
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	_, err := s.BatchV1().Jobs("default").Create(t.Context(), job, create)
	check(t, err)
	for _, target := range []string{"Deployment/web", "deploy.apps/web", "sts/db", "job/train"} {
		_, app, _ := strings.Cut(target, "/")
		eventually(t, app+" is ready", func() bool { return s.isWhole(app, 1) })
		s.start("rehearse "+target).require(1, "Evict "+s.podsOf(app)[0].Name+"?")
	}
	s.start("rehearse sts/web").require(1, `"web" not found`)
}
