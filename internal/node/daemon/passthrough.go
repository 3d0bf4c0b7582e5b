package daemon

import (
	"context"
	"encoding/json"
	"path"
	"slices"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/oci"
)

// passesAnnotations asks the runtime for the configuration that it runs with, which its files may no longer be.
func passesAnnotations(ctx context.Context, runtime *cri.Client) bool {
	status, err := runtime.Status(ctx, &runtimeapi.StatusRequest{Verbose: true})
	return err == nil && allowsOurAnnotations(status.GetInfo()["config"])
}

// allowsOurAnnotations reports whether every runtime handler of containerd's passes them all on.
func allowsOurAnnotations(configJSON string) bool {
	var c struct {
		Containerd struct {
			Runtimes map[string]struct{ ContainerAnnotations []string }
		}
	}
	if json.Unmarshal([]byte(configJSON), &c) != nil {
		return false
	}
	for _, handler := range c.Containerd.Runtimes {
		for _, key := range []string{oci.TimeoutKey, oci.DefaultDependenciesKey, oci.AfterKey, oci.BeforeKey} {
			if !slices.ContainsFunc(handler.ContainerAnnotations, func(pattern string) bool {
				matches, _ := path.Match(pattern, key)
				return matches
			}) {
				return false
			}
		}
	}
	return len(c.Containerd.Runtimes) > 0
}
