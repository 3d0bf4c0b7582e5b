package node

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"gracebridge/internal/scratchimage"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// The images that a node can pull. Each but the CSI driver's is the workload program.
const (
	Registry      = "localhost:5000"
	WorkloadImage = Registry + "/workload:1"
	// SignalImage has STOPSIGNAL SIGUSR1.
	SignalImage = Registry + "/workload:usr1"
	PauseImage  = Registry + "/pause:1"
	CSIImage    = Registry + "/csidriver:1"
)

// Artifacts are what the nodes of one test run are made from.
type Artifacts struct {
	// Source is the checkout, and Bin holds the programs built from it.
	Source, Bin string

	machine string
	images  Files
	cpu     cpu
}

// Build compiles the checkout into dir, and finds or builds the machine's image.
func Build(source, dir string) (*Artifacts, error) {
	a := &Artifacts{Source: source, Bin: dir, images: Files{}}
	out, err := a.command(filepath.Join(source, "integration/node/build-image.sh"))
	if err != nil {
		return nil, err
	}
	a.machine = strings.TrimSpace(out)
	// The Makefile builds the product, so that the node runs the programs that users get.
	if err := a.Make("build", "plugin", "BIN="+dir, "VERSION=devel"); err != nil {
		return nil, err
	}
	if _, err := a.command("go", "build", "-trimpath", "-ldflags=-s", "-o", dir+"/", "./integration/agent", "./integration/workload", "./integration/csidriver"); err != nil {
		return nil, err
	}
	a.cpu = cpu{chooseAccelerator(a.machine), tscKilohertz()}

	for name, config := range map[string]v1.Config{
		WorkloadImage: {Entrypoint: []string{"/workload"}},
		SignalImage:   {Entrypoint: []string{"/workload"}, StopSignal: "SIGUSR1"},
		PauseImage:    {Entrypoint: []string{"/workload"}},
		CSIImage:      {Entrypoint: []string{"/csidriver"}},
	} {
		archive, err := scratchimage.Programs(filepath.Join(dir, config.Entrypoint[0]))
		if err != nil {
			return nil, err
		}
		image, err := scratchimage.New(archive, "amd64", config)
		if err == nil {
			err = a.images.AddImage(name, image)
		}
		if err != nil {
			return nil, fmt.Errorf("make %s: %w", name, err)
		}
	}
	return a, nil
}

// Debian13 returns the same artifacts for a machine that has Debian 13, which it finds or builds.
func (a *Artifacts) Debian13() (*Artifacts, error) {
	out, err := a.command(filepath.Join(a.Source, "integration/node/build-image.sh"), "newer")
	newer := *a
	newer.machine = strings.TrimSpace(out)
	return &newer, err
}

// CountingInstructions returns the same artifacts for a machine whose clock advances by one nanosecond for each
// instruction, and by real time while it is idle. By its own clock it has a 1 GHz CPU, however slow the emulation is.
func (a *Artifacts) CountingInstructions() *Artifacts {
	counting := *a
	counting.cpu = cpu{append([]string{"-icount", "shift=0"}, emulated...), 1_000_000}
	return &counting
}

// Kernel is the file of the machine's kernel, on the host.
func (a *Artifacts) Kernel() string { return filepath.Join(a.machine, "kernel") }

// ControlPlane is the directory with etcd, helm, kubectl, kubeadm and Kubernetes's servers, for the host.
func (a *Artifacts) ControlPlane() string { return filepath.Join(a.machine, "control-plane") }

// ConformanceTools finds or builds critest, and an archive of busybox and its libraries.
func (a *Artifacts) ConformanceTools() (critest, busybox string, err error) {
	out, err := a.command(filepath.Join(a.Source, "integration/node/build-image.sh"), "conformance")
	critest, busybox, _ = strings.Cut(strings.TrimSpace(out), "\n")
	return filepath.Join(critest, "critest"), filepath.Join(busybox, "busybox.tar"), err
}

// AmazonsMock finds or builds amazon-ec2-metadata-mock.
func (a *Artifacts) AmazonsMock() (string, error) {
	out, err := a.command(filepath.Join(a.Source, "integration/node/build-image.sh"), "amazon")
	return filepath.Join(strings.TrimSpace(out), "ec2-metadata-mock"), err
}

// MockCSIDriver finds or builds kubernetes-csi's mock driver, and the sidecar that registers a driver with kubelet.
func (a *Artifacts) MockCSIDriver() (driver, registrar string, err error) {
	out, err := a.command(filepath.Join(a.Source, "integration/node/build-image.sh"), "csi")
	dir := strings.TrimSpace(out)
	return filepath.Join(dir, "mock-driver"), filepath.Join(dir, "registrar"), err
}

// Make runs a target of the checkout's Makefile.
func (a *Artifacts) Make(args ...string) error {
	_, err := a.command("make", args...)
	return err
}

func (a *Artifacts) command(name string, args ...string) (string, error) {
	command := exec.Command(name, args...)
	command.Dir, command.Stderr = a.Source, os.Stderr
	command.Env = append(os.Environ(), "CGO_ENABLED=0")
	out, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", command, err)
	}
	return string(out), nil
}
