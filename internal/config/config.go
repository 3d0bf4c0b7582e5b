// Package config reads the configuration file. The runc wrapper links it, so
// it imports no gRPC or Kubernetes code.
package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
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

	Phases                          []Phase       `yaml:"phases"`
	ShutdownGracePeriodCriticalPods time.Duration `yaml:"shutdownGracePeriodCriticalPods"`
	KeepRunning                     []grace.Unit  `yaml:"keepRunning"`
	Inhibit                         bool          `yaml:"inhibit"`
	KubeletRootDir                  Path          `yaml:"kubeletRootDir"`
	VolumeTimeout                   time.Duration `yaml:"volumeTimeout"`
	Retention                       struct {
		Reports struct {
			AfterFinished time.Duration `yaml:"afterFinished"`
			MaxCount      int           `yaml:"maxCount"`
		} `yaml:"reports"`
	} `yaml:"retention"`

	Kubeconfig       Path          `yaml:"kubeconfig"`
	NodeName         string        `yaml:"nodeName"`
	StaticPodPath    Path          `yaml:"staticPodPath"`
	APIServerTimeout time.Duration `yaml:"apiServerTimeout"`

	MetricsAddress Address `yaml:"metricsAddress"`

	Logging struct {
		Format LogFormat `yaml:"format"`
		Level  LogLevel  `yaml:"level"`
	} `yaml:"logging"`
}

// Default is the configuration of a node without a file.
func Default() Config {
	c := Config{
		MinGracePeriod:      grace.DefaultMinimum,
		ShutdownGracePeriod: grace.DefaultMaximum,
		GracePeriodField:    9,
		KubeletUnit:         grace.KubeletUnit,
		Phases:              defaultPhases(),
		KeepRunning: []grace.Unit{
			"nss-lookup.target", "systemd-resolved.service",
			"iscsid.service", "iscsi.service", "open-iscsi.service", "multipathd.service",
			"nfs-client.target", "rpcbind.service", "rpc-statd.service", "rpc-gssd.service",
		},
		StaticPodPath:    "/etc/kubernetes/manifests",
		APIServerTimeout: 3 * time.Second,
		KubeletRootDir:   "/var/lib/kubelet",
		VolumeTimeout:    30 * time.Second,
	}
	c.Retention.Reports.AfterFinished = 30 * 24 * time.Hour
	c.Retention.Reports.MaxCount = 50
	c.NRI.Enabled = true
	c.Logging.Format = "text"
	c.Logging.Level = "info"
	return c
}

// Policy is the part that the rule needs.
func (c Config) Policy() grace.Policy {
	return grace.Policy{Min: c.MinGracePeriod, Max: c.ShutdownGracePeriod, RuntimeUnit: c.RuntimeUnit, KubeletUnit: c.KubeletUnit}
}

// DistributionUnits run kubelet, perhaps under another name, and mostly the runtime too.
var DistributionUnits = []grace.Unit{
	"k3s.service", "k3s-agent.service", "rke2-server.service", "rke2-agent.service", "k0scontroller.service", "k0sworker.service",
}

// DrainOrder is the part of the drain unit's order that the configuration decides.
func (c Config) DrainOrder() grace.Settings {
	order := grace.Settings{After: slices.Clone(c.KeepRunning)}
	runtimes := DistributionUnits
	if c.RuntimeUnit != "" {
		runtimes = []grace.Unit{c.RuntimeUnit}
	}
	if c.KubeletUnit != c.RuntimeUnit {
		order.Before = []grace.Unit{c.KubeletUnit}
	}
	for _, unit := range runtimes {
		if !slices.Contains(order.Before, unit) {
			order.After = append(order.After, unit)
		}
	}
	return order
}

// MayReloadLive reports whether systemd may be reloaded other than at shutdown.
// A reload can take from running containers the devices that NVIDIA's hook gave.
func (c Config) MayReloadLive(paths Paths) bool {
	if c.LiveReload != nil {
		return *c.LiveReload
	}
	devices, _ := filepath.Glob(paths.Host("/dev/nvidia*"))
	// A driver that runs in a container may make its devices only there.
	_, err := os.Stat(paths.Host("/proc/driver/nvidia"))
	return len(devices) == 0 && err != nil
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
	c.VolumeTimeout = cmp.Or(c.VolumeTimeout, defaults.VolumeTimeout)
	c.APIServerTimeout = cmp.Or(c.APIServerTimeout, defaults.APIServerTimeout)
	reports := &c.Retention.Reports
	reports.AfterFinished = cmp.Or(reports.AfterFinished, defaults.Retention.Reports.AfterFinished)

	if reports.MaxCount < 1 {
		return fmt.Errorf("retention.reports.maxCount: expected at least 1, got %d", reports.MaxCount)
	}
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
	for i, unit := range c.KeepRunning {
		// The drain is after these, and before kubelet.
		if unit == grace.DrainUnit || unit == c.KubeletUnit && unit != c.RuntimeUnit {
			return fmt.Errorf("keepRunning[%d]: expected a unit that can outlive the drain, got %s", i, unit)
		}
	}
	return c.completePhases()
}
