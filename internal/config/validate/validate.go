// Package validate checks a configuration with Kubernetes' own code, which the package config must not link.
package validate

import (
	"errors"
	"fmt"
	"net"
	"strconv"

	"k8s.io/apimachinery/pkg/util/validation"

	"gracebridge/internal/config"
	"gracebridge/internal/plan"
)

// Config says what is wrong with a configuration, if anything is.
func Config(c config.Config) error {
	if _, err := plan.NewPlanner(c); err != nil {
		return err
	}
	var errs []error
	for i, phase := range c.Phases {
		for j, rule := range phase.Match {
			if rule.Namespace != "" && validation.IsDNS1123Label(rule.Namespace) != nil {
				const text = "phases[%d].match[%d].namespace: expected the name of one namespace, with a rule for each, got %.64q"
				errs = append(errs, fmt.Errorf(text, i, j, rule.Namespace))
			}
		}
	}
	if c.NodeName != "" && validation.IsDNS1123Subdomain(c.NodeName) != nil {
		const text = "nodeName: expected a Node's name, of lower-case letters, digits, dots and dashes, got %.64q"
		errs = append(errs, fmt.Errorf(text, c.NodeName))
	}
	if err := Address(c.MetricsAddress); err != nil {
		errs = append(errs, fmt.Errorf("metricsAddress: %w", err))
	}
	return config.Flaw(errors.Join(errs...))
}

// Address accepts the port 0, for which the kernel picks one.
func Address(address config.Address) error {
	_, text, _ := net.SplitHostPort(string(address))
	if port, _ := strconv.Atoi(text); port != 0 && validation.IsValidPortNum(port) != nil {
		return fmt.Errorf("expected a port of at most 65535, got %q", address)
	}
	return nil
}
