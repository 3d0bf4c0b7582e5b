//go:build e2e

package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/integration/node"
)

func hostilePod() *corev1.Pod {
	p := pod("hostile", 88)
	p.Annotations = map[string]string{
		"org.systemd.property.Description":     "'from the pod'",
		"org.systemd.property.SuccessAction":   "'poweroff-force'",
		"org.systemd.property.TimeoutStopUSec": "uint64 1",
		"org.systemd.property.After":           "['from-the-pod.service']",
	}
	p.Labels = map[string]string{"org.systemd.property.TimeoutStopSec": "7"}
	return p
}

func requireOwnSettingsOnly(t *testing.T, n *node.Node, c *runtimeapi.Container) {
	t.Helper()
	scope, sandbox := containerdScope(c.GetId()), containerdScope(c.GetPodSandboxId())
	requireProperties(t, n, scope, "TimeoutStopUSec=1min 28s", "DefaultDependencies=yes", "SuccessAction=none",
		"After="+sandbox, "After=containerd.service", "After=dbus.service", "Before=kubelet.service", "Before=gracebridge-drain.service")
	requireProperties(t, n, sandbox, "TimeoutStopUSec=10s", "SuccessAction=none")
	if shown := n.Run("systemctl show " + scope + " " + sandbox); strings.Contains(strings.ReplaceAll(shown, "-", " "), "from the pod") {
		t.Errorf("the pod's text reached a unit:\n%s", shown)
	}
}

func TestProxyOnStockContainerd(t *testing.T) {
	t.Parallel()
	n := proxyNode.boot(t)
	addPods(t, n, hostilePod())
	c := running(t, n, proxySocket, "hostile")

	t.Run("the scope has our settings and none of the pod's", func(t *testing.T) {
		requireOwnSettingsOnly(t, n.For(t), c)
		requireProperties(t, n.For(t), containerdScope(c.GetPodSandboxId()), "DefaultDependencies=yes", "After=containerd.service")
	})
	t.Run("the socket outlives the daemon", func(t *testing.T) {
		n := n.For(t)
		n.Run("systemctl kill -s KILL gracebridge.service")
		must(dialCRI(t, n, proxySocket).Version(t.Context(), &runtimeapi.VersionRequest{}))(t)
		if mode := n.Run("stat -c %a " + proxySocket); mode != "600" {
			t.Errorf("the socket's mode is %s", mode)
		}
	})
	t.Run("the drop-in goes with its container", func(t *testing.T) {
		n := n.For(t)
		dropIn := "/run/systemd/system/" + containerdScope(c.GetId()) + ".d"
		n.Run("test -d " + dropIn + "; systemctl stop kubelet")
		must(dialCRI(t, n, proxySocket).RemovePodSandbox(t.Context(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: c.GetPodSandboxId()}))(t)
		n.Run("test ! -e " + dropIn)
	})
	if count := reloads(n); count != 0 {
		t.Errorf("systemd reloaded %d times", count)
	}
}

const ourAnnotations = `["org.systemd.property.TimeoutStopUSec", "org.systemd.property.DefaultDependencies",
	"org.systemd.property.After", "org.systemd.property.Before"]`

func TestTheProxyWritesNoDropInThatIsNotNeeded(t *testing.T) {
	t.Parallel()
	long(t)
	for name, s := range map[string]setup{"NRI": {nri: true}, "annotations": {passAnnotations: ourAnnotations}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s.proxy, s.pods = true, idlePods()
			n := s.boot(t)
			addPods(t, n, pod("later", 77))
			scope := "cri-containerd-" + running(t, n, proxySocket, "later").GetId() + ".scope"
			requireProperties(t, n, scope, "TimeoutStopUSec=1min 17s")
			requireSame(t, "the scope's own drop-ins", n.Run("ls -d /run/systemd/system/"+scope+".d 2>/dev/null || true"), "")
		})
	}
}

