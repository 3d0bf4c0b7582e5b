// Package grace holds the rule that turns a pod's grace period into the stop
// settings of a systemd scope. It is pure and uses only the standard library.
package grace

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// The annotations and labels that carry a grace period, in seconds.
const (
	TerminationKey = "io.kubernetes.pod.terminationGracePeriod"
	DeletionKey    = "io.kubernetes.pod.deletionGracePeriod"

	// FieldKey records the value of the first-class field. The proxy removes
	// that field, so later readers would otherwise never learn of it.
	FieldKey = "gracebridge.io/grace-period-field"
)

// Source says where a grace period was found.
type Source string

// The sources, in order of precedence.
const (
	Field               Source = "field"
	ContainerAnnotation Source = "container-annotation"
	ContainerLabel      Source = "container-label"
	SandboxAnnotation   Source = "sandbox-annotation"
	SandboxLabel        Source = "sandbox-label"
)

// Period is the grace period that a pod asked for. The zero value means that
// it asked for none, which differs from asking for zero seconds.
type Period struct {
	Duration time.Duration
	Source   Source
}

// Known reports whether the pod asked for a grace period.
func (p Period) Known() bool { return p.Source != "" }

// Metadata is the key-value data of a container or a sandbox.
type Metadata struct {
	Annotations, Labels map[string]string
}

// OfContainer finds a container's grace period. The error is only a warning
// about an unreadable or negative value: the Period is the one to use.
func OfContainer(container, sandbox Metadata) (Period, error) {
	return first([]place{
		{container.Annotations, FieldKey, Field},
		{container.Annotations, DeletionKey, ContainerAnnotation},
		{container.Annotations, TerminationKey, ContainerAnnotation},
		{container.Labels, DeletionKey, ContainerLabel},
		{container.Labels, TerminationKey, ContainerLabel},
		{sandbox.Annotations, TerminationKey, SandboxAnnotation},
		{sandbox.Labels, TerminationKey, SandboxLabel},
	})
}

// OfSandbox is OfContainer for the sandbox's own scope.
func OfSandbox(sandbox Metadata) (Period, error) {
	return first([]place{
		{sandbox.Annotations, FieldKey, Field},
		{sandbox.Annotations, TerminationKey, SandboxAnnotation},
		{sandbox.Labels, TerminationKey, SandboxLabel},
	})
}

type place struct {
	values map[string]string
	key    string
	source Source
}

func first(places []place) (Period, error) {
	for _, p := range places {
		text, ok := p.values[p.key]
		if !ok {
			continue
		}
		// Out of range, ParseInt returns the nearest limit, which is what we want,
		// but it does so without looking at the rest of the text.
		seconds, err := strconv.ParseInt(text, 10, 64)
		overflow := errors.Is(err, strconv.ErrRange) && strings.Trim(text[1:], "0123456789") == ""
		switch {
		case err != nil && !overflow:
			return Period{}, fmt.Errorf("%s %s: %.32q is not a whole number of seconds", p.source, p.key, text)
		case seconds < 0:
			return Period{Source: p.source}, fmt.Errorf("%s %s: %.32q is negative", p.source, p.key, text)
		}
		return Period{Duration: Seconds(seconds), Source: p.source}, nil
	}
	return Period{}, nil
}

// Seconds converts a count from a pod's spec, stopping at zero and at the
// longest Duration rather than wrapping around.
func Seconds(n int64) time.Duration {
	return time.Duration(min(max(n, 0), math.MaxInt64/int64(time.Second))) * time.Second
}
