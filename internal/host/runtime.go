// Package host finds out how a node is put together.
package host

import (
	"fmt"

	"gracebridge/cri"
	"gracebridge/internal/config"
)

// RuntimeEndpoint is the configured one, or else the one at a usual path.
func RuntimeEndpoint(c config.Config, paths config.Paths) (cri.Endpoint, error) {
	if c.ContainerRuntimeEndpoint != "" {
		return cri.Endpoint(c.ContainerRuntimeEndpoint), nil
	}
	endpoint, err := cri.Discover(paths.Root, cri.Endpoint(c.Listen))
	if err != nil {
		return "", fmt.Errorf("%w; name one with --runtime-endpoint or containerRuntimeEndpoint", err)
	}
	return endpoint, nil
}
