package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/internal/config"
)

// RuntimeEndpoint finds the runtime's socket. It takes the first of these that
// exists: the one that the administrator chose, the one that kubelet uses, the one
// that install detected, and the likeliest of those at the distributions' usual paths.
//
// Callers that run while kubelet may be stopped pass a nil kubelet.
func RuntimeEndpoint(ctx context.Context, c config.Config, paths config.Paths, kubelet *Kubelet) (cri.Endpoint, error) {
	if chosen := c.Chosen.ContainerRuntimeEndpoint; chosen != "" {
		return cri.Endpoint(chosen), nil
	}
	if kubelet != nil {
		theirs := kubelet.Endpoint()
		if exists(string(theirs)) && !IsProxy(theirs, c, paths) && !theirs.Dead() {
			return theirs, nil
		}
	}
	if detected := c.Detected.ContainerRuntimeEndpoint; detected != "" {
		return cri.Endpoint(detected), nil
	}
	endpoint, err := likeliestSocket(ctx, paths, cri.Endpoint(c.Listen))
	if err != nil {
		return "", fmt.Errorf("%w; name one with --runtime-endpoint or containerRuntimeEndpoint", err)
	}
	return endpoint, nil
}

// likeliestSocket passes over proxy, which is our own socket.
func likeliestSocket(ctx context.Context, paths config.Paths, proxy cri.Endpoint) (cri.Endpoint, error) {
	usual := known(func(d Distribution) []string { return []string{d.Socket} })
	var found []cri.Endpoint
	for _, path := range usual {
		socket := cri.Endpoint(paths.Host(path))
		info, err := os.Stat(string(socket))
		if errors.Is(err, fs.ErrPermission) {
			return "", err
		}
		isSocket := err == nil && info.Mode().Type() == fs.ModeSocket
		if isSocket && !socket.Is(proxy) && !slices.ContainsFunc(found, socket.Is) {
			found = append(found, socket)
		}
	}
	byEvidence := map[evidence][]cri.Endpoint{}
	best := abandoned
	for _, socket := range found {
		seen := probe(ctx, socket)
		byEvidence[seen], best = append(byEvidence[seen], socket), max(best, seen)
	}
	found = byEvidence[best]
	switch len(found) {
	case 0:
		return "", fmt.Errorf("no container runtime found at %v", usual)
	case 1:
		return found[0], nil
	default:
		return "", fmt.Errorf("several container runtimes found: %v", found)
	}
}

// evidence says how likely it is that a socket is the one that kubelet uses. More is likelier.
type evidence int

const (
	// noCRI is a containerd with its CRI turned off, as Docker's own is. It is never chosen.
	noCRI evidence = iota
	// abandoned may be a runtime that is restarting, or one that was replaced.
	abandoned
	listening
	runsPods
)

func probe(ctx context.Context, socket cri.Endpoint) evidence {
	if socket.Dead() {
		return abandoned
	}
	client, err := Dial(socket)
	if err != nil {
		return listening
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	switch reply, err := client.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{}); {
	case status.Code(err) == codes.Unimplemented:
		return noCRI
	case len(reply.GetItems()) > 0:
		return runsPods
	default:
		return listening
	}
}

// IsProxy reports whether the socket is one that our proxy would listen on.
func IsProxy(endpoint cri.Endpoint, c config.Config, paths config.Paths) bool {
	// /var/run is a link to /run, whether or not the socket is there now.
	path := strings.Replace(string(endpoint), "/var/run/", "/run/", 1)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	return strings.HasPrefix(path, paths.RunDir()+"/") || c.Listen != "" && endpoint.Is(cri.Endpoint(c.Listen))
}

// DialRuntime connects to the runtime that RuntimeEndpoint finds.
func DialRuntime(ctx context.Context, c config.Config, paths config.Paths) (*cri.Client, error) {
	endpoint, err := RuntimeEndpoint(ctx, c, paths, nil)
	if err != nil {
		return nil, err
	}
	return Dial(endpoint)
}
