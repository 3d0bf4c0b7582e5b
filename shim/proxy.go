package shim

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	_ "google.golang.org/grpc/encoding/gzip" // A client may compress, and gRPC refuses what it cannot read.
	"google.golang.org/grpc/keepalive"
	"google.golang.org/protobuf/encoding/protowire"

	"gracebridge/cri"
)

// Proxy forwards gRPC calls to a runtime, and gives the containers that are
// created through it their stop settings.
type Proxy struct {
	// Observe, if it is set before Serve, is told of each call that ends. The method
	// is the CRI's own name for it, or "other".
	Observe func(method string, code codes.Code, took time.Duration)
	// NRIConnected and AnnotationsPass, if they are set before Serve, report whether a new container's settings reach
	// its scope through the NRI plugin, or as annotations. The proxy then saves the time that a drop-in costs systemd.
	NRIConnected, AnnotationsPass func() bool

	bridge  Bridge
	runtime *cri.Client
	field   protowire.Number
	server  *grpc.Server

	// closing ends the streams that would never end by themselves.
	closing    context.Context
	beginClose context.CancelFunc
	// finite counts the other calls that are under way.
	finite atomic.Int64
}

// NewProxy returns a proxy that reads the first-class grace period from the
// given field number, or from none if that is zero. It must be Shutdown.
func NewProxy(bridge Bridge, runtime *cri.Client, field protowire.Number) *Proxy {
	const (
		window  = 1 << 20
		buffer  = 128 << 10
		workers = 16
	)
	p := &Proxy{bridge: bridge, runtime: runtime, field: field}
	p.closing, p.beginClose = context.WithCancel(context.Background())
	p.server = grpc.NewServer(
		grpc.UnknownServiceHandler(p.handle),
		grpc.ForceServerCodecV2(rawCodec{}),
		grpc.MaxRecvMsgSize(cri.MaxMessageSize),
		grpc.MaxSendMsgSize(cri.MaxMessageSize),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(4*window),
		grpc.ReadBufferSize(buffer),
		grpc.WriteBufferSize(buffer),
		grpc.NumStreamWorkers(workers),
		grpc.WaitForHandlers(true),
		// A client that connects and says nothing would hold up Shutdown this long.
		grpc.ConnectionTimeout(10*time.Second),
		// How often a client pings is between it and the runtime.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Nanosecond, PermitWithoutStream: true}),
	)
	return p
}

// Serve accepts calls until Shutdown, and then returns nil.
func (p *Proxy) Serve(listener net.Listener) error {
	if err := p.server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// Shutdown refuses new calls, ends event streams, and lets the other calls
// finish until ctx is done.
func (p *Proxy) Shutdown(ctx context.Context) {
	p.beginClose()
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	go func() {
		defer giveUp()
		p.awaitFiniteCalls(ctx)
	}()
	defer context.AfterFunc(ctx, p.server.Stop)()
	p.server.GracefulStop()
}

// awaitFiniteCalls returns once only event streams have been open for a moment. A client that has stopped
// reading its events never takes the stream's end, so GracefulStop alone would wait for that client.
func (p *Proxy) awaitFiniteCalls(ctx context.Context) {
	// The last reply may still be on its way when its call has ended.
	const linger, interval = time.Second, 20 * time.Millisecond
	for lastBusy := time.Now(); time.Since(lastBusy) < linger && ctx.Err() == nil; time.Sleep(interval) {
		if p.finite.Load() > 0 {
			lastBusy = time.Now()
		}
	}
}
