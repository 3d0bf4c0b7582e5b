package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"gracebridge/internal/wait"
)

// A driver may find a mount busy just after the pod's exit. One that is only busy with
// another call for the same volume says Aborted, and is asked for as long as it takes.
const (
	driverAttempts = 3
	driverPause    = 500 * time.Millisecond
)

// CallDriver has the volume's CSI driver undo a mount. It fails if the path is still mounted afterwards.
func (h Host) CallDriver(ctx context.Context, v Volume, mount Mount) error {
	endpoint, err := h.findDriver(ctx, v.Driver)
	if err != nil {
		return err
	}
	conn, err := dial(endpoint)
	if err != nil {
		return err
	}
	defer conn.Close()
	for attempt := 1; ; attempt++ {
		err = call(ctx, csi.NewNodeClient(conn), v.Handle, mount)
		mayRetry := attempt < driverAttempts || status.Code(err) == codes.Aborted
		if err == nil || !mayRetry || !wait.For(ctx, driverPause) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", mount.Call, err)
	}
	left, err := mountsAt(mount.Path)
	if len(left) > 0 {
		return fmt.Errorf("%s succeeded, and left the volume mounted", mount.Call)
	}
	return err
}

func call(ctx context.Context, driver csi.NodeClient, handle string, mount Mount) error {
	if mount.Call == Unpublish {
		_, err := driver.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: handle, TargetPath: mount.Path})
		return err
	}
	reply, err := driver.NodeGetCapabilities(ctx, &csi.NodeGetCapabilitiesRequest{})
	if slices.ContainsFunc(reply.GetCapabilities(), func(c *csi.NodeServiceCapability) bool {
		return c.GetRpc().GetType() == csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME
	}) {
		_, err = driver.NodeUnstageVolume(ctx, &csi.NodeUnstageVolumeRequest{VolumeId: handle, StagingTargetPath: mount.Path})
	}
	return err
}

// findDriver asks each plugin that has registered with kubelet for its name. It asks them all at once,
// because the folder also holds stale sockets and other kinds of plugin, and any of them may hang.
func (h Host) findDriver(ctx context.Context, name string) (endpoint string, _ error) {
	ctx, found := context.WithCancel(ctx)
	defer found()
	var asking sync.WaitGroup
	var first sync.Once
	err := filepath.WalkDir(filepath.Join(h.KubeletRoot, "plugins_registry"), func(socket string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() != os.ModeSocket {
			return err
		}
		asking.Go(func() {
			if info := pluginAt(ctx, socket); info.GetType() == registration.CSIPlugin && info.GetName() == name {
				first.Do(func() { endpoint = cmp.Or(info.GetEndpoint(), socket) })
				found()
			}
		})
		return nil
	})
	asking.Wait()
	if endpoint == "" {
		return "", errors.Join(fmt.Errorf("the driver %s is not running", name), err)
	}
	return endpoint, nil
}

// pluginAt returns nil if no plugin answers.
func pluginAt(ctx context.Context, socket string) *registration.PluginInfo {
	conn, err := dial(socket)
	if err != nil {
		return nil
	}
	defer conn.Close()
	info, _ := registration.NewRegistrationClient(conn).GetInfo(ctx, &registration.InfoRequest{})
	return info
}

func dial(socket string) (*grpc.ClientConn, error) {
	return grpc.NewClient("unix://"+strings.TrimPrefix(socket, "unix://"), grpc.WithTransportCredentials(insecure.NewCredentials()))
}
