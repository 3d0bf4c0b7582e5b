package install

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"sigs.k8s.io/yaml"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/doctor"
	"gracebridge/internal/testkit/fakeruntime"
)

// distribution is a file in testdata/distributions: a node's tree, and what the commands say of it.
// In its text, $ROOT stands for the temporary root.
type distribution struct {
	Runtime struct {
		Name, Socket string
		Unit         grace.Unit
	}
	// Kubelet has no command if it is part of a larger program. It has a cgroup if a
	// supervisor starts it, and it then moves itself to another unit's.
	Kubelet struct {
		Command      string
		Unit, Cgroup grace.Unit
	}
	Kubeconfig struct{ Path, Plugin string }
	// Docker and Stale are the sockets of a containerd without the CRI, and of a runtime that has gone.
	Docker, Stale string
	// ReadOnly has the folders that cannot hold programs.
	ReadOnly []string
	Files    map[string]string

	// DryRun has parts of the output of install --dry-run.
	DryRun []string
	// Refuses has a part of the error for each set of flags that install refuses.
	Refuses map[string]string
	// Doctor has the codes of the checks that warn or fail after install.
	Doctor []string
}

var flagSets = map[string]Options{
	"no flags":                   {},
	"--mode proxy":               {Mode: Proxy},
	"--replace-kubelet-shutdown": {ReplaceKubeletShutdown: new(true)},
}

func TestEachDistribution(t *testing.T) {
	paths, _ := filepath.Glob("testdata/distributions/*.yaml")
	if len(paths) == 0 {
		t.Fatal("found no distribution")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			f := emptyFixture(t)
			text, err := os.ReadFile(path)
			check(t, err)
			var d distribution
			check(t, yaml.UnmarshalStrict([]byte(strings.ReplaceAll(string(text), "$ROOT", f.Paths.Root)), &d))
			reached := f.layOut(d)

			f.DryRun = true
			before := f.files()
			for flags, options := range flagSets {
				f.out.Reset()
				err := f.install(t.Context(), options)
				if want := cmp.Or(d.Refuses[flags], d.Refuses["no flags"]); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
					t.Errorf("with %s: got %v, want %q", flags, err, want)
				}
				for _, want := range d.DryRun {
					if flags == "no flags" && !strings.Contains(f.out.String(), want) {
						t.Errorf("no %q in:\n%s", want, &f.out)
					}
				}
			}
			f.requireFiles(before)

			f.DryRun = false
			if d.Refuses["no flags"] == "" {
				check(t, f.install(t.Context(), Options{}))
			}
			if codes := f.diagnose(); !slices.Equal(codes, d.Doctor) || reached.Load() != (d.Kubeconfig.Path != "") {
				t.Errorf("doctor found %v, want %v; it reached the API server: %t", codes, d.Doctor, reached.Load())
			}
		})
	}
}

func (f *fixture) diagnose() (codes []string) {
	c, err := config.File{Paths: f.Paths}.Load()
	check(f.t, err)
	for _, r := range doctor.Judge(doctor.Gather(f.t.Context(), c, f.Paths, doctor.Fact[doctor.Systemd]{Value: f.manager})) {
		if r.Verdict == doctor.Warn || r.Verdict == doctor.Fail {
			codes = append(codes, r.Code)
			f.t.Log(r.Code, r.Finding)
		}
	}
	return codes
}

