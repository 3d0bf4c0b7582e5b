package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gracebridge/cri"
	"gracebridge/internal/config"
)

// RuntimeEndpoint finds the runtime's socket. It takes the first of these that
// exists: the one that the administrator chose, the one that kubelet uses, the one
// that install detected, and the only one at a distribution's usual path.
//
// Callers that run while kubelet may be stopped pass a nil kubelet.
func RuntimeEndpoint(c config.Config, paths config.Paths, kubelet *Kubelet) (cri.Endpoint, error) {
	if chosen := c.Chosen.ContainerRuntimeEndpoint; chosen != "" {
		return cri.Endpoint(chosen), nil
	}
	if kubelet != nil {
		theirs := kubelet.Endpoint()
		if _, err := os.Stat(string(theirs)); err == nil && !IsProxy(theirs, c, paths) && !theirs.Dead() {
			return theirs, nil
		}
	}
	if detected := c.Detected.ContainerRuntimeEndpoint; detected != "" {
		return cri.Endpoint(detected), nil
	}
	endpoint, err := onlyUsualSocket(paths, cri.Endpoint(c.Listen))
	if err != nil {
		return "", fmt.Errorf("%w; name one with --runtime-endpoint or containerRuntimeEndpoint", err)
	}
	return endpoint, nil
}

// onlyUsualSocket passes over proxy, which is our own socket.
func onlyUsualSocket(paths config.Paths, proxy cri.Endpoint) (cri.Endpoint, error) {
	usual := known(func(d Distribution) []string { return []string{d.Socket} })
	var found []cri.Endpoint
	for _, path := range usual {
		socket := cri.Endpoint(paths.Host(path))
		info, err := os.Stat(string(socket))
		if errors.Is(err, fs.ErrPermission) {
			return "", err
		}
		if err == nil && info.Mode().Type() == fs.ModeSocket && !socket.Is(proxy) && !slices.ContainsFunc(found, socket.Is) {
			found = append(found, socket)
		}
	}
	// A runtime that was replaced may have left its socket behind.
	if live := slices.DeleteFunc(slices.Clone(found), cri.Endpoint.Dead); len(live) > 0 {
		found = live
	}
	switch len(found) {
	case 0:
		return "", fmt.Errorf("no container runtime found at %v", usual)
	case 1:
		return found[0], nil
	default:
		return "", fmt.Errorf("several container runtimes found: %v", found)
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
