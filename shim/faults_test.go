package shim

import (
	"context"
	"net"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/internal/testkit/fakeruntime"
)

func TestRuntimeComesAndGoes(t *testing.T) {
	r := newRig(t, &fakeruntime.Runtime{}, nil)
	version := func() error {
		_, err := r.client.Version(t.Context(), &runtimeapi.VersionRequest{})
		return err
	}
	// Absent at the start, and then gone again: each time it returns on a new inode.
	stop := r.stopBackend
	for range 2 {
		stop()
		if err := version(); status.Code(err) != codes.Unavailable {
			t.Fatalf("with the runtime gone: got %v", err)
		}
		var err error
		stop, err = fakeruntime.Serve(r.backend, &fakeruntime.Runtime{})
		check(t, err)
		t.Cleanup(stop)
		for err = version(); status.Code(err) == codes.Unavailable; err = version() {
			time.Sleep(10 * time.Millisecond)
		}
		check(t, err)
	}
}

func TestHungRuntimeCostsTheCallersOwnDeadline(t *testing.T) {
	r := newRig(t, nil, nil)
	r.stopBackend()
	// It accepts connections, as the kernel does for a stopped process, and says nothing.
	listener, err := net.Listen("unix", string(r.backend))
	check(t, err)
	defer listener.Close()
	for _, method := range []string{listMethod, futureMethod, runtimeapi.RuntimeService_CreateContainer_FullMethodName} {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		if _, err := r.call(ctx, method, nil); status.Code(err) != codes.DeadlineExceeded {
			t.Errorf("%s: got %v", method, err)
		}
		cancel()
	}
}

type usage struct {
	goroutines, descriptors int
	heap                    uint64
}

func currentUsage() usage {
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	descriptors, _ := os.ReadDir("/proc/self/fd")
	return usage{runtime.NumGoroutine(), len(descriptors), memory.HeapAlloc}
}

// requireBackTo allows far less than what one in a hundred calls leaking would add.
func requireBackTo(t *testing.T, before usage, heapSlack uint64) {
	t.Helper()
	var now usage
	for range 600 {
		now = currentUsage()
		if now.goroutines <= before.goroutines+8 && now.descriptors <= before.descriptors && now.heap <= before.heap+heapSlack {
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
	t.Errorf("before: %+v; after: %+v", before, now)
}

func TestCancelledCallsLeakNothing(t *testing.T) {
	var cancels sync.Map
	r := newRig(t, nil, func(_ any, stream grpc.ServerStream) error {
		var f frame
		if err := stream.RecvMsg(&f); err != nil {
			return err
		}
		defer f.free()
		if cancel, ok := cancels.LoadAndDelete(f.data.Materialize()[0]); ok {
			cancel.(context.CancelFunc)()
			<-stream.Context().Done()
		}
		return stream.SendMsg(raw(nil))
	})
	_, err := r.call(t.Context(), listMethod, []byte{255})
	check(t, err)
	before := currentUsage()

	var callers sync.WaitGroup
	for caller := range byte(10) {
		callers.Go(func() {
			for i := range 1000 {
				ctx, cancel := context.WithCancel(t.Context())
				cancels.Store(caller, cancel)
				request := append([]byte{caller}, make([]byte, 16<<10)...)
				if _, err := r.call(ctx, []string{listMethod, futureMethod}[i%2], request); status.Code(err) != codes.Canceled {
					t.Errorf("got %v", err)
					return
				}
			}
		})
	}
	callers.Wait()
	requireBackTo(t, before, 1<<20)
}

func TestClientThatStopsReadingHoldsUpNobody(t *testing.T) {
	sent := make(chan struct{}, 1<<16)
	r := newRig(t, nil, func(_ any, stream grpc.ServerStream) error {
		if method, _ := grpc.MethodFromServerStream(stream); method != eventsMethod {
			return echo(nil, stream)
		}
		for event := make([]byte, 64<<10); len(sent) < cap(sent); sent <- struct{}{} {
			if err := stream.SendMsg(raw(event)); err != nil {
				return err
			}
		}
		return nil
	})
	_, err := r.call(t.Context(), listMethod, nil)
	check(t, err)
	before := currentUsage()

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err = r.client.Conn.NewStream(ctx, bidirectional, eventsMethod, rawCall)
	check(t, err)
	// Until the windows are full and the runtime is held back.
	for count := -1; len(sent) != count || count == 0; time.Sleep(200 * time.Millisecond) {
		count = len(sent)
	}
	if buffered := len(sent) * 64 << 10; buffered > 32<<20 {
		t.Errorf("%d bytes were taken from the runtime", buffered)
	}
	for range 100 {
		_, err := r.call(t.Context(), listMethod, make([]byte, 256<<10))
		check(t, err)
	}
	cancel()
	requireBackTo(t, before, 1<<20)
}
