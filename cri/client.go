package cri

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/grace"
)

// MaxMessageSize limits a message in either direction. Kubelet's own limit is
// 16 MiB, so ours is never the one that it meets.
const MaxMessageSize = 64 << 20

// Client is a connection to a runtime. It comes back by itself when the
// runtime does; until then calls fail with Unavailable.
type Client struct {
	runtimeapi.RuntimeServiceClient
	Conn *grpc.ClientConn

	runtime atomic.Pointer[grace.Runtime]
}

// Dial does not wait for the runtime, which need not be running yet.
func Dial(endpoint Endpoint) (*Client, error) {
	const (
		// Fixed windows spare every call the pings that would size them.
		window = 4 << 20
		buffer = 128 << 10
	)
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", string(endpoint))
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, MaxDelay: 400 * time.Millisecond},
			MinConnectTimeout: 20 * time.Second,
		}),
		grpc.WithDisableRetry(),
		grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(4*window),
		grpc.WithReadBufferSize(buffer),
		grpc.WithWriteBufferSize(buffer),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxMessageSize), grpc.MaxCallSendMsgSize(MaxMessageSize)),
	)
	if err != nil {
		return nil, fmt.Errorf("dial %s: %w", endpoint, err)
	}
	return &Client{RuntimeServiceClient: runtimeapi.NewRuntimeServiceClient(plainErrors{conn}), Conn: conn}, nil
}

// Close ends the connection and the calls on it.
func (c *Client) Close() error { return c.Conn.Close() }

// Runtime asks the runtime what it is, until it has answered once.
func (c *Client) Runtime(ctx context.Context) (grace.Runtime, error) {
	if known := c.runtime.Load(); known != nil {
		return *known, nil
	}
	version, err := c.Version(ctx, &runtimeapi.VersionRequest{})
	if err != nil {
		return grace.Containerd, fmt.Errorf("ask the runtime's version: %w", err)
	}
	runtime := grace.RuntimeNamed(version.GetRuntimeName())
	c.runtime.Store(&runtime)
	return runtime, nil
}
