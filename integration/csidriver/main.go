// Command csidriver is the test cluster's CSI node driver. It stages and publishes the
// block device that a scenario has attached, and records each step as a workload does.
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
	"strings"
	"syscall"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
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

func (driver) NodeStageVolume(_ context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	return &csi.NodeStageVolumeResponse{}, record("staged", mount(r.GetPublishContext()["device"], r.GetStagingTargetPath(), 0))
}

func (driver) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	return &csi.NodePublishVolumeResponse{}, record("published", mount(r.GetStagingTargetPath(), r.GetTargetPath(), unix.MS_BIND))
}

func (driver) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	return &csi.NodeUnpublishVolumeResponse{}, record("unpublished", unmount(r.GetTargetPath()))
}

func (driver) NodeUnstageVolume(_ context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	text, _ := os.ReadFile(delayFile)
	delay, _ := time.ParseDuration(strings.TrimSpace(string(text)))
	time.Sleep(delay)
	return &csi.NodeUnstageVolumeResponse{}, record("unstaged", unmount(r.GetStagingTargetPath()))
}

// mount and unmount may be asked again for what they have done.
func mount(source, target string, flags uintptr) error {
	if err := errors.Join(unmount(target), os.MkdirAll(target, 0o750)); err != nil {
		return err
	}
	return unix.Mount(source, target, "ext4", flags, "")
}

func unmount(target string) error {
	if err := unix.Unmount(target, 0); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
