package node

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"gracebridge/internal/scratchimage"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// The images that a node can pull. Each is the workload program.
const (
	Registry      = "localhost:5000"
	WorkloadImage = Registry + "/workload:1"
	// SignalImage has STOPSIGNAL SIGUSR1.
	SignalImage = Registry + "/workload:usr1"
	PauseImage  = Registry + "/pause:1"
)

// Artifacts are what the nodes of one test run are made from.
type Artifacts struct {
	// Source is the checkout, and Bin holds the programs built from it.
	Source, Bin string

	machine string
	images  Files
	accel   []string
}

// Build compiles the checkout into dir, and finds or builds the machine's image.
func Build(source, dir string) (*Artifacts, error) {
	a := &Artifacts{Source: source, Bin: dir, images: Files{}}
	out, err := a.command(filepath.Join(source, "integration/node/build-image.sh"))
	if err != nil {
		return nil, err
	}
	a.machine = strings.TrimSpace(out)
	if _, err := a.command("go", "build", "-trimpath", "-ldflags=-s", "-o", dir+"/", "./cmd/...", "./integration/agent", "./integration/workload"); err != nil {
		return nil, err
	}
	a.accel = chooseAccelerator(a.machine)

	archive, err := scratchimage.Programs(filepath.Join(dir, "workload"))
	if err != nil {
		return nil, err
	}
	for name, signal := range map[string]string{WorkloadImage: "", SignalImage: "SIGUSR1", PauseImage: ""} {
		image, err := scratchimage.New(archive, "amd64", v1.Config{Entrypoint: []string{"/workload"}, StopSignal: signal})
		if err == nil {
			err = a.images.AddImage(name, image)
		}
		if err != nil {
			return nil, fmt.Errorf("make %s: %w", name, err)
		}
	}
	return a, nil
}

// ControlPlane is the directory with etcd, helm and Kubernetes's servers, for the host.
func (a *Artifacts) ControlPlane() string { return filepath.Join(a.machine, "control-plane") }

// ConformanceTools finds or builds the directory with critest and busybox.
func (a *Artifacts) ConformanceTools() (string, error) {
	out, err := a.command(filepath.Join(a.Source, "integration/node/build-image.sh"), "conformance")
	return strings.TrimSpace(out), err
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

// AddImage puts an image in the node's registry.
func (f Files) AddImage(reference string, image v1.Image) error {
	const root = "/srv/registry/"
	addBlob := func(content []byte) error {
		digest, _, err := v1.SHA256(bytes.NewReader(content))
		f[root+"blobs/"+digest.String()] = Text(string(content))
		return err
	}
	layers, err := image.Layers()
	if err != nil {
		return err
	}
	readers := []func() ([]byte, error){image.RawConfigFile, image.RawManifest}
	for _, layer := range layers {
		readers = append(readers, func() ([]byte, error) {
			blob, err := layer.Compressed()
			if err != nil {
				return nil, err
			}
			defer blob.Close()
			return io.ReadAll(blob)
		})
	}
	for _, read := range readers {
		content, err := read()
		if err == nil {
			err = addBlob(content)
		}
		if err != nil {
			return err
		}
	}
	manifest, err := image.RawManifest()
	repository, tag, _ := strings.Cut(strings.TrimPrefix(reference, Registry+"/"), ":")
	f[root+"v2/"+repository+"/manifests/"+tag] = Text(string(manifest))
	return err
}
