package drain

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/drain/pod"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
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
	// code is its exit code, unless it is killed.
	code int32
	// child is a second process, which makes the container exit that long after it gets
	// a signal. deaf means that the first process ignores its stop signal.
	child time.Duration
	deaf  bool
	// losesStop makes the runtime die as it accepts the first stop, and endsRuntime once the container has had its signal.
	losesStop, endsRuntime bool

	exitAt          time.Time
	killed, removed bool
	// signalledBy is the runtime process that last signalled it, and hookEnd is when its hook exits.
	signalledBy int
	hookEnd     time.Time
}

func (c *fakeContainer) exited() bool { return !c.exitAt.IsZero() && !time.Now().Before(c.exitAt) }

type event struct {
	at           time.Duration
	verb, object string
}

func (e event) String() string {
	return fmt.Sprint(e.at.Round(time.Second), " ", e.verb, " ", e.object)
}

// fakeNode is a runtime, its processes and a mount table, on synctest's clock. A pod's
// name and UID are the same, and its namespace is what comes before a slash. Each new
// sandbox of a pod has one more + after its name.
type fakeNode struct {
	mu         sync.Mutex
	start      time.Time
	containers map[string]*fakeContainer
	ready      map[string]bool
	mounts     map[string]string
	// csi has the pods of each CSI volume. A volume is staged at /NAME, and published at /NAME/POD.
	csi   map[string][]string
	facts map[string]plan.Facts
	// dataFrom is when each pod first writes to its emptyDir.
	dataFrom map[string]time.Duration
	// refs has a pod's name and UID, where those are a real API server's.
	refs   map[string]plan.Ref
	events []event

	// pid is zero while the runtime is down, and died is closed when that process dies.
	pid        int
	died       chan struct{}
	stallUntil time.Time
	// unmountTime is how long each unmount takes. It goes on if the drain is killed.
	unmountTime time.Duration
	// driverTime is how long each call of the CSI driver takes, and driverErr is its result.
	driverTime time.Duration
	driverErr  error
	// reportLag is how long the runtime takes to notice an exit.
	reportLag time.Duration
	// afterSandbox, if set, plays a kubelet that is still running.
	afterSandbox func(pod string)
	// stored is the journal in /run.
	stored *journal.State
}

// kill ends the runtime's process.
func (n *fakeNode) kill() {
	n.set(func() {
		if n.pid != 0 {
			n.pid, n.stallUntil = 0, time.Time{}
			close(n.died)
		}
	})
}

// revive starts a new process of the runtime.
func (n *fakeNode) revive() {
	n.set(func() {
		if n.pid == 0 {
			n.pid, n.died = 100+int(time.Since(n.start).Milliseconds()), make(chan struct{})
		}
	})
}

// stall is SIGSTOP, and SIGCONT after a while.
func (n *fakeNode) stall(d time.Duration) { n.set(func() { n.stallUntil = time.Now().Add(d) }) }

