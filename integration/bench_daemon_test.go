//go:build e2e

package integration

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/adaptation"
	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/integration/controlplane"
	"gracebridge/integration/node"
	"gracebridge/integration/node/wire"
	"gracebridge/internal/config"
	"gracebridge/internal/node/bridge/survey"
)

// idlePeriod takes in one of repair's full passes, which are five minutes apart.
const idlePeriod = 5 * time.Minute

// BenchmarkDaemon runs the daemon on the host, where its CPU is not emulated.
// Its systemd is a test node's, with a real scope for each of the stand-in's
// containers and sandboxes.
func BenchmarkDaemon(testingB *testing.B) {
	b := newBench(testingB)
	pods := must(survey.Take(b.Context(), b.runtime.Client, config.Default().Policy()))(b)
	n := b.bootSystemd(pods)
	daemon, nri, everythingIsOn := b.fullDaemon(n, b.startControlPlane(), pods, "")
	n.Eventually("the daemon knows every pod and scope", everythingIsOn)
	// Past the pass that follows up the first.
	time.Sleep(time.Minute)

	before := daemon.cpu()
	time.Sleep(idlePeriod)
	b.ReportMetric(100*float64(daemon.cpu()-before)/float64(idlePeriod), "idle-%-of-a-core")
	b.ReportMetric(float64(reloads(n)), "reloads")

	const callers, tenth = 4, 100_000
	for calls := tenth; calls <= 10*tenth; calls += tenth {
		var running sync.WaitGroup
		for range callers {
			running.Go(func() {
				for i := 0; i < tenth/callers && !b.Failed(); i++ {
					if err := mixedCall(b.Context(), daemon, nri, i); err != nil {
						b.Error(err)
					}
				}
			})
		}
		running.Wait()
		if !everythingIsOn() {
			b.Fatal("a part of the daemon has stopped")
		}
		fmt.Printf("after %d calls: %.1f MiB resident, %.1f of it the program's file\n", calls, daemon.mebibytes("VmRSS"), daemon.mebibytes("RssFile"))
	}
	b.ReportMetric(daemon.mebibytes("VmHWM"), "peak-MiB")
}

// fullDaemon starts a daemon with all its parts. everythingIsOn reports whether they are at work, and whether the metrics have that line too.
func (b *bench) fullDaemon(n *node.Node, api *controlplane.ControlPlane, pods survey.Survey, metric string) (_ server, _ *adaptation.Adaptation, everythingIsOn func() bool) {
	b.borrowSystemd(n)
	writeKubeconfig(b, b.root, api, "node")
	free := must(net.Listen("tcp", "127.0.0.1:0"))(b)
	check(b, free.Close())
	return b.gracebridge("gracebridge", b.root, "--metrics-address", free.Addr().String()), b.serveNRI(pods), func() bool {
		response, err := http.Get("http://" + free.Addr().String() + "/metrics")
		check(b, err)
		defer response.Body.Close()
		metrics := string(must(io.ReadAll(response.Body))(b))
		facts, _ := os.ReadFile(filepath.Join(b.root, "var/lib/gracebridge/pod-facts.json"))
		return strings.Count(string(facts), ":{") > benchPods && strings.Contains(metrics, "gracebridge_nri_registered 1\n") &&
			strings.Contains(metrics, fmt.Sprintf("gracebridge_containers{protected=\"true\"} %d\n", 2*benchPods)) && strings.Contains(metrics, metric)
	}
}

// mixedCall is Version, but for three calls in a thousand.
func mixedCall(ctx context.Context, daemon server, nri *adaptation.Adaptation, i int) (err error) {
	switch i % 1000 {
	case 0:
		_, err = daemon.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	case 300:
		var created *runtimeapi.CreateContainerResponse
		if created, err = daemon.CreateContainer(ctx, createRequest(i)); err == nil {
			_, err = daemon.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: created.GetContainerId()})
		}
	case 600:
		_, err = nri.CreateContainer(ctx, &adaptation.CreateContainerRequest{
			Pod:       &adaptation.PodSandbox{Id: "ab"},
			Container: &adaptation.Container{Id: "cd", Annotations: createRequest(i).GetConfig().GetAnnotations()},
		})
	default:
		_, err = daemon.Version(ctx, &runtimeapi.VersionRequest{})
	}
	return err
}

// bootSystemd returns a test node that has the pods' scopes.
func (b *bench) bootSystemd(pods survey.Survey) *node.Node {
	files := setup{drain: true}.render(b)
	files.Disable("kubelet.service")
	n := artifacts.Boot(b, files)
	n.Run("systemctl is-system-running --wait")
	b.makeScopes(n, pods)
	return n
}

