package config

import (
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// Planning returns the settings that decide a plan, and no others, as a configuration file of one line.
func (c Config) Planning() string {
	// These types cannot fail to encode.
	var node yaml.Node
	_ = node.Encode(struct {
		Budget   time.Duration `yaml:"shutdownGracePeriod"`
		Minimum  time.Duration `yaml:"minGracePeriod"`
		LastCall time.Duration `yaml:"lastCall"`
		HandOver HandOver      `yaml:"handOver"`
		Kinds    []Kind        `yaml:"handOverKinds,omitempty"`
		Phases   []Phase       `yaml:"phases"`
	}{c.ShutdownGracePeriod, c.MinGracePeriod, time.Duration(c.LastCall), c.HandOver, c.HandOverKinds, c.Phases})
	node.Style = yaml.FlowStyle
	text, _ := yaml.Marshal(&node)
	return strings.TrimSpace(string(text))
}
