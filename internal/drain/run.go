package drain

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/internal/term"
	"gracebridge/internal/wait"
)

const (
	// listTimeout is how long a runtime may take to list before it counts as hung.
	listTimeout = 10 * time.Second
	// pollInterval is how soon a container that appears mid-drain is noticed.
	pollInterval = time.Second
	// settle lets containers that exit together share one look at the runtime.
	settle         = 20 * time.Millisecond
	sandboxTimeout = 30 * time.Second
)

// Runtime is the part of the CRI that a drain uses.
type Runtime interface {
	cri.Lister
	ExecSync(context.Context, *runtimeapi.ExecSyncRequest, ...grpc.CallOption) (*runtimeapi.ExecSyncResponse, error)
	StopContainer(context.Context, *runtimeapi.StopContainerRequest, ...grpc.CallOption) (*runtimeapi.StopContainerResponse, error)
	ContainerStatus(context.Context, *runtimeapi.ContainerStatusRequest, ...grpc.CallOption) (*runtimeapi.ContainerStatusResponse, error)
	StopPodSandbox(context.Context, *runtimeapi.StopPodSandboxRequest, ...grpc.CallOption) (*runtimeapi.StopPodSandboxResponse, error)
	PodSandboxStatus(context.Context, *runtimeapi.PodSandboxStatusRequest, ...grpc.CallOption) (*runtimeapi.PodSandboxStatusResponse, error)
}

// Drain is the work of one process on a Ledger, which another may have begun.
type Drain struct {
	Runtime Runtime
	Planner Planner
	Facts   FactSource
	Notices Notices
	Volumes Volumes
	Ledger  *Ledger
	// Patience is how long the runtime may be down before the drain steps aside.
	Patience      time.Duration
	VolumeTimeout time.Duration

	// listed is the runtime's latest list.
	listed []cri.Pod
	// claimed has the containers and sandboxes that this process has dealt with.
	claimed       map[string]chan struct{}
	work          sync.WaitGroup
	clusterFailed sync.Once
}

// Run stops every pod. It fails if the runtime does, or if ctx is done, and
// then leaves the pods that remain as they are.
func (d *Drain) Run(ctx context.Context) error {
	d.claimed = map[string]chan struct{}{}
	working, stopWork := context.WithCancel(ctx)
	err := d.runPhases(working)
	stopWork()
	d.work.Wait()
	if ctx.Err() != nil {
		// The ledger still says Running, so that the next process takes over.
		return context.Cause(ctx)
	}
	d.Ledger.End(err)
	return err
}

func (d *Drain) runPhases(ctx context.Context) error {
	pods, err := d.look(ctx)
	if err != nil {
		return err
	}
	begun := d.Ledger.Snapshot().Report
	cause := cmp.Or(string(begun.Shutdown), string(begun.Trigger))
	d.notify(ctx, "node", func() error { return d.Notices.Cluster.MarkNotReady(ctx, cause) })

	for i, deadline := range d.Ledger.deadlines(d.Planner, pods) {
		phase := phaseRun{Drain: d, index: i, deadline: deadline, changed: wait.NewBell()}
		if pods, err = phase.stopPods(ctx, pods); err != nil {
			return err
		}
		phase.releaseVolumes(ctx, pods)
		d.handOver(ctx)
		// The API server may be a pod of the next phase.
		if len(phase.tasks) > 0 || i == len(d.Planner.phases)-1 {
			d.awaitNotices(ctx)
		}
	}
	return nil
}

// look lists the live pods, and brings the ledger up to date with them.
func (d *Drain) look(ctx context.Context) ([]Pod, error) {
	for giveUp := time.Now().Add(d.Patience); ; {
		attempt, cancel := context.WithTimeout(ctx, listTimeout)
		listed, err := cri.ListPods(attempt, d.Runtime)
		cancel()
		if err == nil {
			d.listed = listed
			return d.Ledger.enter(d.Planner, Live(listed, d.Facts)), nil
		}
		if !time.Now().Before(giveUp) || !wait.For(ctx, pollInterval/4) {
			return nil, fmt.Errorf("the runtime does not answer: %w", err)
		}
	}
}

func since(t time.Time) term.Seconds { return term.Seconds(time.Since(t)) }
