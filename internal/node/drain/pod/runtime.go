package pod

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/internal/wait"
)

const (
	// Silence is how long the runtime may fail to list its pods before it counts as dead.
	Silence       = 20 * time.Second
	retryInterval = 250 * time.Millisecond
)

// ErrRuntimeDead means that the runtime has gone or hangs, and that the drain no longer asks it anything.
var ErrRuntimeDead = errors.New("the runtime has died or does not answer")

// CRI is the part of the runtime's API that a drain uses.
type CRI interface {
	cri.Lister
	ExecSync(context.Context, *runtimeapi.ExecSyncRequest, ...grpc.CallOption) (*runtimeapi.ExecSyncResponse, error)
	StopContainer(context.Context, *runtimeapi.StopContainerRequest, ...grpc.CallOption) (*runtimeapi.StopContainerResponse, error)
	RemoveContainer(context.Context, *runtimeapi.RemoveContainerRequest, ...grpc.CallOption) (*runtimeapi.RemoveContainerResponse, error)
	ContainerStatus(context.Context, *runtimeapi.ContainerStatusRequest, ...grpc.CallOption) (*runtimeapi.ContainerStatusResponse, error)
	StopPodSandbox(context.Context, *runtimeapi.StopPodSandboxRequest, ...grpc.CallOption) (*runtimeapi.StopPodSandboxResponse, error)
	PodSandboxStatus(context.Context, *runtimeapi.PodSandboxStatusRequest, ...grpc.CallOption) (*runtimeapi.PodSandboxStatusResponse, error)
	ImageStatus(context.Context, *runtimeapi.ImageStatusRequest, ...grpc.CallOption) (*runtimeapi.ImageStatusResponse, error)
}

// NewCRI adds the image service to a client. containerd and CRI-O serve it on the same socket.
func NewCRI(client *cri.Client) CRI {
	return struct {
		*cri.Client
		runtimeapi.ImageServiceClient
	}{client, runtimeapi.NewImageServiceClient(client.Conn)}
}

// Runtime is the container runtime, and whether it is alive. It learns that from List, which
// the drain calls about once a second.
type Runtime struct {
	CRI
	pid         func() (int, bool)
	restartWait time.Duration

	life context.Context
	die  context.CancelFunc
}

// NewRuntime takes a function that returns the runtime's process ID, and reports false if it is certain
// that there is none. restartWait is how long the process may be gone, if that is less than Silence.
func NewRuntime(client CRI, pid func() (int, bool), restartWait time.Duration) *Runtime {
	r := &Runtime{CRI: client, pid: pid, restartWait: restartWait}
	r.life, r.die = context.WithCancel(context.Background())
	return r
}

// List keeps trying until the runtime answers or counts as dead.
func (r *Runtime) List(ctx context.Context) ([]cri.Pod, error) {
	if r.Dead() {
		return nil, ErrRuntimeDead
	}
	limited, cancel := context.WithTimeout(ctx, Silence)
	defer cancel()
	for lastAlive := time.Now(); ; {
		pods, err := cri.ListPods(limited, r)
		if err == nil {
			return pods, nil
		}
		if _, alive := r.pid(); alive {
			lastAlive = time.Now()
		}
		if time.Since(lastAlive) < r.restartWait && wait.For(limited, retryInterval) {
			continue
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		r.die()
		return nil, fmt.Errorf("%w: %w", ErrRuntimeDead, err)
	}
}

// Dead reports whether List has found the runtime dead.
func (r *Runtime) Dead() bool { return r.life.Err() != nil }

// whileAlive returns a context for calls to the runtime, which ends when that is found dead.
func (r *Runtime) whileAlive(ctx context.Context) (context.Context, context.CancelFunc) {
	return wait.Until(ctx, r.life)
}

// Status asks until the runtime answers, for at most that long.
func (r *Runtime) Status(ctx context.Context, id string, timeout time.Duration) (*runtimeapi.ContainerStatus, error) {
	ctx, cancel := r.whileAlive(ctx)
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		reply, err := r.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
		if status.Code(err) != codes.Unavailable || !wait.For(ctx, retryInterval) {
			return reply.GetStatus(), err
		}
	}
}

// Remove takes a container that has exited out of the runtime. Its log stays.
func (r *Runtime) Remove(ctx context.Context, id string) error {
	ctx, cancel := r.whileAlive(ctx)
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, Silence)
	defer cancel()
	_, err := r.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: id})
	return err
}

// hasExited takes what Status returned. Kubelet removes a container soon after its exit.
func hasExited(current *runtimeapi.ContainerStatus, err error) bool {
	return status.Code(err) == codes.NotFound || current.GetState() == runtimeapi.ContainerState_CONTAINER_EXITED
}
