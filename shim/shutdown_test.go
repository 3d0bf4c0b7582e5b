package shim

import (
	"context"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/testkit/fakeruntime"
)

// chattyRuntime sends events for as long as it can, and answers Status only when it is told to.
type chattyRuntime struct {
	fakeruntime.Runtime
	sent, asked, answer chan struct{}
}

func (r *chattyRuntime) GetContainerEvents(_ *runtimeapi.GetEventsRequest, stream grpc.ServerStreamingServer[runtimeapi.ContainerEventResponse]) error {
	event := &runtimeapi.ContainerEventResponse{ContainerId: strings.Repeat("a", 1<<20)}
	for count := 0; stream.Send(event) == nil; count++ {
		// That is more than the client takes without reading.
		if count == 8 {
			close(r.sent)
		}
	}
	return nil
}

func (r *chattyRuntime) Status(context.Context, *runtimeapi.StatusRequest) (*runtimeapi.StatusResponse, error) {
	close(r.asked)
	<-r.answer
	return &runtimeapi.StatusResponse{}, nil
}

func TestShutdownWaitsForACallAndNotForAClientThatHasStoppedReading(t *testing.T) {
	runtime := &chattyRuntime{sent: make(chan struct{}), asked: make(chan struct{}), answer: make(chan struct{})}
	r := newRig(t, runtime, nil)
	_, err := r.client.GetContainerEvents(t.Context(), &runtimeapi.GetEventsRequest{})
	check(t, err)
	<-runtime.sent
	answered := make(chan error, 1)
	go func() {
		_, err := r.client.Status(t.Context(), &runtimeapi.StatusRequest{})
		answered <- err
	}()
	<-runtime.asked

	time.AfterFunc(2*time.Second, func() { close(runtime.answer) })
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	r.proxy.Shutdown(ctx)
	if ctx.Err() != nil {
		t.Error("it waited for the client")
	}
	check(t, <-answered)
}
