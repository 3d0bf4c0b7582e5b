package volume

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// plugin has no capabilities. It fails an unpublish with each of its failures in turn.
type plugin struct {
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
	info     *registration.PluginInfo
	failures []codes.Code
}

func (p *plugin) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return p.info, nil
}

func (*plugin) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (p *plugin) NodeUnpublishVolume(context.Context, *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if len(p.failures) == 0 {
		return &csi.NodeUnpublishVolumeResponse{}, nil
	}
	code := p.failures[0]
	p.failures = p.failures[1:]
	return nil, status.Error(code, "it broke")
}

func TestCallingADriver(t *testing.T) {
	for name, test := range map[string]struct {
		driver   string
		mount    Mount
		failures []codes.Code
		want     string
	}{
		"that does not stage":      {driver: "d", mount: Mount{Path: "/absent", Call: Unstage}},
		"that fails twice":         {driver: "d", mount: Mount{Path: "/absent", Call: Unpublish}, failures: slices.Repeat([]codes.Code{codes.Internal}, 2)},
		"that is busy for a while": {driver: "d", mount: Mount{Path: "/absent", Call: Unpublish}, failures: slices.Repeat([]codes.Code{codes.Aborted}, 4)},
		"that keeps failing":       {driver: "d", mount: Mount{Path: "/absent", Call: Unpublish}, failures: slices.Repeat([]codes.Code{codes.Internal}, 3), want: "it broke"},
		"that leaves a mount":      {driver: "d", mount: Mount{Path: "/proc", Call: Unpublish}, want: "left the volume mounted"},
		"that is not a CSI driver": {driver: "gpu", mount: Mount{Path: "/absent", Call: Unpublish}, want: "the driver gpu is not running"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The name of t.TempDir can be too long for a socket.
			root, err := os.MkdirTemp("", "gb")
			check(t, err)
			defer os.RemoveAll(root)
			check(t, os.Mkdir(filepath.Join(root, "plugins_registry"), 0o755))
			listen := func(path string) *net.UnixListener {
				listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(root, path)})
				check(t, err)
				t.Cleanup(func() { _ = listener.Close() })
				return listener
			}
			serve := func(path string, p *plugin) {
				server, listener := grpc.NewServer(), listen(path)
				csi.RegisterNodeServer(server, p)
				registration.RegisterRegistrationServer(server, p)
				go func() { _ = server.Serve(listener) }()
				t.Cleanup(server.Stop)
			}
			stale := listen("plugins_registry/a-stale.sock")
			stale.SetUnlinkOnClose(false)
			check(t, stale.Close())
			if test.driver == "d" {
				listen("plugins_registry/b-hung.sock")
			}
			serve("plugins_registry/gpu.sock", &plugin{info: &registration.PluginInfo{Type: registration.DRAPlugin, Name: "gpu"}})
			serve("plugins_registry/reg.sock", &plugin{info: &registration.PluginInfo{Type: registration.CSIPlugin, Name: "d", Endpoint: filepath.Join(root, "csi.sock")}})
			serve("csi.sock", &plugin{failures: test.failures})

			err = Host{KubeletRoot: root}.CallDriver(t.Context(), Volume{Driver: test.driver}, test.mount)
			if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %v, want %q", err, test.want)
			}
		})
	}
}