func newFakeNode(containers ...fakeContainer) *fakeNode {
	n := &fakeNode{start: time.Now(), containers: map[string]*fakeContainer{}, ready: map[string]bool{}, mounts: map[string]string{}, csi: map[string][]string{}}
	n.revive()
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

// remake is kubelet's answer to a sandbox that has died: it starts the pod's container again, in a new one.
func (n *fakeNode) remake(name string) {
	n.set(func() {
		old := n.containers[name]
		if next := *old; old.exitAt.IsZero() && n.ready[old.pod] {
			old.exitAt, old.killed, n.ready[old.pod] = time.Now(), true, false
			next.name, next.pod = name+"+", old.pod+"+"
			n.containers[next.name], n.ready[next.pod] = &next, true
		}
	})
}

// latest returns the container that the pod with that name has now. It is called with the lock held.
func (n *fakeNode) latest(name string) *fakeContainer {
	return cmp.Or(n.containers[name+"+"], n.containers[name])
}

func (n *fakeNode) set(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
}

// log is called with the lock held.
func (n *fakeNode) log(verb, object string) {
	n.events = append(n.events, event{time.Since(n.start), verb, object})
}

// require compares the events whose verb is in any of the wanted ones, in any order.
func (n *fakeNode) require(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, e := range n.events {
		if slices.ContainsFunc(want, func(w string) bool { return strings.Fields(w)[1] == e.verb }) {
			got = append(got, e.String())
		}
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

// busy is the runtime at work for that long, and for as much longer as it is stalled.
func (n *fakeNode) busy(ctx context.Context, d time.Duration) error {
	var died chan struct{}
	n.set(func() { died = n.died })
	for {
		select {
		case <-died:
			return status.Error(codes.Unavailable, "down")
		default:
		}
		if ctx.Err() != nil {
			return status.FromContextError(ctx.Err()).Err()
		}
		n.set(func() { d = max(d, time.Until(n.stallUntil)) })
		if d <= 0 {
			return nil
		}
		select {
		case <-time.After(d):
		case <-died:
		case <-ctx.Done():
		}
		d = 0
	}
}

func (n *fakeNode) ListPodSandbox(ctx context.Context, _ *runtimeapi.ListPodSandboxRequest, _ ...grpc.CallOption) (*runtimeapi.ListPodSandboxResponse, error) {
	if err := n.busy(ctx, 0); err != nil {
		return nil, err
	}
	reply := new(runtimeapi.ListPodSandboxResponse)
	n.set(func() {
		for name, ready := range n.ready {
			namespace, _, _ := strings.Cut(name, "/")
			sandbox := &runtimeapi.PodSandbox{Id: "pod:" + name, Metadata: &runtimeapi.PodSandboxMetadata{Name: strings.TrimRight(name, "+"), Uid: strings.TrimRight(name, "+"), Namespace: namespace}}
			if ref, known := n.refs[name]; known {
				sandbox.Metadata = &runtimeapi.PodSandboxMetadata{Name: ref.Name, Uid: ref.UID, Namespace: ref.Namespace}
			}
			if strings.Contains(name, "static") {
				sandbox.Annotations = map[string]string{"kubernetes.io/config.source": "file"}
			}
			if !ready {
				sandbox.State = runtimeapi.PodSandboxState_SANDBOX_NOTREADY
			}
			reply.Items = append(reply.Items, sandbox)
		}
	})
	return reply, nil
}

func (n *fakeNode) ListContainers(ctx context.Context, _ *runtimeapi.ListContainersRequest, _ ...grpc.CallOption) (*runtimeapi.ListContainersResponse, error) {
	if err := n.busy(ctx, 0); err != nil {
		return nil, err
	}
	reply := new(runtimeapi.ListContainersResponse)
	n.set(func() {
		for _, c := range n.containers {
			if c.removed {
				continue
			}
			listed := &runtimeapi.Container{
				Id: c.name, PodSandboxId: "pod:" + c.pod, Metadata: &runtimeapi.ContainerMetadata{Name: strings.TrimRight(c.name, "+"), Attempt: uint32(strings.Count(c.name, "+"))}, State: n.status(c).GetState(),
				Annotations: map[string]string{grace.TerminationKey: strconv.Itoa(c.grace)},
			}
			if c.hook != "" {
				listed.Annotations["io.kubernetes.container.preStopHandler"] = c.hook
			}
			reply.Containers = append(reply.Containers, listed)
		}
	})
	return reply, nil
}

func (n *fakeNode) status(c *fakeContainer) *runtimeapi.ContainerStatus {
	if !c.exited() || time.Since(c.exitAt) < n.reportLag {
		return &runtimeapi.ContainerStatus{State: runtimeapi.ContainerState_CONTAINER_RUNNING}
	}
	exited := &runtimeapi.ContainerStatus{State: runtimeapi.ContainerState_CONTAINER_EXITED, ExitCode: c.code, FinishedAt: c.exitAt.UnixNano()}
	if c.killed {
		exited.ExitCode = 137
	}
	return exited
}

func (n *fakeNode) ContainerStatus(ctx context.Context, r *runtimeapi.ContainerStatusRequest, _ ...grpc.CallOption) (*runtimeapi.ContainerStatusResponse, error) {
	if err := n.busy(ctx, 0); err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.containers[r.GetContainerId()].removed {
		return nil, status.Error(codes.NotFound, "removed")
	}
	return &runtimeapi.ContainerStatusResponse{Status: n.status(n.containers[r.GetContainerId()])}, nil
}

func (n *fakeNode) RemoveContainer(ctx context.Context, r *runtimeapi.RemoveContainerRequest, _ ...grpc.CallOption) (*runtimeapi.RemoveContainerResponse, error) {
	if err := n.busy(ctx, 0); err != nil {
		return nil, err
	}
	n.set(func() {
		n.log("remove", r.GetContainerId())
		n.containers[r.GetContainerId()].removed = true
	})
	return &runtimeapi.RemoveContainerResponse{}, nil
}

func (n *fakeNode) ImageStatus(ctx context.Context, _ *runtimeapi.ImageStatusRequest, _ ...grpc.CallOption) (*runtimeapi.ImageStatusResponse, error) {
	return &runtimeapi.ImageStatusResponse{Info: map[string]string{"info": `{"imageSpec": {"config": {"StopSignal": "SIGQUIT"}}}`}}, n.busy(ctx, 0)
}

func (n *fakeNode) ExecSync(ctx context.Context, r *runtimeapi.ExecSyncRequest, _ ...grpc.CallOption) (*runtimeapi.ExecSyncResponse, error) {
	if err := n.busy(ctx, 0); err != nil {
		return nil, err
	}
	need, bad := time.ParseDuration(r.GetCmd()[0])
	id := r.GetContainerId()
	n.set(func() {
		n.log("hook", id)
		n.containers[id].hookEnd = time.Now().Add(need)
	})
	err := n.busy(ctx, need)
	if ctx.Err() != nil {
		n.set(func() { n.containers[id].hookEnd = time.Now() })
	}
	if bad != nil {
		return &runtimeapi.ExecSyncResponse{ExitCode: 127, Stderr: []byte(r.GetCmd()[0] + ": not found\n")}, err
	}
	return &runtimeapi.ExecSyncResponse{}, err
}

// deliver is called with the lock held.
func (n *fakeNode) deliver(c *fakeContainer, signal syscall.Signal) {
	switch {
	case c.exited():
	case signal == syscall.SIGKILL:
		if !c.unkillable {
			n.log("kill", c.name)
			c.exitAt, c.killed = time.Now(), true
		}
	case signal != syscall.SIGQUIT:
		n.log("wrong-signal", c.name)
	default:
		n.log("signal", c.name)
		if c.endsRuntime {
			time.AfterFunc(100*time.Millisecond, n.kill)
		}
		if c.exitAt.IsZero() {
			c.exitAt = time.Now().Add(c.need)
		}
	}
}

// StopContainer is containerd's. One process sends one signal however often it is
// asked, and kills nothing once the call is cancelled.
func (n *fakeNode) StopContainer(ctx context.Context, r *runtimeapi.StopContainerRequest, _ ...grpc.CallOption) (*runtimeapi.StopContainerResponse, error) {
	if err := n.busy(ctx, 0); err != nil {
		return nil, err
	}
	var c *fakeContainer
	var hasChild, lost bool
	n.set(func() {
		c = n.containers[r.GetContainerId()]
		lost, c.losesStop = c.losesStop, false
	})
	if lost {
		n.kill()
		return nil, status.Error(codes.Unavailable, "down")
	}
	timeout := grace.Seconds(r.GetTimeout())
	n.set(func() {
		if timeout > 0 && c.signalledBy != n.pid {
			c.signalledBy = n.pid
			n.deliver(c, syscall.SIGQUIT)
		}
		hasChild = c.child > 0
		if !c.exitAt.IsZero() {
			timeout = min(timeout, time.Until(c.exitAt))
		}
		if c.unkillable {
			timeout = never
		}
	})
	// The last call can bring the exit forward.
	for kill, exited := time.Now().Add(timeout), false; !exited && time.Now().Before(kill); {
		step := time.Until(kill)
		if hasChild {
			step = min(step, 100*time.Millisecond)
		}
		if err := n.busy(ctx, step); err != nil {
			return nil, err
		}
		n.set(func() { exited = c.exited() })
	}
	n.set(func() { n.deliver(c, syscall.SIGKILL) })
	return &runtimeapi.StopContainerResponse{}, n.busy(ctx, n.reportLag)
}

const (
	firstPID = iota + 1
	deafPID
	hookPID
	childPID
)

func (*fakeNode) Disposition(pid int, _ syscall.Signal) pod.Disposition {
	return map[int]pod.Disposition{deafPID: pod.Dropped, firstPID: pod.Handled, childPID: pod.Handled}[pid]
}

func (n *fakeNode) Of(id string) (processes []pod.Process) {
	n.set(func() {
		c := n.containers[id]
		if !c.exited() {
			processes = append(processes, pod.Process{PID: map[bool]int{false: firstPID, true: deafPID}[c.deaf], FromOutside: true})
		}
		if !c.exited() && time.Now().Before(c.hookEnd) {
			processes = append(processes, pod.Process{PID: hookPID, Session: hookPID, FromOutside: true})
		}
		if !c.exited() && c.child > 0 {
			processes = append(processes, pod.Process{PID: childPID, Parent: processes[0].PID})
		}
	})
	return processes
}

func (n *fakeNode) Exit(ctx context.Context, id string) <-chan struct{} {
	exited := make(chan struct{})
	go func() {
		for wait.For(ctx, 10*time.Millisecond) {
			if len(n.Of(id)) == 0 {
				close(exited)
				return
			}
		}
	}()
	return exited
}

func (n *fakeNode) Signal(id string, pid int, signal syscall.Signal) {
	n.set(func() {
		switch c := n.containers[id]; {
		case pid <= deafPID:
			n.deliver(c, signal)
		case pid == childPID && signal != syscall.SIGKILL:
			n.log(map[syscall.Signal]string{syscall.SIGTERM: "last-call", syscall.SIGQUIT: "passed-down"}[signal], id)
			if c.exitAt.IsZero() || time.Until(c.exitAt) > c.child {
				c.exitAt = time.Now().Add(c.child)
			}
		}
	})
}

func (n *fakeNode) StopPodSandbox(ctx context.Context, r *runtimeapi.StopPodSandboxRequest, _ ...grpc.CallOption) (*runtimeapi.StopPodSandboxResponse, error) {
	id := strings.TrimPrefix(r.GetPodSandboxId(), "pod:")
	if strings.Contains(id, "stuck") {
		<-ctx.Done()
	}
	if err := n.busy(ctx, 0); err != nil {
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

// These end a drain's process. One that is killed saves nothing more.
var (
	errKilled     = errors.New("SIGKILL")
	errTerminated = errors.New("SIGTERM")
)

// endAfter returns the context of a process that gets a signal after a while.
func endAfter(d time.Duration, cause error) context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	time.AfterFunc(d, func() { cancel(cause) })
	return ctx
}

// clock reads one hour when the test begins.
func (n *fakeNode) clock() clock.Clock { return clock.Clock{Zero: n.start.Add(-time.Hour)} }

func (n *fakeNode) basis(budget time.Duration, departure plan.Departure) kind.Basis {
	return kind.Basis{ID: fmt.Sprint(n.clock().Now()), At: n.clock().Now(), Trigger: report.ByHand, Budget: budget, Departure: departure}
}

// request is that of a plain gracebridge drain.
func (n *fakeNode) request(budget time.Duration) kind.Request {
	return kind.Immediate(n.basis(budget, plan.InPlace))
}

// The phases are the namespaces that are not named, then "late" and "last".
var planner, _ = plan.NewPlanner(config.Config{MinGracePeriod: 2 * time.Second, LastCall: config.LastCall(10 * time.Second), Phases: []config.Phase{
	{Name: "first"},
	{Name: "late", Reserve: 10 * time.Second, Match: []config.Rule{{Namespace: "late"}}},
	{Name: "last", Reserve: 10 * time.Second, Match: []config.Rule{{Namespace: "last"}}},
}})

// noKubelet is a kubelet that is not running. Stopping it gives the error.
type noKubelet struct {
	err        error
	stopTime   time.Duration
	startsPods bool
}

func (k noKubelet) CanStartPods(context.Context) bool { return k.startsPods }

func (noKubelet) VolumeFile(string, string) []byte { return nil }

func (k noKubelet) Stop(context.Context) error {
	time.Sleep(k.stopTime)
	return k.err
}

// serve is one process of the drain. It returns the report as that process left it.
func (n *fakeNode) serve(ctx context.Context, request kind.Request, adjust ...func(*Drain)) *report.Report {
	j := journal.Open(journal.Accept(n.stored, request, journal.Starts{}, n.clock().Now()), n.clock(), func(s journal.State) {
		if encoded, _ := json.Marshal(s); !errors.Is(context.Cause(ctx), errKilled) {
			n.stored = new(journal.State)
			_ = json.Unmarshal(encoded, n.stored)
		}
	})
	d := Drain{
		Journal: j, Planner: planner, Processes: n, Volumes: n, VolumeTimeout: 20 * time.Second,
		Facts: func(p plan.Ref) (plan.Facts, bool) { return n.facts[p.UID], true },
		Runtime: pod.NewRuntime(n, func() (pid int, alive bool) {
			n.set(func() { pid = n.pid })
			return pid, pid != 0
		}, 5*time.Second),
		Kubelet:      noKubelet{},
		AskedToAbort: func() bool { return false },
		AskedToHurry: func() bool { return false },
		HeldUntil:    func() (clock.Instant, bool) { return 0, false },
		Deadline:     func() kind.Deadline { return kind.Deadline{} },
	}
	for _, change := range adjust {
		change(&d)
	}
	_ = d.Run(ctx)
	j.Close()
	return j.State().Report()
}

// drain serves a new request to its end.
func (n *fakeNode) drain(budget time.Duration, adjust ...func(*Drain)) *report.Report {
	return n.serve(context.Background(), n.request(budget), adjust...)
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
