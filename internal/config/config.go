// Package config reads the configuration file. The runc wrapper links it, so
// it imports no gRPC or Kubernetes code.
package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"time"

	"gracebridge/grace"
)

// Config is the file's content, with defaults filled in.
type Config struct {
	MinGracePeriod      time.Duration `yaml:"minGracePeriod"`
	ShutdownGracePeriod time.Duration `yaml:"shutdownGracePeriod"`
	GracePeriodField    FieldNumber   `yaml:"gracePeriodField"`

	Listen                   Socket     `yaml:"listen"`
	ContainerRuntimeEndpoint Socket     `yaml:"containerRuntimeEndpoint"`
	RuntimeUnit              grace.Unit `yaml:"runtimeUnit"`
	KubeletUnit              grace.Unit `yaml:"kubeletUnit"`

	// LiveReload is nil unless the file says; see MayReloadLive.
	LiveReload *bool `yaml:"liveReload"`
	NRI        struct {
		Enabled bool   `yaml:"enabled"`
		Socket  Socket `yaml:"socket"`
	} `yaml:"nri"`

	Logging struct {
		Format LogFormat `yaml:"format"`
		Level  LogLevel  `yaml:"level"`
	} `yaml:"logging"`
}

// Default is the configuration of a node without a file.
func Default() Config {
	c := Config{
		MinGracePeriod:      grace.DefaultMin,
		ShutdownGracePeriod: grace.DefaultMax,
		GracePeriodField:    9,
		KubeletUnit:         grace.KubeletUnit,
	}
	c.NRI.Enabled = true
	c.Logging.Format = "text"
	c.Logging.Level = "info"
	return c
}

// Policy is the part that the rule needs.
func (c Config) Policy() grace.Policy {
	return grace.Policy{Min: c.MinGracePeriod, Max: c.ShutdownGracePeriod, RuntimeUnit: c.RuntimeUnit, KubeletUnit: c.KubeletUnit}
}

// MayReloadLive reports whether systemd may be reloaded other than at shutdown.
// A reload can take from running containers the devices that NVIDIA's hook gave.
func (c Config) MayReloadLive(paths Paths) bool {
	if c.LiveReload != nil {
		return *c.LiveReload
	}
	devices, _ := filepath.Glob(paths.Host("/dev/nvidia*"))
	return len(devices) == 0
}

// NRISocket is where the runtime takes plugins, if it does.
func (c Config) NRISocket(paths Paths) string {
	return cmp.Or(string(c.NRI.Socket), paths.Host("/var/run/nri/nri.sock"))
}

// complete settles what depends on more than one key's text.
func (c *Config) complete() error {
	// As in kubelet's files, 0s means unset.
	defaults := Default()
	c.MinGracePeriod = cmp.Or(c.MinGracePeriod, defaults.MinGracePeriod)
	c.ShutdownGracePeriod = cmp.Or(c.ShutdownGracePeriod, defaults.ShutdownGracePeriod)

	if c.MinGracePeriod > c.ShutdownGracePeriod {
		return fmt.Errorf("minGracePeriod: expected at most shutdownGracePeriod (%s), got %s", c.ShutdownGracePeriod, c.MinGracePeriod)
	}
	if c.Listen != "" && c.Listen == c.ContainerRuntimeEndpoint {
		return fmt.Errorf("listen: expected a socket other than containerRuntimeEndpoint, got %s", c.Listen)
	}
	for key, unit := range map[string]grace.Unit{"runtimeUnit": c.RuntimeUnit, "kubeletUnit": c.KubeletUnit} {
		// Scopes are after one of these and before the other, so this would be a cycle.
		if unit == grace.DrainUnit || unit == grace.BusUnit {
			return fmt.Errorf("%s: expected a unit of the node's Kubernetes, got %s", key, unit)
		}
	}
	return nil
}
