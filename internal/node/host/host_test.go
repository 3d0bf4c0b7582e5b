package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"sigs.k8s.io/yaml"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/plan"
	"gracebridge/internal/testkit/fakeruntime"
)

func tree(t *testing.T, files map[string]string) config.Paths {
	paths := config.PathsUnder(t.TempDir())
	for name, content := range files {
		if os.MkdirAll(filepath.Dir(paths.Host(name)), 0o755) != nil || os.WriteFile(paths.Host(name), []byte(content), 0o644) != nil {
			t.Fatal("cannot write", name)
		}
	}
	return paths
}

func TestKubeletsEndpoint(t *testing.T) {
	for args, want := range map[string]string{
		"":                                      "/run/containerd/containerd.sock in ",
		"--config /plain.yaml":                  "/run/containerd/containerd.sock in /plain.yaml",
		"--config=/k.yaml":                      "/main in /k.yaml",
		"--config=/k.yaml --config-dir /conf.d": "/second in /conf.d/20.conf",
		"--config=/k.yaml --container-runtime-endpoint=unix:///flag": "/flag in /k.yaml",
	} {
		kubelet, err := FindKubelet(tree(t, map[string]string{
			"/proc/1/comm": "kubelet\n", "/proc/1/cgroup": "0::/kubepods.slice/impostor\n", "/proc/1/cmdline": "kubelet\x00--config=/etc/shadow\x00",
			"/proc/7/comm": "kubelet\n", "/proc/7/cgroup": "0::/system.slice/kubelet.service\n", "/proc/7/cmdline": strings.ReplaceAll("kubelet "+args, " ", "\x00"),
			"/plain.yaml": "kind: KubeletConfiguration", "/k.yaml": "containerRuntimeEndpoint: unix:///main",
			"/conf.d/10.conf": "containerRuntimeEndpoint: /first", "/conf.d/20.conf": `{"containerRuntimeEndpoint": "/second"}`,
			"/conf.d/30.conf": "cgroupDriver: systemd", "/conf.d/40.bak": "containerRuntimeEndpoint: /ignored",
		}))
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(kubelet.Endpoint(), " in ", kubelet.EndpointFile); got != want {
			t.Errorf("%s: got %s, want %s", args, got, want)
		}
	}
}

func TestAKubeletThatIsExitingIsNotRunning(t *testing.T) {
	files := map[string]string{"/proc/7/comm": "kubelet\n", "/proc/7/cmdline": ""}
	if kubelet, err := FindKubelet(tree(t, files)); kubelet != nil || err != nil {
		t.Errorf("got %+v and %v, want no kubelet", kubelet, err)
	}
	files["/proc/8/comm"], files["/proc/8/cmdline"] = "kubelet\n", "kubelet\x00"
	if kubelet, err := FindKubelet(tree(t, files)); kubelet == nil || kubelet.PID != 8 {
		t.Errorf("got %+v and %v, want its successor", kubelet, err)
	}
}

func TestKubeletsShutdownAllowance(t *testing.T) {
	const byPriority = "shutdownGracePeriodByPodPriority: [{priority: 100, shutdownGracePeriodSeconds: 2}, {priority: 0, shutdownGracePeriodSeconds: 1}, {priority: 1000, shutdownGracePeriodSeconds: 3}]"
	planner, _ := plan.NewPlanner(config.Default())
	for text, want := range map[string]map[int32]time.Duration{
		"shutdownGracePeriod: 30s\nshutdownGracePeriodCriticalPods: 10s": {0: 20 * time.Second, config.SystemCritical: 10 * time.Second},
		byPriority: {-5: time.Second, 99: time.Second, 100: 2 * time.Second, 5000: 3 * time.Second},
	} {
		var settings KubeletSettings
		if err := yaml.Unmarshal([]byte(text), &settings); err != nil {
			t.Fatal(err)
		}
		for priority, allowance := range want {
			pod, limits := plan.Profile{Facts: plan.Facts{Priority: priority}}, plan.Limits{Kubelet: settings.ShutdownLevels()}
			if got := planner.Guarantee(pod, time.Hour, limits).Time; got != allowance {
				t.Errorf("priority %d under %s: got %s", priority, text, got)
			}
		}
	}
}

