package grace

import (
	"cmp"
	"time"
)

// The limits of a zero Policy.
const (
	// DefaultMinimum is what kubelet gives even a pod that asks for nothing.
	DefaultMinimum = 2 * time.Second
	// DefaultMaximum stays clear of systemd's forced power-off at 30 minutes.
	DefaultMaximum = 25 * time.Minute
)

// Policy is the administrator's part of the rule. Zero fields take defaults.
type Policy struct {
	Min, Max time.Duration
	// RuntimeUnit and KubeletUnit default to the upstream names. A unit that is
	// both, such as k3s.service, has neither name and so is not ordered against.
	RuntimeUnit, KubeletUnit Unit
}

// Settings say how systemd stops a scope. Default dependencies are always on:
// without them a shutdown does not stop the scope in any order at all.
type Settings struct {
	// Timeout is zero to leave systemd's default.
	Timeout time.Duration
	// After and Before are start order. Units stop in the reverse.
	After, Before []Unit
}

// Clamp brings a grace period within the policy's limits.
func (p Policy) Clamp(d time.Duration) time.Duration {
	return min(max(d, cmp.Or(p.Min, DefaultMinimum)), cmp.Or(p.Max, DefaultMaximum))
}

// Settings applies the rule. The sandbox is the zero ID for a sandbox's own
// scope, or where it is not known.
func (p Policy) Settings(runtime Runtime, period Period, sandbox ID) Settings {
	s := Settings{Before: []Unit{DrainUnit}}
	if period.Known() {
		s.Timeout = p.Clamp(period.Duration)
	}
	if sandbox != (ID{}) {
		s.After = append(s.After, runtime.Scope(sandbox))
	}
	// A scope's start waits for all that it is ordered after, so keep this short.
	s.After = append(s.After, BusUnit)

	runtimeUnit := cmp.Or(p.RuntimeUnit, runtime.Unit())
	kubeletUnit := cmp.Or(p.KubeletUnit, KubeletUnit)
	// A unit that is both may wait for a pod before it reports ready.
	if runtimeUnit != kubeletUnit {
		s.After = append(s.After, runtimeUnit)
		s.Before = append(s.Before, kubeletUnit)
	}
	return s
}