// layOut makes the node. The result is set once its API server has had a request with the right token.
func (f *fixture) layOut(d distribution) *atomic.Bool {
	const supervisor, kubelet = 6, 7
	runtimeUnit, kubeletUnit := cmp.Or(d.Runtime.Unit, grace.Containerd.Unit()), cmp.Or(d.Kubelet.Unit, grace.KubeletUnit)
	f.manager.Units = map[grace.Unit]string{runtimeUnit: "active", kubeletUnit: "active"}
	f.manager.Processes = map[int]grace.Unit{os.Getpid(): runtimeUnit, supervisor: kubeletUnit, kubelet: cmp.Or(d.Kubelet.Cgroup, kubeletUnit)}
	f.write("/sys/fs/cgroup/cgroup.controllers", "")
	f.write("/run/systemd/system/other.service", "")
	if d.Kubelet.Command != "" {
		parent := 1
		if d.Kubelet.Cgroup != "" {
			parent = supervisor
		}
		// A kubelet that has only just started is trusted to take its inhibitor.
		f.write("/proc/stat", fmt.Sprintln("btime", time.Now().Unix()))
		f.write("/proc/7/stat", fmt.Sprint("7 (kubelet) S ", parent, strings.Repeat(" 0", 48)))
		f.write("/proc/7/comm", "kubelet\n")
		f.write("/proc/7/cmdline", strings.Join(strings.Fields(d.Kubelet.Command), "\x00"))
	}
	for path, content := range d.Files {
		f.write(path, content)
	}
	f.CanHoldPrograms = func(dir string) bool { return !slices.Contains(d.ReadOnly, dir) }
	f.serve(cmp.Or(d.Runtime.Socket, "/run/containerd/containerd.sock"), runtimeWithAPod(f.t, cmp.Or(d.Runtime.Name, "containerd")))
	if d.Docker != "" {
		f.serve(d.Docker, nil)
	}
	if d.Stale != "" {
		check(f.t, os.MkdirAll(filepath.Dir(f.Paths.Host(d.Stale)), 0o755))
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: f.Paths.Host(d.Stale)})
		check(f.t, err)
		listener.SetUnlinkOnClose(false)
		check(f.t, listener.Close())
	}
	return f.serveAPI(d.Kubeconfig.Path, d.Kubeconfig.Plugin)
}

func (f *fixture) serve(socket string, runtime runtimeapi.RuntimeServiceServer) {
	check(f.t, os.MkdirAll(filepath.Dir(f.Paths.Host(socket)), 0o755))
	stop, err := fakeruntime.Serve(cri.Endpoint(f.Paths.Host(socket)), runtime)
	check(f.t, err)
	f.t.Cleanup(stop)
}

// runtimeWithAPod has a pod that asks for a minute.
func runtimeWithAPod(t *testing.T, name string) *fakeruntime.Runtime {
	runtime := &fakeruntime.Runtime{Name: name}
	sandbox, err := runtime.RunPodSandbox(t.Context(), &runtimeapi.RunPodSandboxRequest{})
	check(t, err)
	_, err = runtime.CreateContainer(t.Context(), &runtimeapi.CreateContainerRequest{
		PodSandboxId: sandbox.GetPodSandboxId(), Config: &runtimeapi.ContainerConfig{Annotations: map[string]string{grace.TerminationKey: "60"}},
	})
	check(t, err)
	return runtime
}

func (f *fixture) serveAPI(kubeconfig, plugin string) *atomic.Bool {
	reached := new(atomic.Bool)
	if kubeconfig == "" {
		return reached
	}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reached.Store(r.Header.Get("Authorization") == "Bearer node")
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Node"}`)
	}))
	f.t.Cleanup(server.Close)
	user := "token: node"
	if plugin != "" {
		const version = "client.authentication.k8s.io/v1beta1"
		f.write(plugin, `echo '{"apiVersion": "`+version+`", "kind": "ExecCredential", "status": {"token": "node"}}'`)
		user = fmt.Sprintf("exec: {apiVersion: %s, command: /bin/sh, args: [%s]}", version, f.Paths.Host(plugin))
	}
	f.write(kubeconfig, fmt.Sprintf(`current-context: a
contexts: [{name: a, context: {cluster: a, user: a}}]
clusters: [{name: a, cluster: {server: %q, insecure-skip-tls-verify: true}}]
users: [{name: a, user: {%s}}]`, server.URL, user))
	return reached
}
