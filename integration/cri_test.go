//go:build e2e

package integration

import (
	"context"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/integration/node"
)

func dialCRI(t testing.TB, n *node.Node, socket string) runtimeapi.RuntimeServiceClient {
	conn := must(grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(16<<20)),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return n.Dial(socket) })))(t)
	t.Cleanup(func() { _ = conn.Close() })
	return runtimeapi.NewRuntimeServiceClient(conn)
}

// running returns the named container, as the runtime at the socket reports it.
func running(t testing.TB, n *node.Node, socket, name string) *runtimeapi.Container {
	t.Helper()
	client := dialCRI(t, n, socket)
	var found *runtimeapi.Container
	n.Eventually(name+" is running", func() bool {
		list, _ := client.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{})
		for _, c := range list.GetContainers() {
			if c.GetMetadata().GetName() == name && c.GetState() == runtimeapi.ContainerState_CONTAINER_RUNNING {
				found = c
			}
		}
		return found != nil
	})
	return found
}
