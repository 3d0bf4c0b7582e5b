package shim

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
)

const (
	futureMethod = "/future.v9.Service/Method"
	listMethod   = runtimeapi.RuntimeService_ListContainers_FullMethodName
	eventsMethod = runtimeapi.RuntimeService_GetContainerEvents_FullMethodName
)

var bidirectional = &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}

func raw(data []byte) *frame { return &frame{mem.BufferSlice{mem.SliceBuffer(data)}} }

func (r *rig) call(ctx context.Context, method string, request []byte, options ...grpc.CallOption) ([]byte, error) {
	var reply frame
	err := r.client.Conn.Invoke(ctx, method, raw(request), &reply, append(options, rawCall)...)
	return reply.data.Materialize(), err
}

func echo(_ any, stream grpc.ServerStream) error {
	for {
		var f frame
		if err := stream.RecvMsg(&f); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := stream.SendMsg(&f); err != nil {
			return err
		}
	}
}

// onBothPaths runs the test on a known unary method and on an unknown one.
func onBothPaths(t *testing.T, test func(t *testing.T, method string)) {
	t.Run("unary", func(t *testing.T) { test(t, listMethod) })
	t.Run("stream", func(t *testing.T) { test(t, futureMethod) })
}

func TestBytesPassUnchanged(t *testing.T) {
	r := newRig(t, nil, echo)
	for _, method := range []string{
		futureMethod,
		"/runtime.v1.RuntimeService/NewerThanUs",
		runtimeapi.ImageService_PullImage_FullMethodName,
		runtimeapi.RuntimeService_CreateContainer_FullMethodName,
		runtimeapi.RuntimeService_RunPodSandbox_FullMethodName,
		runtimeapi.RuntimeService_RemoveContainer_FullMethodName,
	} {
		for _, request := range []string{"", "\xff\xff not protobuf", "\xf8\x07\x01"} {
			if reply, err := r.call(t.Context(), method, []byte(request)); err != nil || string(reply) != request {
				t.Errorf("%s(%q): got %q, %v", method, request, reply, err)
			}
		}
	}
}

func TestMetadataAndStatusPass(t *testing.T) {
	failure, err := status.New(codes.FailedPrecondition, "näh 100%").WithDetails(&runtimeapi.ImageSpec{Image: "detail"})
	check(t, err)
	onBothPaths(t, func(t *testing.T, method string) {
		for _, outcome := range []*status.Status{nil, failure} {
			r := newRig(t, nil, func(_ any, stream grpc.ServerStream) error {
				md, _ := metadata.FromIncomingContext(stream.Context())
				stream.SetTrailer(metadata.MD{"seen-bin": md["token-bin"]})
				if err := stream.SetHeader(metadata.MD{"seen": append(md["traceparent"], md[":authority"]...)}); err != nil || outcome != nil {
					return outcome.Err()
				}
				return echo(nil, stream)
			})
			var header, trailer metadata.MD
			ctx := metadata.AppendToOutgoingContext(t.Context(), "traceparent", "a", "traceparent", "b", "token-bin", "\x00\xff")
			_, err := r.call(ctx, method, nil, grpc.Header(&header), grpc.Trailer(&trailer), grpc.CallAuthority("elsewhere"), grpc.UseCompressor("gzip"))
			if !proto.Equal(status.Convert(err).Proto(), outcome.Proto()) {
				t.Errorf("status: got %v, want %v", status.Convert(err).Proto(), outcome.Proto())
			}
			if !slices.Equal(header["seen"], []string{"a", "b", "elsewhere"}) || !slices.Equal(trailer["seen-bin"], []string{"\x00\xff"}) {
				t.Errorf("got header %q, trailer %q", header, trailer)
			}
		}
	})
}