func TestRuntimeConfig(t *testing.T) {
	got, err := ReadRuntimeConfig(tree(t, map[string]string{
		"/etc/containerd/config.toml": `version = 3
imports = ["extra/*.toml"]
# BinaryName = "/usr/bin/gracebridge-runc"
[plugins.x.runtimes.runc]
container_annotations = ["org.systemd.property.After", "io.kubernetes.*", "*"]
pod_annotations = ["io.katacontainers.*", "org.systemd.property.After"]`,
		"/etc/containerd/extra/a.toml": `runtimes.runc.base_runtime_spec = "/spec.json"`,
		"/spec.json":                   `{"path": "/usr/bin/gracebridge-runc"}`,
		"/etc/crio/crio.conf.d/a":      `allowed_annotations = ["org.systemd.", "io.kubernetes.cri-o.Devices"]`,
	}), "")
	want := []string{
		`/etc/containerd/config.toml: container_annotations has "*"`,
		`/etc/containerd/config.toml: pod_annotations has "org.systemd.property.After"`,
		`/etc/crio/crio.conf.d/a: allowed_annotations has "org.systemd."`,
	}
	if err != nil || got.Version != 3 || !slices.Equal(got.NamesUs, []string{"/spec.json"}) || !slices.Equal(got.Wildcards, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestOrderingCycle(t *testing.T) {
	after := map[grace.Unit][]grace.Unit{
		"early.service": {"basic.target", "loop.service"}, "loop.service": {"early.service"},
		"agent.service": {"helper.service"}, "helper.service": {"kubelet.service"},
		"last.service": {BootTarget},
	}
	for text, want := range map[string]string{
		"keepRunning: [early.service]":                               "[]",
		"keepRunning: [early.service, agent.service]":                "[gracebridge-drain.service agent.service helper.service kubelet.service gracebridge-drain.service]",
		"keepRunning: [last.service]":                                "[gracebridge-drain.service last.service multi-user.target gracebridge-drain.service]",
		"keepRunning: [agent.service]\nruntimeUnit: kubelet.service": "[]",
	} {
		c, err := config.Parse([]byte(text), config.Detected{})
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := findCycle(c, func(unit grace.Unit) ([]grace.Unit, error) { return after[unit], nil }); fmt.Sprint(got) != want {
			t.Errorf("%s: got %v", text, got)
		}
	}
}

func TestTheProxyIsKnownByAnyName(t *testing.T) {
	paths := tree(t, map[string]string{"/run/gracebridge/cri.sock": ""})
	if err := os.Symlink("run/gracebridge/cri.sock", paths.Host("/link.sock")); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]bool{
		"/run/gracebridge/gone.sock": true, "/var/run/gracebridge/gone.sock": true, "/link.sock": true, "/var/run/crio/crio.sock": false,
	} {
		if got := IsProxy(cri.Endpoint(paths.Host(path)), config.Config{}, paths); got != want {
			t.Errorf("%s: got %t", path, got)
		}
	}
}

func TestWhoseEndpointWins(t *testing.T) {
	paths := tree(t, map[string]string{"/proc/7/comm": "kubelet\n", "/etc/gracebridge/config.yaml": ""})
	ours := paths.Host("/ours")
	listener, err := net.Listen("unix", paths.Host("/k"))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	// So that nothing waits for the listener to answer.
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	setting := "containerRuntimeEndpoint: " + ours
	for own, want := range map[string]string{setting: ours, "": paths.Host("/k")} {
		err := errors.Join(os.WriteFile(paths.Detected(), []byte(setting), 0o644), os.WriteFile(paths.Config, []byte(own), 0o644),
			os.WriteFile(paths.Host("/proc/7/cmdline"), []byte(EndpointFlag+"="+paths.Host("/k")+"\x00"), 0o644))
		c, loadErr := config.File{Paths: paths}.Load()
		if err := errors.Join(err, loadErr); err != nil {
			t.Fatal(err)
		}
		if node, _ := Detect(ctx, c, paths, nil); string(node.Endpoint) != want {
			t.Errorf("with %q: got %s", own, node.Endpoint)
		}
	}
}

func TestTheRuntimeThatRunsThePodsIsChosen(t *testing.T) {
	const containerd, k3s = "/run/containerd/containerd.sock", "/run/k3s/containerd/containerd.sock"
	busy, idle := new(fakeruntime.Runtime), new(fakeruntime.Runtime)
	if _, err := busy.RunPodSandbox(t.Context(), nil); err != nil {
		t.Fatal(err)
	}
	// A nil runtime is a containerd with its CRI turned off.
	for want, runtimes := range map[string]map[string]runtimeapi.RuntimeServiceServer{
		k3s + " <nil>":               {containerd: idle, k3s: busy},
		"several container runtimes": {containerd: idle, k3s: idle},
		"no container runtime found": {containerd: nil},
	} {
		// The name of t.TempDir can be too long for a socket.
		root, err := os.MkdirTemp("", "gb")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = os.RemoveAll(root) })
		for socket, runtime := range runtimes {
			_ = os.MkdirAll(filepath.Dir(root+socket), 0o755)
			stop, err := fakeruntime.Serve(cri.Endpoint(root+socket), runtime)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(stop)
		}
		if got := fmt.Sprintln(RuntimeEndpoint(t.Context(), config.Default(), config.PathsUnder(root), nil)); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestKubeletsShutdownInAProcessOfAnyName(t *testing.T) {
	const settings = "{shutdownGracePeriod: 45s, shutdownGracePeriodCriticalPods: 30s}"
	for name, test := range map[string]struct {
		files map[string]string
		want  time.Duration
	}{
		"in a container": {map[string]string{"/proc/7/cmdline": "hyperkube\x00--config=/k.yaml", "/proc/7/root/k.yaml": settings, "/k.yaml": "{}"}, 15 * time.Second},
		"inside k3s":     {map[string]string{"/proc/7/cmdline": "k3s\x00agent", "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/10-cli-config.conf": settings}, 15 * time.Second},
		"with no file":   {map[string]string{"/proc/7/cmdline": "kubelite"}, 0},
	} {
		levels, err := KubeletShutdownIn(tree(t, test.files), 7)
		if got := append(levels, plan.KubeletLevel{})[0].Time; got != test.want || (err == nil) != (test.want > 0) {
			t.Errorf("%s: got %s and the error %v, want %s", name, got, err, test.want)
		}
	}
}

type stopCommands map[grace.Unit]string

func (s stopCommands) StopCommandsBefore(context.Context, grace.Unit) (map[grace.Unit]string, error) {
	return s, nil
}

func TestWhichUnitsNeedKubeletAsTheyStop(t *testing.T) {
	paths := tree(t, map[string]string{
		"/opt/leave.sh": "# Never call crictl here.\n/opt/inner.sh", "/opt/inner.sh": "$KUBECTL drain $(hostname)",
		"/opt/wipe.sh": "kubectl drain x\ncrictl rm --all", "/opt/backup.sh": "# This was once run with kubectl.\nrsync a b",
	})
	got, err := KubectlUnits(t.Context(), stopCommands{
		"direct.service": "/usr/bin/kubectl drain node", "script.service": "/bin/sh /opt/leave.sh",
		"kills.service": "/opt/wipe.sh", "k3s.service": "/usr/local/bin/k3s-killall.sh\nkubectl cordon", "other.service": "/opt/backup.sh",
	}, paths, grace.KubeletUnit)
	if want := []grace.Unit{"direct.service", "script.service"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}
