package config

import (
	"cmp"

	"go.yaml.in/yaml/v3"

	"gracebridge/grace"
)

// Machine says where the parts of a node are. An empty field is not known.
type Machine struct {
	RuntimeUnit              grace.Unit `yaml:"runtimeUnit,omitempty"`
	KubeletUnit              grace.Unit `yaml:"kubeletUnit,omitempty"`
	ContainerRuntimeEndpoint Socket     `yaml:"containerRuntimeEndpoint,omitempty"`
	Kubeconfig               Path       `yaml:"kubeconfig,omitempty"`
	KubeletRootDir           Path       `yaml:"kubeletRootDir,omitempty"`
	StaticPodPath            Path       `yaml:"staticPodPath,omitempty"`
}

// Chosen holds the settings that the administrator gave in the file or as flags.
type Chosen Machine

// Detected holds the settings that install found on the node. They are kept in a
// file because they cannot be found while kubelet is stopped, as at boot and at shutdown.
type Detected Machine

// DefaultKubeletRootDir is where kubelet keeps its pods unless it has --root-dir.
const DefaultKubeletRootDir Path = "/var/lib/kubelet"

// Machine returns the settings in force. Each is the chosen one, or else the
// detected one, or else the default.
func (c Config) Machine() Machine {
	return Machine{
		RuntimeUnit:              cmp.Or(c.Chosen.RuntimeUnit, c.Detected.RuntimeUnit),
		KubeletUnit:              cmp.Or(c.Chosen.KubeletUnit, c.Detected.KubeletUnit, grace.KubeletUnit),
		ContainerRuntimeEndpoint: cmp.Or(c.Chosen.ContainerRuntimeEndpoint, c.Detected.ContainerRuntimeEndpoint),
		Kubeconfig:               cmp.Or(c.Chosen.Kubeconfig, c.Detected.Kubeconfig),
		KubeletRootDir:           cmp.Or(c.Chosen.KubeletRootDir, c.Detected.KubeletRootDir, DefaultKubeletRootDir),
		StaticPodPath:            cmp.Or(c.Chosen.StaticPodPath, c.Detected.StaticPodPath, "/etc/kubernetes/manifests"),
	}
}

// Combined reports whether one unit runs both kubelet and the runtime, as on k3s.
func (m Machine) Combined() bool { return m.RuntimeUnit == m.KubeletUnit }

// Text returns the content of detected.yaml.
func (d Detected) Text() []byte {
	// A struct of strings cannot fail to encode.
	text, _ := yaml.Marshal(d)
	return append([]byte("# Written by gracebridge install. config.yaml overrides it.\n"), text...)
}