func TestDeadlineAndCancellationPass(t *testing.T) {
	onBothPaths(t, func(t *testing.T, method string) {
		calls := make(chan context.Context)
		r := newRig(t, nil, func(_ any, stream grpc.ServerStream) error {
			calls <- stream.Context()
			<-stream.Context().Done()
			return nil
		})
		inAnHour, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		for _, parent := range []context.Context{t.Context(), inAnHour} {
			ctx, cancel := context.WithCancel(parent)
			go func() { _, _ = r.call(ctx, method, nil) }()
			seen := <-calls
			got, gotOne := seen.Deadline()
			want, wantOne := parent.Deadline()
			if gotOne != wantOne || got.Sub(want).Abs() > time.Minute {
				t.Errorf("deadline: got %v, want %v", got, want)
			}
			cancel()
			<-seen.Done()
		}
	})
}

func TestStreamsPassBothWays(t *testing.T) {
	stream, err := newRig(t, nil, echo).client.Conn.NewStream(t.Context(), bidirectional, futureMethod, rawCall)
	check(t, err)
	var reply frame
	for _, message := range []string{"one", "", "three"} {
		check(t, stream.SendMsg(raw([]byte(message))))
		check(t, stream.RecvMsg(&reply))
		if got := string(reply.data.Materialize()); got != message {
			t.Errorf("got %q, want %q", got, message)
		}
	}
	check(t, stream.CloseSend())
	if err := stream.RecvMsg(&reply); !errors.Is(err, io.EOF) {
		t.Errorf("after the half-close: got %v", err)
	}
}

func TestMessageSizes(t *testing.T) {
	unlimited := []grpc.CallOption{grpc.MaxCallRecvMsgSize(1 << 30), grpc.MaxCallSendMsgSize(1 << 30)}
	tooLarge := make([]byte, cri.MaxMessageSize+1)
	onBothPaths(t, func(t *testing.T, method string) {
		r := newRig(t, nil, echo)
		for _, size := range []int{15 << 20, 17 << 20} {
			request := bytes.Repeat([]byte("0123456"), size/7)
			if reply, err := r.call(t.Context(), method, request); err != nil || !bytes.Equal(reply, request) {
				t.Errorf("%d bytes: got %d, %v", len(request), len(reply), err)
			}
		}
		if _, err := r.call(t.Context(), method, tooLarge, unlimited...); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("large request: got %v", err)
		}
		r = newRig(t, nil, func(_ any, stream grpc.ServerStream) error { return stream.SendMsg(raw(tooLarge)) })
		if _, err := r.call(t.Context(), method, nil, unlimited...); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("large reply: got %v", err)
		}
	})
}

func TestShutdownFinishesCallsAndEndsEvents(t *testing.T) {
	arrived, release := make(chan struct{}), make(chan struct{})
	r := newRig(t, nil, func(_ any, stream grpc.ServerStream) error {
		arrived <- struct{}{}
		if method, _ := grpc.MethodFromServerStream(stream); method == eventsMethod {
			<-stream.Context().Done()
			return nil
		}
		<-release
		return echo(nil, stream)
	})
	start := func(method string) chan error {
		result := make(chan error, 1)
		go func() {
			_, err := r.call(t.Context(), method, nil)
			result <- err
		}()
		<-arrived
		return result
	}
	events, list := start(eventsMethod), start(listMethod)

	stopped := make(chan struct{})
	go func() {
		r.proxy.Shutdown(t.Context())
		close(stopped)
	}()
	if err := <-events; status.Code(err) != codes.Unavailable {
		t.Errorf("event stream: got %v", err)
	}
	close(release)
	check(t, <-list)
	<-stopped
}

func TestShutdownIsBounded(t *testing.T) {
	ctx, expire := context.WithCancel(t.Context())
	r := newRig(t, nil, func(_ any, stream grpc.ServerStream) error {
		expire()
		<-stream.Context().Done()
		return nil
	})
	go func() {
		<-ctx.Done()
		r.proxy.Shutdown(ctx)
	}()
	if _, err := r.call(t.Context(), listMethod, nil); status.Code(err) != codes.Unavailable {
		t.Errorf("got %v", err)
	}
}
