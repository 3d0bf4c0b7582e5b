package config

import (
	"errors"
	"time"
)

// Notices holds the settings for a cloud's warnings that it will stop the machine.
type Notices struct {
	Cloud Cloud `yaml:"notices"`
	// Endpoint is empty for the cloud's own metadata service.
	Endpoint         Origin `yaml:"noticeEndpoint"`
	DrainOnRebalance bool   `yaml:"drainOnRebalance"`
	ApproveAzure     bool   `yaml:"approveAzureEvents"`
	// GooglePreemption is the machine's preemption notice duration, which its metadata does not show.
	GooglePreemption time.Duration `yaml:"gcpPreemptionNotice"`
}

// Cloud says whose notices the daemon listens for.
type Cloud string

// The choices.
const (
	NoCloud  Cloud = "off"
	AnyCloud Cloud = "auto"
	AWS      Cloud = "aws"
	Google   Cloud = "gcp"
	Azure    Cloud = "azure"
)

// Set accepts the known choices.
func (c *Cloud) Set(text string) error {
	if isOff(text) {
		text = string(NoCloud)
	}
	return oneOf(c, text, string(NoCloud), string(AnyCloud), string(AWS), string(Google), string(Azure))
}

// Name returns the cloud's name as its users know it.
func (c Cloud) Name() string {
	return map[Cloud]string{AWS: "AWS", Google: "Google Cloud", Azure: "Azure"}[c]
}

// Origin is the scheme, host and port of an HTTP server, with no slash at its end.
type Origin string

// Set refuses a path, because each cloud has paths of its own.
func (o *Origin) Set(text string) error {
	u, ok := parseWebURL(text)
	if !ok || u.User != nil || u.RequestURI() != "/" {
		return errors.New("expected a URL with no path, such as http://127.0.0.1:1338")
	}
	*o = Origin(u.Scheme + "://" + u.Host)
	return nil
}
