//go:build cgo

// Command demo creates pods with kubelet's client library, directly and through
// the gracebridge binary named as its argument, and shows what runc makes of them.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	criclient "k8s.io/cri-client/pkg"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/testkit/fakeruntime"
	"gracebridge/internal/testkit/runcprops"
)

var examples = []struct{ name, seconds string }{
	{"trainer", "600"},
	{"database", "88"},
	{"impatient", "0"},
	{"greedy", "86400"},
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: demo GRACEBRIDGE")
	}
	if err := run(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, program string) error {
	root, err := os.MkdirTemp("", "gracebridge-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(root)
	direct, proxied := cri.Endpoint(filepath.Join(root, "runtime.sock")), cri.Endpoint(filepath.Join(root, "proxy.sock"))

	stop, err := fakeruntime.Serve(direct, &fakeruntime.Runtime{Name: "containerd"})
	if err != nil {
		return err
	}
	defer stop()

	daemon := exec.Command(program, "serve", "--listen", proxied.URL(), "--runtime-endpoint", direct.URL(), "--log-level", "error")
	daemon.Env, daemon.Stderr = append(os.Environ(), config.RootVariable+"="+root), os.Stderr
	if err := daemon.Start(); err != nil {
		return err
	}
	defer func() {
		_ = daemon.Process.Signal(syscall.SIGTERM)
		_ = daemon.Wait()
	}()
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(string(proxied)); err == nil && !proxied.Dead() {
			break
		}
		if time.Now().After(deadline) {
			return errors.New("gracebridge did not start listening")
		}
	}

	fmt.Println("The runtime here is a stand-in that runs no containers. The client is kubelet's,")
	fmt.Println("the proxy is the real one, and the properties come from runc's libcontainer.")
	fmt.Println("\nWithout gracebridge")
	if err := show(ctx, direct); err != nil {
		return err
	}
	fmt.Println("\nThrough gracebridge")
	return show(ctx, proxied)
}

func show(ctx context.Context, endpoint cri.Endpoint) error {
	client, err := criclient.NewRemoteRuntimeServiceBuilder().WithEndpoint(endpoint.URL()).WithConnectionTimeout(10 * time.Second).Build(ctx)
	if err != nil {
		return err
	}
	for _, example := range examples {
		sandbox := &runtimeapi.PodSandboxConfig{Metadata: &runtimeapi.PodSandboxMetadata{Name: example.name, Namespace: "default"}}
		sandboxID, err := client.RunPodSandbox(ctx, sandbox, "")
		if err != nil {
			return err
		}
		id, err := client.CreateContainer(ctx, sandboxID, &runtimeapi.ContainerConfig{
			Metadata:    &runtimeapi.ContainerMetadata{Name: "main"},
			Annotations: map[string]string{grace.TerminationKey: example.seconds},
		}, sandbox)
		if err != nil {
			return err
		}
		containers, err := client.ListContainers(ctx, nil)
		if err != nil {
			return err
		}
		created := containers[slices.IndexFunc(containers, func(c *runtimeapi.Container) bool { return c.GetId() == id })]
		fmt.Printf("  %s, terminationGracePeriodSeconds: %s\n", example.name, example.seconds)
		if err := printProperties(created.GetAnnotations()); err != nil {
			return err
		}
	}
	return nil
}

var longID = regexp.MustCompile(`([0-9a-f]{8})[0-9a-f]{56}`)

func printProperties(annotations map[string]string) error {
	properties, err := runcprops.Derive(annotations)
	if err != nil {
		return err
	}
	if len(properties) == 0 {
		fmt.Println("    (no properties: systemd's default timeout, in no order)")
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(properties))) {
		text := longID.ReplaceAllString(fmt.Sprint(properties[name].Value()), "$1…")
		if microseconds, ok := properties[name].Value().(uint64); ok {
			text += fmt.Sprintf(" (%s)", time.Duration(microseconds)*time.Microsecond)
		}
		fmt.Printf("    %s=%s\n", name, text)
	}
	return nil
}