const systemdSocket = "/run/systemd/private"

// borrowSystemd leads the socket below the bench's root to a test node's.
func (b *bench) borrowSystemd(n *node.Node) {
	listener := must(net.Listen("unix", filepath.Join(b.root, systemdSocket)))(b)
	b.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if far, err := n.Dial(systemdSocket); err == nil {
				go wire.Join(near, far)
			}
		}
	}()
}

func (b *bench) makeScopes(n *node.Node, pods survey.Survey) {
	manager := must(sd.NewConnection(func() (*dbus.Conn, error) {
		conn := must(dbus.NewConn(must(n.Dial(systemdSocket))(b)))(b)
		return conn, conn.Auth([]dbus.Auth{dbus.AuthExternal("0")})
	}))(b)
	defer manager.Close()
	targets := pods.Targets()
	pids := strings.Fields(n.Run(fmt.Sprintf("for i in $(seq %d); do busybox sleep 1d >/dev/null 2>&1 & echo $!; done", len(targets))))
	for i, target := range targets {
		properties := []sd.Property{
			sd.PropPids(uint32(must(strconv.Atoi(pids[i]))(b))),
			{Name: "After", Value: dbus.MakeVariant(target.Want.After)},
			{Name: "Before", Value: dbus.MakeVariant(target.Want.Before)},
		}
		if target.Want.Timeout > 0 {
			properties = append(properties, sd.Property{Name: "TimeoutStopUSec", Value: dbus.MakeVariant(uint64(target.Want.Timeout.Microseconds()))})
		}
		must(manager.StartTransientUnitContext(b.Context(), string(target.Unit), "fail", properties, nil))(b)
	}
	n.Eventually("the scopes have started", func() bool { return n.Run("systemctl list-jobs --no-legend") == "" })
}

// startControlPlane returns one whose Node has the pods.
func (b *bench) startControlPlane() *controlplane.ControlPlane {
	api := controlplane.Start(b, artifacts.ControlPlane())
	must(api.CoreV1().Nodes().Create(b.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}}, create))(b)
	for i := range benchPods {
		p := pod(fmt.Sprint("pod-", i), 30)
		// Nothing keeps the Node ready.
		p.Spec.NodeName, p.Spec.Tolerations = "node", []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		must(api.CoreV1().Pods("default").Create(b.Context(), p, create))(b)
	}
	return api
}

// writeKubeconfig gives the node below root its credentials.
func writeKubeconfig(t testing.TB, root string, api *controlplane.ControlPlane, nodeName string) {
	ca, client := filepath.Join(root, "ca"), filepath.Join(root, "client")
	check(t, os.MkdirAll(filepath.Join(root, "etc/kubernetes"), 0o755))
	for path, content := range map[string]string{
		ca: api.CertificatePEM, client: api.Issue("system:node:"+nodeName, "system:nodes"),
		filepath.Join(root, "etc/kubernetes/kubelet.conf"): controlplane.Kubeconfig(api.Address, ca, client),
	} {
		check(t, os.WriteFile(path, []byte(content), 0o600))
	}
}

// serveNRI is the library that the runtimes embed. It tells a plugin of the pods.
func (b *bench) serveNRI(pods survey.Survey) *adaptation.Adaptation {
	// The library logs each step.
	logrus.SetLevel(logrus.WarnLevel)
	var sandboxes []*adaptation.PodSandbox
	var containers []*adaptation.Container
	for _, e := range pods.Entries {
		if c := e.Container; c != nil {
			containers = append(containers, &adaptation.Container{Id: c.GetId(), PodSandboxId: e.Pod.GetId(), Labels: c.GetLabels(), Annotations: c.GetAnnotations()})
		} else {
			sandboxes = append(sandboxes, &adaptation.PodSandbox{Id: e.Pod.GetId(), Labels: e.Pod.GetLabels()})
		}
	}
	nri := must(adaptation.New("containerd", "stand-in",
		func(ctx context.Context, tell adaptation.SyncCB) error {
			_, err := tell(ctx, sandboxes, containers)
			return err
		},
		func(context.Context, []*adaptation.ContainerUpdate) ([]*adaptation.ContainerUpdate, error) {
			return nil, nil
		},
		adaptation.WithSocketPath(config.Default().NRISocket(config.PathsUnder(b.root))),
		adaptation.WithPluginPath(b.TempDir()), adaptation.WithPluginConfigPath(b.TempDir()),
	))(b)
	check(b, nri.Start())
	b.Cleanup(nri.Stop)
	return nri
}
