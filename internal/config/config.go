// Package config reads the configuration file, and probes nothing else on the
// machine. The runc wrapper links it, so it imports no gRPC or Kubernetes code.
package config

import (
	"cmp"
	"fmt"
	"time"

	"gracebridge/grace"
)

// Config is the file's content, with defaults filled in.
type Config struct {
	MinGracePeriod      time.Duration `yaml:"minGracePeriod"`
	ShutdownGracePeriod time.Duration `yaml:"shutdownGracePeriod"`
	GracePeriodField    FieldNumber   `yaml:"gracePeriodField"`

	Listen Listener `yaml:"listen"`

	// Chosen and Detected are read together, through the method Machine.
	Chosen   Chosen `yaml:",inline"`
	Detected Detected

	// LiveReload is nil unless the file sets it. The default depends on the node.
	LiveReload *bool `yaml:"liveReload"`
	NRI        struct {
		Enabled bool   `yaml:"enabled"`
		Socket  Socket `yaml:"socket"`
	} `yaml:"nri"`

	Phases                          []Phase       `yaml:"phases"`
	LatePhase                       bool          `yaml:"latePhase"`
	ShutdownGracePeriodCriticalPods time.Duration `yaml:"shutdownGracePeriodCriticalPods"`
	LastCall                        LastCall      `yaml:"lastCall"`
	KeepRunning                     []grace.Unit  `yaml:"keepRunning"`
	Inhibit                         bool          `yaml:"inhibit"`
	VolumeTimeout                   time.Duration `yaml:"volumeTimeout"`
	Retention                       struct {
		Reports struct {
			AfterFinished time.Duration `yaml:"afterFinished"`
			MaxCount      int           `yaml:"maxCount"`
		} `yaml:"reports"`
	} `yaml:"retention"`

	HandOver      HandOver `yaml:"handOver"`
	HandOverKinds []Kind   `yaml:"handOverKinds"`
	// DisruptionBudgetWait is zero if a refused eviction is not tried again.
	DisruptionBudgetWait time.Duration `yaml:"disruptionBudgetWait"`
	// LoadBalancerWait is the least time from the exclusion label to a planned drain's first eviction or signal.
	LoadBalancerWait time.Duration `yaml:"loadBalancerWait"`

	// RemoteControl lets whoever may patch the Node drain, reboot and power off the node.
	RemoteControl bool `yaml:"remoteControl"`
	// RebootRequiredFile is there while the node's packages ask for a reboot.
	RebootRequiredFile Path `yaml:"rebootRequiredFile"`

	Notices Notices `yaml:",inline"`
	// PlatformGracePeriod is the time from the platform's warning to the power cut, or zero if the file names none.
	PlatformGracePeriod time.Duration `yaml:"platformGracePeriod"`

	NodeName         string        `yaml:"nodeName"`
	APIServerTimeout time.Duration `yaml:"apiServerTimeout"`

	Notify struct {
		URL SecretURL `yaml:"url"`
	} `yaml:"notify"`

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
		Phases:              defaultPhases(true),
		LatePhase:           true,
		KeepRunning: []grace.Unit{
			"nss-lookup.target", "systemd-resolved.service",
			"iscsid.service", "iscsi.service", "open-iscsi.service", "multipathd.service",
			"nfs-client.target", "rpcbind.service", "rpc-statd.service", "rpc-gssd.service",
		},
		APIServerTimeout: 3 * time.Second,
		LastCall:         LastCall(10 * time.Second),
		VolumeTimeout:    30 * time.Second,

		HandOver:             AtPowerOff,
		DisruptionBudgetWait: 20 * time.Second,
		RebootRequiredFile:   "/run/reboot-required",
	}
	c.Retention.Reports.AfterFinished = 30 * 24 * time.Hour
	c.Retention.Reports.MaxCount = 50
	c.NRI.Enabled = true
	c.Notices.Cloud = NoCloud
	c.Logging.Format = "text"
	c.Logging.Level = "info"
	return c
}

// Policy returns the settings that decide a scope's timeout and ordering.
func (c Config) Policy() grace.Policy {
	m := c.Machine()
	return grace.Policy{Min: c.MinGracePeriod, Max: c.ShutdownGracePeriod, RuntimeUnit: m.RuntimeUnit, KubeletUnit: m.KubeletUnit}
}

// NRISocket is where the runtime takes plugins, if it does.
func (c Config) NRISocket(paths Paths) string {
	return cmp.Or(string(c.NRI.Socket), paths.Host("/var/run/nri/nri.sock"))
}

// complete fills in defaults, and checks the rules that involve several keys.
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
	m := c.Machine()
	if c.Listen != "" && Socket(c.Listen) == m.ContainerRuntimeEndpoint {
		return fmt.Errorf("listen: expected a socket other than containerRuntimeEndpoint, got %s", c.Listen)
	}
	for key, unit := range map[string]grace.Unit{"runtimeUnit": m.RuntimeUnit, "kubeletUnit": m.KubeletUnit} {
		// Scopes are after one of these and before the other, so this would be a cycle.
		if unit == grace.DrainUnit || unit == grace.BusUnit {
			return fmt.Errorf("%s: expected a unit of the node's Kubernetes, got %s", key, unit)
		}
	}
	for i, unit := range c.KeepRunning {
		// The drain unit is ordered after these and before kubelet, so this would be a cycle.
		if unit == grace.DrainUnit || unit == m.KubeletUnit && !m.Combined() {
			return fmt.Errorf("keepRunning[%d]: expected a unit that can outlive the drain, got %s", i, unit)
		}
	}
	return c.completePhases()
}
