// Package fakeruntime is a stand-in for a container runtime, for unit tests and
// the demo. It keeps records in memory, runs nothing, and is never shipped.
package fakeruntime

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"net"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
)

// Runtime answers the calls that create, list and remove pods.
type Runtime struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	// Name is what Version reports.
	Name string

	mu         sync.Mutex
	sandboxes  []*runtimeapi.PodSandbox
	containers []*runtimeapi.Container
}

// Serve listens at the endpoint until stop is called.
func Serve(endpoint cri.Endpoint, runtime runtimeapi.RuntimeServiceServer, options ...grpc.ServerOption) (stop func(), err error) {
	listener, err := net.Listen("unix", string(endpoint))
	if err != nil {
		return nil, err
	}
	server := grpc.NewServer(append(options, grpc.MaxRecvMsgSize(2*cri.MaxMessageSize))...)
	if runtime != nil {
		runtimeapi.RegisterRuntimeServiceServer(server, runtime)
	}
	go func() { _ = server.Serve(listener) }()
	return func() {
		server.Stop()
		// Stop does not know of the listener if Serve has yet to run.
		_ = listener.Close()
	}, nil
}

func newID() string {
	id := make([]byte, 32)
	_, _ = rand.Read(id)
	return hex.EncodeToString(id)
}

// Version implements the CRI.
func (r *Runtime) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{Version: "0.1.0", RuntimeName: r.Name, RuntimeVersion: "stand-in", RuntimeApiVersion: "v1"}, nil
}

// RunPodSandbox implements the CRI.
func (r *Runtime) RunPodSandbox(_ context.Context, request *runtimeapi.RunPodSandboxRequest) (*runtimeapi.RunPodSandboxResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	config, id := request.GetConfig(), newID()
	r.sandboxes = append(r.sandboxes, &runtimeapi.PodSandbox{
		Id: id, Metadata: config.GetMetadata(), Labels: config.GetLabels(), Annotations: config.GetAnnotations(), CreatedAt: time.Now().UnixNano(),
	})
	return &runtimeapi.RunPodSandboxResponse{PodSandboxId: id}, nil
}

// CreateContainer implements the CRI. The container counts as running at once.
func (r *Runtime) CreateContainer(_ context.Context, request *runtimeapi.CreateContainerRequest) (*runtimeapi.CreateContainerResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	config, id := request.GetConfig(), newID()
	if config == nil {
		return nil, status.Error(codes.InvalidArgument, "no config")
	}
	r.containers = append(r.containers, &runtimeapi.Container{
		Id: id, PodSandboxId: request.GetPodSandboxId(), State: runtimeapi.ContainerState_CONTAINER_RUNNING,
		Metadata: config.GetMetadata(), Labels: config.GetLabels(), Annotations: config.GetAnnotations(), CreatedAt: time.Now().UnixNano(),
	})
	return &runtimeapi.CreateContainerResponse{ContainerId: id}, nil
}

// RemoveContainer implements the CRI.
func (r *Runtime) RemoveContainer(_ context.Context, request *runtimeapi.RemoveContainerRequest) (*runtimeapi.RemoveContainerResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.containers = slices.DeleteFunc(r.containers, func(c *runtimeapi.Container) bool { return c.GetId() == request.GetContainerId() })
	return &runtimeapi.RemoveContainerResponse{}, nil
}

// RemovePodSandbox implements the CRI.
func (r *Runtime) RemovePodSandbox(_ context.Context, request *runtimeapi.RemovePodSandboxRequest) (*runtimeapi.RemovePodSandboxResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id := request.GetPodSandboxId()
	r.containers = slices.DeleteFunc(r.containers, func(c *runtimeapi.Container) bool { return c.GetPodSandboxId() == id })
	r.sandboxes = slices.DeleteFunc(r.sandboxes, func(s *runtimeapi.PodSandbox) bool { return s.GetId() == id })
	return &runtimeapi.RemovePodSandboxResponse{}, nil
}

// ListPodSandbox implements the CRI, without filters.
func (r *Runtime) ListPodSandbox(context.Context, *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return proto.CloneOf(&runtimeapi.ListPodSandboxResponse{Items: r.sandboxes}), nil
}

// ListContainers implements the CRI, without filters.
func (r *Runtime) ListContainers(context.Context, *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return proto.CloneOf(&runtimeapi.ListContainersResponse{Containers: r.containers}), nil
}
