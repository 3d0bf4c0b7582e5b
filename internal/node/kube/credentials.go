package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"gracebridge/internal/config"
	"gracebridge/internal/node/host"
)

// pluginTimeout is how long a credential plugin may take. On EKS it is a Python program.
const pluginTimeout = 15 * time.Second

// ErrNoKubeconfig means that the node belongs to no cluster, or not yet.
var ErrNoKubeconfig = errors.New("kubelet's kubeconfig was not found at any of the usual paths")

// findKubeconfig takes the configured path, or else the first usual one that holds a
// kubeconfig. On OpenShift, kubeadm's path has kubelet's configuration instead.
func findKubeconfig(c config.Config, paths config.Paths) (path string, settings *rest.Config, firstErr error) {
	if configured := c.Machine().Kubeconfig; configured != "" {
		path = paths.Host(string(configured))
		settings, err := readKubeconfig(path)
		return path, settings, err
	}
	for _, usual := range host.Kubeconfigs() {
		switch settings, err := readKubeconfig(paths.Host(usual)); {
		case err == nil:
			return paths.Host(usual), settings, nil
		case !errors.Is(err, fs.ErrNotExist):
			firstErr = cmp.Or(firstErr, err)
		}
	}
	return "", nil, cmp.Or(firstErr, ErrNoKubeconfig)
}

func readKubeconfig(path string) (*rest.Config, error) {
	// Given a certificate by its path, as kubelet's is, client-go follows its rotation.
	loaded, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}).Load()
	if err != nil {
		return nil, err
	}
	settings, err := clientcmd.NewDefaultClientConfig(*loaded, nil).ClientConfig()
	if err != nil {
		// Not %w: a missing certificate must not pass for a missing kubeconfig.
		return nil, errors.New(path + ": " + err.Error())
	}
	if settings.ExecProvider != nil {
		settings.ExecProvider.StdinUnavailable = true
	}
	return settings, nil
}

// LogIn is Connect, and also runs the kubeconfig's credential plugin if it has one. A slow
// plugin is then not taken for an API server that does not answer. If only the plugin
// fails, LogIn returns a client with the error, and the client's requests try it again.
func LogIn(ctx context.Context, c config.Config, paths config.Paths) (*Client, error) {
	client, err := Connect(c, paths)
	if err != nil {
		return nil, err
	}
	plugin := client.settings.ExecProvider
	if plugin == nil {
		return client, nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, pluginTimeout, fmt.Errorf("it did not finish within %s", pluginTimeout))
	defer cancel()
	result := make(chan error, 1)
	// client-go cannot cancel a plugin. It keeps the result for every client of the same kubeconfig.
	go func() {
		transport, err := client.settings.TransportConfig()
		if err == nil && transport.HasCertCallback() {
			_, err = transport.TLS.GetCertHolder.GetCert()
		}
		result <- err
	}()
	select {
	case err = <-result:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		return client, fmt.Errorf("the credential plugin %s failed: %w", plugin.Command, err)
	}
	return client, nil
}
