package kube

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"gracebridge/internal/config"
)

func write(t *testing.T, path, content string) {
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), 0o644))
}

// withPlugin returns a node whose kubeconfig runs the script, and then prints a token.
func withPlugin(t *testing.T, script string) config.Paths {
	const version = "client.authentication.k8s.io/v1beta1"
	server := httptest.NewTLSServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	paths := config.PathsUnder(t.TempDir())
	write(t, paths.Host("/plugin"), script+`; echo '{"apiVersion": "`+version+`", "kind": "ExecCredential", "status": {"token": "node"}}'`)
	write(t, paths.Host("/var/lib/kubelet/kubeconfig"), fmt.Sprintf(`current-context: a
contexts: [{name: a, context: {cluster: a, user: a}}]
clusters: [{name: a, cluster: {server: %q, insecure-skip-tls-verify: true}}]
users: [{name: a, user: {exec: {apiVersion: %s, command: /bin/sh, args: [%s]}}}]`, server.URL, version, paths.Host("/plugin")))
	return paths
}

func TestThePluginRunsOnceAndBeforeTheFirstRequest(t *testing.T) {
	paths := withPlugin(t, "echo ran >>$0.log")
	client, err := LogIn(t.Context(), config.Default(), paths)
	check(t, err)
	before, _ := os.ReadFile(paths.Host("/plugin.log"))
	_, err = client.Cordoned(t.Context())
	if after, _ := os.ReadFile(paths.Host("/plugin.log")); err != nil || string(before) != "ran\n" || string(after) != "ran\n" {
		t.Errorf("%q before the request, and %q after it; %v", before, after, err)
	}
}

func TestAPluginThatFailsOrHangsIsNamed(t *testing.T) {
	for _, script := range []string{"exit 3", "while [ -e $0 ]; do sleep 0.1; done"} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		client, err := LogIn(ctx, config.Default(), withPlugin(t, script))
		cancel()
		if client == nil || !strings.Contains(fmt.Sprint(err), "the credential plugin /bin/sh failed") {
			t.Errorf("%s: got %v", script, err)
		}
	}
}

func TestKubeletsConfigurationIsNotTakenForItsKubeconfig(t *testing.T) {
	paths := withPlugin(t, "true")
	write(t, paths.Host("/etc/kubernetes/kubelet.conf"), "kind: KubeletConfiguration\napiVersion: kubelet.config.k8s.io/v1beta1")
	if found, _, err := findKubeconfig(config.Default(), paths); err != nil || found != paths.Host("/var/lib/kubelet/kubeconfig") {
		t.Errorf("got %s, %v", found, err)
	}
	check(t, os.Remove(paths.Host("/var/lib/kubelet/kubeconfig")))
	if _, err := Connect(config.Default(), paths); !strings.Contains(fmt.Sprint(err), "kubelet.conf") {
		t.Errorf("with no other file: got %v", err)
	}
}
