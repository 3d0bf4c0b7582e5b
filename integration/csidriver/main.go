// Command csidriver is the test cluster's CSI node driver. It stages and publishes the block device that a scenario
// has attached, as a file system or raw, and records each step as a workload does. It refuses a call that is out of order.
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

const (
	name = "disk.test.gracebridge.io"
	// One socket serves both the registration and the driver.
	socket = "/var/lib/kubelet/plugins_registry/" + name + ".sock"
	// delayFile may hold a duration, for which each unstage waits first.
	delayFile = "/records/unstage-delay"
)

type driver struct {
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
}

func main() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	_ = os.Remove(socket)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	csi.RegisterNodeServer(server, driver{})
	registration.RegisterRegistrationServer(server, driver{})
	go func() { log.Fatal(server.Serve(listener)) }()
	_ = record("start", nil)
	<-signals
	_ = record("signal", nil)
}

// record notes a step that has succeeded, and passes its error on.
func record(step string, err error) error {
	if err != nil {
		return err
	}
	file, err := os.OpenFile("/records/csi", os.O_WRONLY|os.O_CREATE|os.O_APPEND|os.O_SYNC, 0o644)
	if err != nil {
		return err
	}
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	_, err = fmt.Fprintln(file, time.Duration(now.Nano()), step)
	return errors.Join(err, file.Close())
}

func (driver) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: name, Endpoint: socket, SupportedVersions: []string{"1.0.0"}}, nil
}

func (driver) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}

func (driver) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: os.Getenv("NODE")}, nil
}

func (driver) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{Capabilities: []*csi.NodeServiceCapability{{Type: &csi.NodeServiceCapability_Rpc{
		Rpc: &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME},
	}}}}, nil
}

// NodeStageVolume stages a raw volume as a file named device, below the staging path.
func (driver) NodeStageVolume(_ context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	device, target, raw := r.GetPublishContext()["device"], r.GetStagingTargetPath(), r.GetVolumeCapability().GetBlock() != nil
	if raw {
		return &csi.NodeStageVolumeResponse{}, record("staged "+r.GetVolumeId(), bindDevice(device, filepath.Join(target, "device")))
	}
	return &csi.NodeStageVolumeResponse{}, record("staged "+r.GetVolumeId(), mount(device, target, 0))
}

func (driver) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	staged := mountAt(r.GetStagingTargetPath())
	switch {
	case staged == nil:
		return nil, refuse("publish before stage")
	case r.GetVolumeCapability().GetBlock() != nil:
		return &csi.NodePublishVolumeResponse{}, record("published "+r.GetVolumeId(), bindDevice(staged.Mountpoint, r.GetTargetPath()))
	default:
		return &csi.NodePublishVolumeResponse{}, record("published "+r.GetVolumeId(), mount(staged.Mountpoint, r.GetTargetPath(), unix.MS_BIND))
	}
}

func (driver) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	target := r.GetTargetPath()
	if published := mountAt(target); published != nil {
		// The target of a file system is below the pod's folder, and that of a raw volume has the pod's UID as its name.
		uid := filepath.Base(target)
		if _, below, found := strings.Cut(target, "/pods/"); found {
			uid, _, _ = strings.Cut(below, "/")
		}
		if slices.ContainsFunc(otherMountsOf(published), func(point string) bool { return strings.Contains(point, uid) }) {
			return nil, refuse("unpublish under a subPath or a map of kubelet's")
		}
	}
	err := unmount(target)
	if err == nil {
		err = os.RemoveAll(target)
	}
	return &csi.NodeUnpublishVolumeResponse{}, record("unpublished "+r.GetVolumeId(), err)
}

func (driver) NodeUnstageVolume(_ context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	text, _ := os.ReadFile(delayFile)
	delay, _ := time.ParseDuration(strings.TrimSpace(string(text)))
	time.Sleep(delay)
	var err error
	if staged := mountAt(r.GetStagingTargetPath()); staged != nil {
		if len(otherMountsOf(staged)) > 0 {
			return nil, refuse("unstage before unpublish")
		}
		err = unmount(staged.Mountpoint)
	}
	if err == nil {
		err = os.RemoveAll(filepath.Join(r.GetStagingTargetPath(), "device"))
	}
	return &csi.NodeUnstageVolumeResponse{}, record("unstaged "+r.GetVolumeId(), err)
}

func refuse(what string) error {
	return errors.Join(status.Error(codes.FailedPrecondition, what), record("refused "+what, nil))
}

// mountAt returns the mount at or below a path, or nil.
func mountAt(path string) *mountinfo.Info {
	found, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(path))
	return append(found, nil)[0]
}

// otherMountsOf returns where else below kubelet's root the same file system or device is mounted.
func otherMountsOf(m *mountinfo.Info) (points []string) {
	all, _ := mountinfo.GetMounts(mountinfo.PrefixFilter("/var/lib/kubelet"))
	for _, other := range all {
		if other.Major == m.Major && other.Minor == m.Minor && (m.Root == "/" || other.Root == m.Root) && other.Mountpoint != m.Mountpoint {
			points = append(points, other.Mountpoint)
		}
	}
	return points
}

// mount, bindDevice and unmount may be asked again for what they have done.
func mount(source, target string, flags uintptr) error {
	if mountAt(target) != nil {
		return nil
	}
	if err := os.MkdirAll(target, 0o750); err != nil {
		return err
	}
	return unix.Mount(source, target, "ext4", flags, "")
}

func bindDevice(device, target string) error {
	if mountAt(target) != nil {
		return nil
	}
	if err := os.WriteFile(target, nil, 0o600); err != nil {
		return err
	}
	return unix.Mount(device, target, "", unix.MS_BIND, "")
}

func unmount(target string) error {
	if err := unix.Unmount(target, 0); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
