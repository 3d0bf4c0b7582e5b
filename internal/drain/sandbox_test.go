package drain

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// busyRuntime runs out of its own time at the first stop of a sandbox.
type busyRuntime struct {
	Runtime
	asked atomic.Bool
}

func (r *busyRuntime) StopPodSandbox(ctx context.Context, request *runtimeapi.StopPodSandboxRequest, options ...grpc.CallOption) (*runtimeapi.StopPodSandboxResponse, error) {
	if !r.asked.Swap(true) {
		return nil, status.Error(codes.DeadlineExceeded, "the shim is slow")
	}
	return r.Runtime.StopPodSandbox(ctx, request, options...)
}

func TestStoppingASandbox(t *testing.T) {
	onFakeClock(t, "is tried again after the runtime's own timeout", func(t *testing.T) {
		d := newFakeNode(fakeContainer{name: "a", grace: 30}).drain(t, newJournal(time.Hour))
		d.Runtime = &busyRuntime{Runtime: d.Runtime}
		if err := finish(t.Context(), d).Err(); err != nil {
			t.Error(err)
		}
	})
}
