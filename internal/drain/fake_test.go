package drain

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/drain/report"
	"gracebridge/internal/drain/volume"
	"gracebridge/internal/term"
	"gracebridge/internal/wait"
)

const never = 1000 * time.Hour

// fakeContainer has its name as its ID.
type fakeContainer struct {
	name, pod string
	grace     int
	// need is how long it takes to exit once it is signalled.
	need time.Duration
	// hook is the preStop annotation. An exec hook's command is how long it takes.
	hook       string
	unkillable bool

	exitAt time.Time
	killed bool
}

func (c *fakeContainer) exited() bool { return !c.exitAt.IsZero() && !time.Now().Before(c.exitAt) }

// fakeNode is a runtime and a mount table on synctest's clock. A pod's name
// and UID are the same, and its namespace is what comes before a slash. Each new
// sandbox of a pod has one more + after its name.
type fakeNode struct {
	mu         sync.Mutex
	start      time.Time
	containers map[string]*fakeContainer
	ready      map[string]bool
	mounts     map[string]string
	events     []string
	down, hung bool
	// afterSandbox, if set, plays a kubelet that is still running.
	afterSandbox func(pod string)
}

func newFakeNode(containers ...fakeContainer) *fakeNode {
	n := &fakeNode{start: time.Now(), containers: map[string]*fakeContainer{}, ready: map[string]bool{}, mounts: map[string]string{}}
	for _, c := range containers {
		n.add(c)
	}
	return n
}

func (n *fakeNode) add(c fakeContainer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if c.pod == "" {
		c.pod = c.name
	}
	n.containers[c.name], n.ready[c.pod] = &c, true
}

func (n *fakeNode) set(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
}

// log is called with the lock held.
func (n *fakeNode) log(verb, object string) {
	n.events = append(n.events, fmt.Sprint(time.Since(n.start).Round(time.Second), " ", verb, " ", object))
}

