//go:build e2e

package integration

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"sync/atomic"

	"github.com/siderolabs/grpc-proxy/proxy"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/testkit/fakeruntime"
)

// peerVariable makes the test binary one of the processes that a benchmark
// measures against. Its arguments are a socket to listen on, and the runtime's.
const peerVariable = "GRACEBRIDGE_BENCH_PEER"

func runPeer(kind, own, runtime string) {
	if kind == "runtime" {
		if _, err := fakeruntime.Serve(cri.Endpoint(own), newFixedRuntime()); err != nil {
			log.Fatal(err)
		}
		select {}
	}
	listener, err := net.Listen("unix", own)
	for err == nil && kind == "relay" {
		var in, out net.Conn
		if in, err = listener.Accept(); err != nil {
			break
		}
		if out, err = net.Dial("unix", runtime); err == nil {
			go func() { _, _ = io.Copy(in, out) }()
			go func() { _, _ = io.Copy(out, in) }()
		}
	}
	if err != nil {
		log.Fatal(err)
	}

	conn, err := grpc.NewClient("unix://"+runtime, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(proxy.Codec()), grpc.MaxCallRecvMsgSize(cri.MaxMessageSize)))
	if err != nil {
		log.Fatal(err)
	}
	backends := []proxy.Backend{&proxy.SingleBackend{GetConn: func(ctx context.Context) (context.Context, *grpc.ClientConn, error) {
		md, _ := metadata.FromIncomingContext(ctx)
		return metadata.NewOutgoingContext(ctx, md), conn, nil
	}}}
	director := func(context.Context, string) (proxy.Mode, []proxy.Backend, error) {
		return proxy.One2One, backends, nil
	}
	log.Fatal(grpc.NewServer(grpc.ForceServerCodecV2(proxy.Codec()), grpc.UnknownServiceHandler(proxy.TransparentHandler(director))).Serve(listener))
}

const benchPods = 250

// fixedRuntime is the stand-in with benchPods pods of two containers, and never more.
type fixedRuntime struct {
	*fakeruntime.Runtime
	list *runtimeapi.ListContainersResponse
	next atomic.Uint64
}

func newFixedRuntime() *fixedRuntime {
	r, ctx := &fixedRuntime{Runtime: &fakeruntime.Runtime{Name: "containerd"}}, context.Background()
	for i := range benchPods {
		request := createRequest(i)
		sandbox, _ := r.RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: request.GetSandboxConfig()})
		request.PodSandboxId = sandbox.GetPodSandboxId()
		for range 2 {
			_, _ = r.Runtime.CreateContainer(ctx, request)
		}
	}
	r.list, _ = r.Runtime.ListContainers(ctx, nil)
	return r
}

func (r *fixedRuntime) ListContainers(context.Context, *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	return r.list, nil
}

// ExecSync answers with 15 MiB, which is nearly the most that kubelet takes.
func (*fixedRuntime) ExecSync(context.Context, *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error) {
	return &runtimeapi.ExecSyncResponse{Stdout: make([]byte, 15<<20)}, nil
}

func (r *fixedRuntime) CreateContainer(context.Context, *runtimeapi.CreateContainerRequest) (*runtimeapi.CreateContainerResponse, error) {
	return &runtimeapi.CreateContainerResponse{ContainerId: fmt.Sprintf("%064x", r.next.Add(1))}, nil
}

// createRequest is about the size of one of kubelet's.
func createRequest(i int) *runtimeapi.CreateContainerRequest {
	name := fmt.Sprint("pod-", i)
	labels := map[string]string{"io.kubernetes.pod.name": name, "io.kubernetes.pod.namespace": "default", "io.kubernetes.pod.uid": fmt.Sprintf("%036d", i)}
	request := &runtimeapi.CreateContainerRequest{
		PodSandboxId:  fmt.Sprintf("%064x", i),
		SandboxConfig: &runtimeapi.PodSandboxConfig{Metadata: &runtimeapi.PodSandboxMetadata{Name: name, Namespace: "default", Uid: name}, Labels: labels},
		Config: &runtimeapi.ContainerConfig{Metadata: &runtimeapi.ContainerMetadata{Name: "main"}, Labels: labels, Annotations: map[string]string{
			grace.TerminationKey: "30", "io.kubernetes.container.hash": "0123abcd", "io.kubernetes.container.restartCount": "0",
			"io.kubernetes.container.terminationMessagePath": "/dev/termination-log", "io.kubernetes.container.terminationMessagePolicy": "File",
		}},
	}
	for i := range 20 {
		request.Config.Envs = append(request.Config.Envs, &runtimeapi.KeyValue{Key: fmt.Sprint("SERVICE_HOST_", i), Value: []byte("tcp://10.96.0.1:443")})
	}
	return request
}
