package scope

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"gracebridge/grace"
	"gracebridge/internal/systemd"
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
	// The rest of the order means nothing to a shutdown without this.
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

// Target is a scope and what the rule says of it.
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
		state, err := m.state(ctx, target.Unit)
		if err == nil {
			state.After, err = m.withAliases(ctx, state.After, target.Want.After, ownNames)
		}
		if err == nil {
			state.Before, err = m.withAliases(ctx, state.Before, target.Want.Before, ownNames)
		}
		if err != nil {
			return nil, err
		}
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

func (m Manager) state(ctx context.Context, unit grace.Unit) (State, error) {
	var s State
	var errs [4]error
	var microseconds uint64
	microseconds, errs[0] = systemd.Property[uint64](ctx, m.Manager, unit, "Scope", "TimeoutStopUSec")
	s.Timeout = time.Duration(min(microseconds, math.MaxInt64/1000)) * time.Microsecond
	s.DefaultDependencies, errs[1] = systemd.Property[bool](ctx, m.Manager, unit, "Unit", "DefaultDependencies")
	s.After, errs[2] = systemd.Property[[]grace.Unit](ctx, m.Manager, unit, "Unit", "After")
	s.Before, errs[3] = systemd.Property[[]grace.Unit](ctx, m.Manager, unit, "Unit", "Before")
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
