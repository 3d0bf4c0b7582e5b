package shim

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/sirupsen/logrus"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/testkit/fakeruntime"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// socketDir is shorter than t.TempDir, whose name can overflow a socket's path.
func socketDir(t testing.TB) string {
	dir, err := os.MkdirTemp("", "shim")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func quietLog() *logrus.Logger {
	log := logrus.New()
	log.SetOutput(io.Discard)
	return log
}

// rig is a client, a proxy and a stand-in runtime, on real sockets.
type rig struct {
	client          *cri.Client
	proxy           *Proxy
	dropIns         bridge.DropIns
	backend, socket cri.Endpoint
	stopBackend     func()
}

// newRig serves the runtime, if any, and passes every other call to the handler.
func newRig(t testing.TB, runtime runtimeapi.RuntimeServiceServer, handler grpc.StreamHandler) *rig {
	dir := socketDir(t)
	r := &rig{
		backend: cri.Endpoint(filepath.Join(dir, "runtime.sock")),
		socket:  cri.Endpoint(filepath.Join(dir, "proxy.sock")),
		dropIns: bridge.DropIns{Dir: dir},
	}
	var options []grpc.ServerOption
	if handler != nil {
		options = append(options, grpc.UnknownServiceHandler(handler), grpc.ForceServerCodecV2(rawCodec{}))
	}
	var err error
	r.stopBackend, err = fakeruntime.Serve(r.backend, runtime, options...)
	check(t, err)
	t.Cleanup(r.stopBackend)

	r.proxy = NewProxy(Bridge{DropIns: r.dropIns, Log: quietLog()}, dial(t, r.backend), 9)
	listener, err := net.Listen("unix", string(r.socket))
	check(t, err)
	served := make(chan error)
	go func() { served <- r.proxy.Serve(listener) }()
	t.Cleanup(func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		r.proxy.Shutdown(ctx)
		check(t, <-served)
	})
	r.client = dial(t, r.socket)
	return r
}

func dial(t testing.TB, endpoint cri.Endpoint) *cri.Client {
	client, err := cri.Dial(endpoint)
	check(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}
