package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/oci"
)

const (
	containerdSocket = "run/containerd/containerd.sock"
	configPath       = "etc/gracebridge/config.yaml"
)

// timeoutFor creates a container, and returns the timeout that the runtime was given.
func timeoutFor(t *testing.T, client *cri.Client, seconds string) string {
	t.Helper()
	_, err := client.CreateContainer(t.Context(), &runtimeapi.CreateContainerRequest{Config: &runtimeapi.ContainerConfig{
		Annotations: map[string]string{grace.TerminationKey: seconds},
		Envs:        []*runtimeapi.KeyValue{{Key: "PASSWORD", Value: []byte("hunter2")}},
	}})
	check(t, err)
	list, err := client.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{})
	check(t, err)
	return list.Containers[len(list.Containers)-1].Annotations[oci.TimeoutKey]
}

func TestServe(t *testing.T) {
	f := newFixture(t)
	f.runtime(containerdSocket)
	daemon := f.serve("--listen", "unix://"+f.path("proxy.sock"), "--log-format", "json", "--log-level", "debug")
	daemon.await("WATCHDOG=1")

	client := f.dialProxy()
	if got := timeoutFor(t, client, "88"); got != "uint64 88000000" {
		t.Errorf("got timeout %q", got)
	}
	timeoutFor(t, client, "soon")
	_, _ = runtimeapi.NewImageServiceClient(client.Conn).PullImage(t.Context(), &runtimeapi.PullImageRequest{Auth: &runtimeapi.AuthConfig{Password: "hunter2"}})
	if info, err := os.Stat(f.path("proxy.sock")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket: %v, %v", info, err)
	}

	log := daemon.stop()
	for line := range strings.Lines(log) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
	if strings.Contains(log, "hunter2") || !strings.Contains(log, "is not a whole number") || strings.Count(log, "systemd is not running") != 1 {
		t.Errorf("the log:\n%s", log)
	}
	if _, err := os.Stat(f.path("proxy.sock")); !os.IsNotExist(err) {
		t.Errorf("the socket was left behind: %v", err)
	}
}

func TestServeOutlivesABadConfiguration(t *testing.T) {
	f := newFixture(t)
	f.runtime(containerdSocket)
	f.write(configPath, "shutdownGracePeriod: 1m\nlisten: "+f.path("proxy.sock"))
	f.serve().stop()

	f.write(configPath, "shutdownGracePeriod: -1m")
	daemon := f.serve()
	if got := timeoutFor(t, f.dialProxy(), "88"); got != "uint64 60000000" {
		t.Errorf("got timeout %q, want the last good cap", got)
	}
	if log := daemon.stop(); !strings.Contains(log, f.path(configPath)+": line 1: shutdownGracePeriod: expected") {
		t.Errorf("the log:\n%s", log)
	}
}

func TestServeFindsOneRuntime(t *testing.T) {
	f := newFixture(t)
	f.expect(1, "no container runtime found", "serve")
	f.runtime(containerdSocket)
	check(t, os.Symlink(f.path(containerdSocket), f.path("run/k3s/containerd/containerd.sock")))
	f.serve().stop()
	f.runtime("run/crio/crio.sock")
	f.expect(1, "several container runtimes found", "serve")
}

func TestServeRefusesToProxyToItself(t *testing.T) {
	f := newFixture(t)
	check(t, os.Symlink(f.path("a.sock"), f.path("link.sock")))
	f.expect(2, "own socket", "serve", "--listen", f.path("a.sock"), "--runtime-endpoint", "unix://"+f.path("a.sock"))
	f.expect(2, "own socket", "serve", "--listen", f.path("a.sock"), "--runtime-endpoint", f.path("link.sock"))
}

func TestServeRemovesOnlyADeadSocket(t *testing.T) {
	f := newFixture(t)
	f.runtime(containerdSocket)
	f.write("precious", "data")
	f.expect(1, "is not a socket", "serve", "--listen", f.path("precious"))

	first := f.serve("--listen", f.path("proxy.sock"))
	f.expect(1, "in use", "serve", "--listen", f.path("proxy.sock"))
	timeoutFor(t, f.dialProxy(), "1")

	check(t, first.command.Process.Kill())
	_ = first.command.Wait()
	f.serve("--listen", f.path("proxy.sock"))
	timeoutFor(t, f.dialProxy(), "1")
}
