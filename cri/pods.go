package cri

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/grace"
)

// Pod is a sandbox and its containers, in any state.
type Pod struct {
	*runtimeapi.PodSandbox
	Containers []*runtimeapi.Container
}

// Lister is the part of a runtime that ListPods needs.
type Lister interface {
	ListPodSandbox(context.Context, *runtimeapi.ListPodSandboxRequest, ...grpc.CallOption) (*runtimeapi.ListPodSandboxResponse, error)
	ListContainers(context.Context, *runtimeapi.ListContainersRequest, ...grpc.CallOption) (*runtimeapi.ListContainersResponse, error)
}

// ListPods returns the runtime's pods and their containers, sorted by name.
func ListPods(ctx context.Context, runtime Lister) ([]Pod, error) {
	// Containers first, so that each one's sandbox is in the second list.
	containers, err := runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	if err != nil {
		return nil, fmt.Errorf("list containers: %w", err)
	}
	sandboxes, err := runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return nil, fmt.Errorf("list sandboxes: %w", err)
	}

	slices.SortFunc(containers.Containers, func(a, b *runtimeapi.Container) int {
		return cmp.Compare(a.GetMetadata().GetName(), b.GetMetadata().GetName())
	})
	bySandbox := map[string][]*runtimeapi.Container{}
	for _, c := range containers.Containers {
		bySandbox[c.GetPodSandboxId()] = append(bySandbox[c.GetPodSandboxId()], c)
	}
	pods := make([]Pod, len(sandboxes.Items))
	for i, sandbox := range sandboxes.Items {
		pods[i] = Pod{sandbox, bySandbox[sandbox.GetId()]}
	}
	slices.SortFunc(pods, func(a, b Pod) int {
		x, y := a.GetMetadata(), b.GetMetadata()
		return cmp.Or(
			cmp.Compare(x.GetNamespace(), y.GetNamespace()),
			cmp.Compare(x.GetName(), y.GetName()),
			cmp.Compare(a.GetId(), b.GetId()),
		)
	})
	return pods, nil
}

// Ready reports whether the sandbox is up.
func (p Pod) Ready() bool { return p.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY }

// Running returns the containers that may have a process.
func (p Pod) Running() []*runtimeapi.Container {
	return slices.DeleteFunc(slices.Clone(p.Containers), func(c *runtimeapi.Container) bool {
		return c.GetState() == runtimeapi.ContainerState_CONTAINER_CREATED || c.GetState() == runtimeapi.ContainerState_CONTAINER_EXITED
	})
}

// GracePeriod is grace.OfContainer for one of the pod's containers.
func (p Pod) GracePeriod(c *runtimeapi.Container) (grace.Period, error) {
	return grace.OfContainer(Metadata(c), Metadata(p))
}

// Static reports whether kubelet has the pod from a file or a URL, and not from
// the API server.
func (p Pod) Static() bool {
	source := p.GetAnnotations()["kubernetes.io/config.source"]
	return source == "file" || source == "http"
}
