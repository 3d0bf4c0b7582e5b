//go:build e2e

package integration

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"gracebridge/integration/node"
)

// crioVariable names a folder with crio and pinns, which no package source has.
const crioVariable = "GRACEBRIDGE_CRIO_DIR"

// nriTimeout is raised from 2 s, which an emulated CPU that is starting many pods can miss. The runtime
// then drops the plugin and repair takes over, and TestNRINeverHoldsUpTheRuntime shows that.
const nriTimeout = "10s"

type runtimeKind int

const (
	containerd2      runtimeKind = iota // with runc
	containerd16Crun                    // Debian 12's
	containerd17                        // Debian 13's, with its runc, on Debian 13
	crio                                // with runc
)

func (k runtimeKind) socket() string {
	if k == crio {
		return "/run/crio/crio.sock"
	}
	return containerdSocket
}

// proxySocket keeps, for CRI-O, the ending by which kubelet picks its stats provider.
func (k runtimeKind) proxySocket() string {
	if k == crio {
		return "/run/gracebridge/run/crio/crio.sock"
	}
	return proxySocket
}

// addRuntime sets what any Kubernetes node must, and for gracebridge only what
// the docs give for the wrapper and the hook.
func (s setup) addRuntime(t testing.TB, files node.Files) {
	if s.runtime == crio {
		s.addCRIO(t, files)
		return
	}
	annotations, binary, baseSpec := cmp.Or(s.passAnnotations, "[]"), "runc", ""
	if s.runtime == containerd16Crun {
		binary = "crun"
	}
	if s.wrapper || s.hook {
		annotations = `["io.kubernetes.pod.terminationGracePeriod", "io.kubernetes.pod.deletionGracePeriod"]`
	}
	if s.wrapper {
		binary = "/usr/bin/gracebridge-" + binary
	}
	if s.hook {
		baseSpec = "/etc/containerd/base-spec.json"
		files[unitDir+"/containerd.service.d/base-spec.conf"] = node.Text("[Service]\nExecStartPre=/usr/local/bin/make-base-spec\n")
		files["/usr/local/bin/make-base-spec"] = node.Text(`#!/bin/sh
hook='[{"path": "/usr/bin/gracebridge-runc", "args": ["gracebridge-runc", "hook"]}]'
ctr oci spec | sed '/"rlimits"/,/]/d' | sed "1a \"hooks\": {\"createRuntime\": $hook, \"poststop\": $hook}," >` + baseSpec + "\n")
	}
	handler := fmt.Sprintf(`runtime_type = "io.containerd.runc.v2"
container_annotations = %s
base_runtime_spec = %q
options.SystemdCgroup = %t
options.BinaryName = %q
`, annotations, baseSpec, !s.cgroupfs, binary)

	config := `version = 3
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = %q
[plugins."io.containerd.cri.v1.runtime".cni]
bin_dirs = ["/usr/lib/cni"]
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
%s`
	if s.runtime != containerd2 {
		files[unitDir+"/containerd.service.d/debian.conf"] = node.Text("[Service]\nEnvironment=PATH=/usr/sbin:/usr/bin\n")
		config = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
cni.bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
%s`
	}
	if s.nri {
		handler += fmt.Sprintf("[plugins.\"io.containerd.nri.v1.nri\"]\ndisable = false\nplugin_request_timeout = %q\n", nriTimeout)
	}
	files["/etc/containerd/config.toml"] = node.Text(fmt.Sprintf(config, node.PauseImage, handler) + s.containerd)
	files.Enable("containerd.service")
}

func (s setup) addCRIO(t testing.TB, files node.Files) {
	dir := os.Getenv(crioVariable)
	if dir == "" {
		t.Skipf("needs CRI-O: set %s to a folder with crio and pinns", crioVariable)
	}
	for _, entry := range must(os.ReadDir(dir))(t) {
		files["/usr/local/bin/"+entry.Name()] = node.CopyOf(filepath.Join(dir, entry.Name()))
	}
	files[unitDir+"/crio.service"] = node.Text("[Unit]\nAfter=network.target dbus.service\n[Service]\nType=notify\nExecStart=/usr/local/bin/crio\n")
	files.Enable("crio.service")
	files["/etc/containers/policy.json"] = node.Text(`{"default": [{"type": "insecureAcceptAnything"}]}`)
	files["/etc/containers/registries.conf"] = node.Text(fmt.Sprintf("[[registry]]\nlocation = %q\ninsecure = true\n", node.Registry))
	files["/etc/crio/crio.conf"] = node.Text(fmt.Sprintf(`[crio]
storage_driver = "overlay"
[crio.image]
pause_image = %q
pause_command = "/workload"
[crio.nri]
nri_plugin_request_timeout = %q
[crio.network]
plugin_dirs = ["/usr/lib/cni"]
[crio.runtime]
default_runtime = "runc"
[crio.runtime.runtimes.runc]
runtime_path = %q
`, node.PauseImage, nriTimeout, map[bool]string{false: "/usr/local/bin/runc", true: "/usr/bin/gracebridge-runc"}[s.wrapper]))
	if s.hook {
		files["/usr/share/containers/oci/hooks.d/gracebridge.json"] = node.CopyOf(filepath.Join(artifacts.Source, "deploy/hooks.d/gracebridge.json"))
	}
}
