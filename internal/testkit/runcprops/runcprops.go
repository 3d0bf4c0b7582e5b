//go:build cgo

// Package runcprops asks runc's own code what it makes of annotations. It needs
// cgo, so it serves the tests and the demo, and is never shipped.
package runcprops

import (
	"github.com/godbus/dbus/v5"
	"github.com/opencontainers/runc/libcontainer/specconv"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// Derive returns the properties that runc would give a container's scope.
func Derive(annotations map[string]string) (map[string]dbus.Variant, error) {
	cgroup, err := specconv.CreateCgroupConfig(&specconv.CreateOpts{
		CgroupName:       "example",
		UseSystemdCgroup: true,
		Spec:             &specs.Spec{Annotations: annotations},
	}, nil)
	if err != nil {
		return nil, err
	}
	properties := map[string]dbus.Variant{}
	for _, property := range cgroup.SystemdProps {
		properties[property.Name] = property.Value
	}
	return properties, nil
}