// require compares the events whose verb is in any of the wanted ones, in any order.
func (n *fakeNode) require(t *testing.T, want ...string) {
	t.Helper()
	got := slices.DeleteFunc(slices.Clone(n.events), func(event string) bool {
		return !slices.ContainsFunc(want, func(w string) bool { return strings.Fields(w)[1] == strings.Fields(event)[1] })
	})
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func (n *fakeNode) reachable(ctx context.Context) error {
	n.mu.Lock()
	down, hung := n.down, n.hung
	n.mu.Unlock()
	if hung {
		<-ctx.Done()
	}
	if down {
		return status.Error(codes.Unavailable, "down")
	}
	return ctx.Err()
}

func (n *fakeNode) ListPodSandbox(ctx context.Context, _ *runtimeapi.ListPodSandboxRequest, _ ...grpc.CallOption) (*runtimeapi.ListPodSandboxResponse, error) {
	reply := new(runtimeapi.ListPodSandboxResponse)
	n.set(func() {
		for name, ready := range n.ready {
			namespace, _, _ := strings.Cut(name, "/")
			sandbox := &runtimeapi.PodSandbox{Id: "pod:" + name, Metadata: &runtimeapi.PodSandboxMetadata{Name: name, Uid: strings.TrimRight(name, "+"), Namespace: namespace}}
			if !ready {
				sandbox.State = runtimeapi.PodSandboxState_SANDBOX_NOTREADY
			}
			reply.Items = append(reply.Items, sandbox)
		}
	})
	return reply, n.reachable(ctx)
}

func (n *fakeNode) ListContainers(ctx context.Context, _ *runtimeapi.ListContainersRequest, _ ...grpc.CallOption) (*runtimeapi.ListContainersResponse, error) {
	reply := new(runtimeapi.ListContainersResponse)
	n.set(func() {
		for _, c := range n.containers {
			listed := &runtimeapi.Container{
				Id: c.name, PodSandboxId: "pod:" + c.pod, Metadata: &runtimeapi.ContainerMetadata{Name: c.name}, State: c.status().GetState(),
				Annotations: map[string]string{grace.TerminationKey: strconv.Itoa(c.grace)},
			}
			if c.hook != "" {
				listed.Annotations["io.kubernetes.container.preStopHandler"] = c.hook
			}
			reply.Containers = append(reply.Containers, listed)
		}
	})
	return reply, n.reachable(ctx)
}

func (c *fakeContainer) status() *runtimeapi.ContainerStatus {
	if !c.exited() {
		return &runtimeapi.ContainerStatus{State: runtimeapi.ContainerState_CONTAINER_RUNNING}
	}
	return &runtimeapi.ContainerStatus{State: runtimeapi.ContainerState_CONTAINER_EXITED, ExitCode: map[bool]int32{true: killedStatus}[c.killed]}
}

func (n *fakeNode) ContainerStatus(ctx context.Context, r *runtimeapi.ContainerStatusRequest, _ ...grpc.CallOption) (*runtimeapi.ContainerStatusResponse, error) {
	if err := n.reachable(ctx); err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return &runtimeapi.ContainerStatusResponse{Status: n.containers[r.GetContainerId()].status()}, nil
}

func (n *fakeNode) ExecSync(ctx context.Context, r *runtimeapi.ExecSyncRequest, _ ...grpc.CallOption) (*runtimeapi.ExecSyncResponse, error) {
	n.set(func() { n.log("hook", r.GetContainerId()) })
	need, err := time.ParseDuration(r.GetCmd()[0])
	if wait.For(ctx, need); err != nil {
		return &runtimeapi.ExecSyncResponse{ExitCode: 127, Stderr: []byte("not found\n")}, ctx.Err()
	}
	return &runtimeapi.ExecSyncResponse{}, ctx.Err()
}

// StopContainer is containerd's: one signal however often it is called, and no
// kill once it is cancelled.
func (n *fakeNode) StopContainer(ctx context.Context, r *runtimeapi.StopContainerRequest, _ ...grpc.CallOption) (*runtimeapi.StopContainerResponse, error) {
	if err := n.reachable(ctx); err != nil {
		return nil, err
	}
	var c *fakeContainer
	var left time.Duration
	n.set(func() {
		if c = n.containers[r.GetContainerId()]; c.exitAt.IsZero() {
			n.log("signal", c.name)
			c.exitAt = time.Now().Add(c.need)
		}
		left = time.Until(c.exitAt)
	})
	timeout := grace.Seconds(r.GetTimeout())
	if c.unkillable {
		timeout = never
	}
	if wait.For(ctx, min(left, timeout)) {
		n.set(func() {
			if !c.exited() {
				n.log("kill", c.name)
				c.exitAt, c.killed = time.Now(), true
			}
		})
	}
	return &runtimeapi.StopContainerResponse{}, ctx.Err()
}

func (n *fakeNode) StopPodSandbox(ctx context.Context, r *runtimeapi.StopPodSandboxRequest, _ ...grpc.CallOption) (*runtimeapi.StopPodSandboxResponse, error) {
	id := strings.TrimPrefix(r.GetPodSandboxId(), "pod:")
	if strings.Contains(id, "stuck") {
		<-ctx.Done()
	}
	if err := n.reachable(ctx); err != nil {
		return nil, err
	}
	n.set(func() {
		n.log("sandbox", id)
		n.ready[id] = false
	})
	if n.afterSandbox != nil {
		n.afterSandbox(id)
	}
	return &runtimeapi.StopPodSandboxResponse{}, nil
}

func (n *fakeNode) PodSandboxStatus(context.Context, *runtimeapi.PodSandboxStatusRequest, ...grpc.CallOption) (*runtimeapi.PodSandboxStatusResponse, error) {
	return &runtimeapi.PodSandboxStatusResponse{}, nil
}

func (n *fakeNode) Unused(remaining map[string]bool) (groups [][]volume.Mount, _ error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, path := range slices.Sorted(maps.Keys(n.mounts)) {
		if !remaining[n.mounts[path]] {
			groups = append(groups, []volume.Mount{{Path: path}})
		}
	}
	return groups, nil
}

func (n *fakeNode) Users() (map[string]bool, error) {
	users := map[string]bool{}
	n.set(func() {
		for _, uid := range n.mounts {
			users[uid] = true
		}
	})
	return users, nil
}

func (n *fakeNode) Release(ctx context.Context, mount volume.Mount) error {
	if strings.Contains(mount.Path, "stuck") {
		<-ctx.Done()
		return ctx.Err()
	}
	n.set(func() {
		n.log("unmount", mount.Path)
		delete(n.mounts, mount.Path)
	})
	return nil
}

func factsByUID(known map[string]Facts) FactSource {
	return func(pod cri.Pod) (Facts, bool) {
		facts, ok := known[pod.GetMetadata().GetUid()]
		return facts, ok
	}
}

func planner(t testing.TB, text string) Planner {
	c, err := config.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	p, err := NewPlanner(c)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// drain has two phases; the second is the namespace "late", with 10 s reserved.
func (n *fakeNode) drain(t testing.TB, journal *Journal, outputs ...func(*Journal)) *Drain {
	return &Drain{
		Runtime: n, Volumes: n, Facts: factsByUID(nil), Patience: 5 * time.Second, VolumeTimeout: 20 * time.Second,
		Planner: planner(t, "phases: [{name: first}, {name: late, reserve: 10s, match: [{namespace: late}]}]"),
		Ledger:  NewLedger(journal, time.Since(n.start), append(outputs, func(*Journal) {})...),
	}
}

func newJournal(budget time.Duration) *Journal {
	return &Journal{Report: &report.Report{Budget: term.Seconds(budget), Outcome: report.Running}}
}

func finish(ctx context.Context, d *Drain) *report.Report {
	_ = d.Run(ctx)
	d.Ledger.Close()
	return d.Ledger.Snapshot().Report
}

func find(r *report.Report, name string) *report.Container {
	for _, pod := range r.Pods {
		for _, c := range pod.Containers {
			if c.Name == name {
				return c
			}
		}
	}
	return &report.Container{}
}
