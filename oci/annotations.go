// Package oci speaks to runc and crun: their annotations, bundles and command lines.
package oci

import (
	"slices"
	"strconv"
	"strings"

	"gracebridge/grace"
)

// The annotations from which runc and crun set properties of the scope.
const (
	// TimeoutKey has the one spelling that both read alike: crun takes a bare
	// number under TimeoutStopSec as a 32-bit integer.
	TimeoutKey             = "org.systemd.property.TimeoutStopUSec"
	DefaultDependenciesKey = "org.systemd.property.DefaultDependencies"
	AfterKey               = "org.systemd.property.After"
	BeforeKey              = "org.systemd.property.Before"

	timeoutAliasKey = "org.systemd.property.TimeoutStopSec"
)

// Annotate renders the settings into annotations, which may be nil, and
// returns them. The values are GVariant text.
func Annotate(annotations map[string]string, s grace.Settings) map[string]string {
	if annotations == nil {
		annotations = map[string]string{}
	}
	if s.Timeout > 0 {
		annotations[TimeoutKey] = "uint64 " + strconv.FormatInt(s.Timeout.Microseconds(), 10)
		// runc would apply both spellings, in map order.
		delete(annotations, timeoutAliasKey)
	}
	annotations[DefaultDependenciesKey] = "true"
	for key, units := range map[string][]grace.Unit{AfterKey: s.After, BeforeKey: s.Before} {
		// An empty list has no type, and a malformed value fails the container.
		if len(units) > 0 {
			annotations[key] = list(units)
		}
	}
	return annotations
}

// Annotated reports whether any of the keys that Annotate sets is there already.
func Annotated(annotations map[string]string) bool {
	return slices.ContainsFunc([]string{TimeoutKey, timeoutAliasKey, DefaultDependenciesKey, AfterKey, BeforeKey}, func(key string) bool {
		_, set := annotations[key]
		return set
	})
}

func list(units []grace.Unit) string {
	quoted := make([]string, len(units))
	for i, unit := range units {
		quoted[i] = "'" + string(unit) + "'"
	}
	return "[" + strings.Join(quoted, ",") + "]"
}