func TestProxyWithAnnotationsAlone(t *testing.T) {
	t.Parallel()
	n := setup{
		proxy:           true,
		pods:            []*corev1.Pod{hostilePod()},
		passAnnotations: ourAnnotations,
		files:           node.Files{unitDir + "/gracebridge.service.d/test.conf": node.Text("[Service]\nReadOnlyPaths=/run/systemd/system\n")},
	}.boot(t)

	t.Run("from kubelet", func(t *testing.T) {
		requireOwnSettingsOnly(t, n.For(t), running(t, n.For(t), proxySocket, "hostile"))
	})
	t.Run("from the first-class field", func(t *testing.T) {
		n := n.For(t)
		// Kubelet would remove a pod that is not its own.
		n.Run("systemctl stop kubelet")
		sandbox := &runtimeapi.PodSandboxConfig{
			Metadata: &runtimeapi.PodSandboxMetadata{Name: "field", Namespace: "default", Uid: "field"},
			Linux: &runtimeapi.LinuxPodSandboxConfig{CgroupParent: "system.slice", SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{
				NamespaceOptions: &runtimeapi.NamespaceOption{Network: runtimeapi.NamespaceMode_NODE},
			}},
		}
		sandbox.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 9, protowire.VarintType), 88))
		client := dialCRI(t, n, proxySocket)
		ran := must(client.RunPodSandbox(t.Context(), &runtimeapi.RunPodSandboxRequest{Config: sandbox}))(t)
		created := must(client.CreateContainer(t.Context(), &runtimeapi.CreateContainerRequest{
			PodSandboxId:  ran.GetPodSandboxId(),
			SandboxConfig: sandbox,
			Config: &runtimeapi.ContainerConfig{
				Metadata: &runtimeapi.ContainerMetadata{Name: "field"},
				Image:    &runtimeapi.ImageSpec{Image: node.WorkloadImage},
				Linux: &runtimeapi.LinuxContainerConfig{SecurityContext: &runtimeapi.LinuxContainerSecurityContext{
					NamespaceOptions: sandbox.GetLinux().GetSecurityContext().GetNamespaceOptions(),
				}},
			},
		}))(t)
		must(client.StartContainer(t.Context(), &runtimeapi.StartContainerRequest{ContainerId: created.GetContainerId()}))(t)
		requireProperties(t, n, containerdScope(created.GetContainerId()), "ActiveState=active", "TimeoutStopUSec=1min 28s")
	})

	if entries := strings.Fields(n.Run("ls /run/systemd/system")); slices.ContainsFunc(entries, func(name string) bool { return strings.HasSuffix(name, ".scope.d") }) {
		t.Errorf("drop-ins were in play: %v", entries)
	}
	if count := strings.Count(n.Journal(), "Cannot write drop-ins"); count != 1 {
		t.Errorf("warned %d times that drop-ins cannot be written, want once", count)
	}
}

func TestCrictlThroughTheProxy(t *testing.T) {
	t.Parallel()
	long(t)
	n := proxyNode.boot(t)
	// The timeout is crictl's own, of 2 s by default. BenchmarkProxy has the proxy's latency.
	const crictl = "crictl --timeout 60s -r unix://" + proxySocket + " "
	n.Run(crictl + "events >/tmp/events 2>&1 &")
	server := pod("server", 30, "-listen=:8080", "-chatty")
	server.Spec.HostNetwork = false
	addPods(t, n, server)
	c := running(t, n, proxySocket, "server")

	n.Run(crictl + "exec " + c.GetId() + " /workload -hook -name server")
	if !n.Record("server").Has("hook-done") {
		t.Error("exec ran nothing")
	}
	n.Run(crictl + "port-forward " + c.GetPodSandboxId() + " 9090:8080 >/dev/null 2>&1 &")
	n.Eventually("port-forward carries a request", func() bool { return n.Try("busybox wget -qO- http://127.0.0.1:9090/").Stdout == "hello\n" })

	attach := n.Run("systemctl stop kubelet; " + crictl + "attach " + c.GetId() + " >/tmp/attached 2>&1 & echo $!")
	n.Eventually("attach has reached the streaming server", func() bool { return strings.Contains(n.Run("ss -tp"), "pid="+attach+",") })
	n.Wait(5 * time.Second)
	n.Run(crictl + "stop --timeout 30 " + c.GetId())
	n.Eventually("attach has the output", func() bool { return strings.Contains(n.Run("tail -n1 /tmp/attached"), "last words") })
	requireContains(t, n.Run(crictl+"logs --tail 1 "+c.GetId()), "last words")
	n.Eventually("events tells of the stop", func() bool { return strings.Contains(n.ReadFile("/tmp/events"), "CONTAINER_STOPPED_EVENT") })
}
