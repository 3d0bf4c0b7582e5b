//go:build e2e

package integration

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/integration/node"
)

// mockDriverPod is laid out as most drivers are: a sidecar registers it with kubelet, and it serves on another socket.
func mockDriverPod() *corev1.Pod {
	const socket = "/var/lib/kubelet/plugins/mock.sock"
	p := mounting(pod("mock", 30), hostPath("programs", "/srv/csi"))
	p.Spec.Volumes = append(p.Spec.Volumes, hostPath("kubelet", "/var/lib/kubelet"))
	driver := p.Spec.Containers[0]
	driver.SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
	driver.VolumeMounts = append(driver.VolumeMounts,
		corev1.VolumeMount{Name: "kubelet", MountPath: "/var/lib/kubelet", MountPropagation: new(corev1.MountPropagationBidirectional)})
	registrar := driver
	driver.Command, driver.Args = []string{"/programs/driver"}, []string{"-name", csiDriver, "-v=3"}
	driver.Env = []corev1.EnvVar{{Name: "CSI_ENDPOINT", Value: "unix://" + socket}}
	registrar.Name, registrar.Command = "registrar", []string{"/programs/registrar"}
	registrar.Args = []string{"--csi-address", socket, "--kubelet-registration-path", socket, "--plugin-registration-path", "/var/lib/kubelet/plugins_registry"}
	p.Spec.Containers = []corev1.Container{driver, registrar}
	return p
}

// csiCall is an entry in the mock driver's log.
type csiCall struct {
	Method, Error string
	Request       struct {
		VolumeID string `json:"volume_id"`
		Target   string `json:"target_path"`
		Staging  string `json:"staging_target_path"`
	}
}

// volumeCalls returns the calls that have set a volume up, or undone that.
func volumeCalls(t *testing.T, log string) (calls []csiCall) {
	for line := range strings.Lines(log) {
		if _, entry, found := strings.Cut(line, "gRPCCall: "); found {
			calls = append(calls, decode[csiCall](t, entry))
		}
	}
	return slices.DeleteFunc(calls, func(call csiCall) bool { return !strings.HasSuffix(call.Method, "Volume") })
}

// The driver is kubernetes-csi's. It mounts nothing, and finds each volume by the ID and the paths that kubelet has given it.
// The power-off bypasses logind, so that the drain must learn from systemd that this is no reboot.
func TestADriverThatOthersWroteReleasesItsVolume(t *testing.T) {
	t.Parallel()
	long(t)
	driver, registrar, err := artifacts.MockCSIDriver()
	check(t, err)
	programs := node.Files{"/srv/csi/driver": node.CopyOf(driver), "/srv/csi/registrar": node.CopyOf(registrar)}
	c := joinCluster(t, setup{drain: true, nri: true, files: programs}.boot(t))
	c.addPeer()
	c.configure("")
	c.createDaemonSet(mockDriverPod())
	// The driver starts with a volume that has this handle.
	c.createVolume("data", "1", corev1.PersistentVolumeFilesystem)
	c.waitUntilReady("mock")
	c.createStatefulSet(withData(pod("db", 60, "-need=2s")))
	c.waitForVolume("db")
	db := c.uids("db")

	c.Shutdown(bypassLogind)
	calls := volumeCalls(t, containerLog(c.Node, "mock"))
	var methods []string
	for _, call := range calls {
		methods = append(methods, strings.TrimPrefix(call.Method, "/csi.v1.Node/Node")+call.Error)
	}
	if want := []string{"StageVolume", "PublishVolume", "UnpublishVolume", "UnstageVolume"}; !slices.Equal(methods, want) {
		t.Fatalf("got the calls %q, want %q", methods, want)
	}
	staged, published, unpublished, unstaged := calls[0].Request, calls[1].Request, calls[2].Request, calls[3].Request
	if unpublished.Target != published.Target || unstaged != staged {
		t.Errorf("the drain did not undo what kubelet had asked for: %+v", calls)
	}
	r, inUse := lastReport(t, c.Node), c.node().Status.VolumesInUse
	if r.Err() != nil || len(inUse) > 0 || !reportedPod(t, r, "db").HandedOver || slices.Equal(c.uids("db"), db) {
		t.Errorf("want the volume free, and db replaced; got %v in use, and %v", inUse, r.Err())
	}
}
