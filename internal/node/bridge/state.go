package bridge

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"gracebridge/grace"
	"gracebridge/internal/node/host/systemd"
)

// State is a scope's settings as systemd reports them.
type State struct {
	grace.Settings
	DefaultDependencies bool
}

// Differences lists, for people, what the scope lacks.
func (s State) Differences(want grace.Settings) []string {
	var differences []string
	if want.Timeout > 0 && s.Timeout != want.Timeout.Truncate(time.Microsecond) {
		differences = append(differences, fmt.Sprintf("timeout is %s, not %s", s.Timeout, want.Timeout))
	}
	// Without default dependencies a shutdown does not stop the scope, so its ordering has no effect.
	if !s.DefaultDependencies {
		return append(differences, "not stopped in order")
	}
	for _, unit := range want.After {
		if !slices.Contains(s.After, unit) {
			differences = append(differences, "not after "+string(unit))
		}
	}
	for _, unit := range want.Before {
		if !slices.Contains(s.Before, unit) {
			differences = append(differences, "not before "+string(unit))
		}
	}
	return differences
}

// Systemd is the part of the service manager that scopes need.
type Systemd interface {
	// States leaves out the scopes that are not running.
	States(ctx context.Context, targets []Target) (map[grace.Unit]State, error)
	Status(ctx context.Context, unit grace.Unit) (systemd.Status, error)
	Shutdown(ctx context.Context) (systemd.Shutdown, error)
	Reload(ctx context.Context) error
}

// Target is a scope and the settings that it should have.
type Target struct {
	Unit grace.Unit
	Want grace.Settings
}

// Manager is the real Systemd.
type Manager struct{ *systemd.Manager }

// States implements Systemd.
func (m Manager) States(ctx context.Context, targets []Target) (map[grace.Unit]State, error) {
	active, err := m.ActiveUnits(ctx, grace.Containerd.ScopePrefix()+"*.scope", grace.CRIO.ScopePrefix()+"*.scope")
	if err != nil {
		return nil, err
	}
	states := map[grace.Unit]State{}
	ownNames := map[grace.Unit]grace.Unit{}
	for _, target := range targets {
		if !active[target.Unit] {
			continue
		}
		state, err := m.order(ctx, target.Unit, target.Want, ownNames)
		if err != nil {
			return nil, err
		}
		microseconds, err := systemd.Property[uint64](ctx, m.Manager, target.Unit, "Scope", "TimeoutStopUSec")
		if err != nil {
			return nil, err
		}
		state.Timeout = time.Duration(min(microseconds, math.MaxInt64/1000)) * time.Microsecond
		// A scope that ended while we read it reports defaults, which differ.
		if len(state.Differences(target.Want)) > 0 {
			if status, err := m.Status(ctx, target.Unit); err == nil && !status.Active() {
				continue
			}
		}
		states[target.Unit] = state
	}
	return states, nil
}

// OrderLacking lists the orderings that a unit of any kind should have and does not.
func (m Manager) OrderLacking(ctx context.Context, unit grace.Unit, want grace.Settings) ([]string, error) {
	state, err := m.order(ctx, unit, want, map[grace.Unit]grace.Unit{})
	if err != nil {
		return nil, err
	}
	return state.Differences(want), nil
}

// order reads all of a State but its timeout.
func (m Manager) order(ctx context.Context, unit grace.Unit, want grace.Settings, ownNames map[grace.Unit]grace.Unit) (State, error) {
	read := func(property string, wanted []grace.Unit) ([]grace.Unit, error) {
		listed, err := systemd.Property[[]grace.Unit](ctx, m.Manager, unit, "Unit", property)
		if err != nil {
			return nil, err
		}
		return m.withAliases(ctx, listed, wanted, ownNames)
	}
	var s State
	var errs [3]error
	s.DefaultDependencies, errs[0] = systemd.Property[bool](ctx, m.Manager, unit, "Unit", "DefaultDependencies")
	s.After, errs[1] = read("After", want.After)
	s.Before, errs[2] = read("Before", want.Before)
	return s, errors.Join(errs[:]...)
}

// withAliases adds the wanted names that systemd lists under another, as it
// lists dbus.service as dbus-broker.service on Fedora.
func (m Manager) withAliases(ctx context.Context, listed, wanted []grace.Unit, ownNames map[grace.Unit]grace.Unit) ([]grace.Unit, error) {
	for _, unit := range wanted {
		if slices.Contains(listed, unit) {
			continue
		}
		if _, known := ownNames[unit]; !known {
			status, err := m.Status(ctx, unit)
			if err != nil {
				return nil, err
			}
			ownNames[unit] = status.Name
		}
		if slices.Contains(listed, ownNames[unit]) {
			listed = append(listed, unit)
		}
	}
	return listed, nil
}
