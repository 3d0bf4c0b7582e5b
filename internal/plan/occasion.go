package plan

import (
	"errors"
)

// Occasion is the way of going down that a plan is for. It is also a flag.
type Occasion string

// The occasions. Nobody has announced the first two.
const (
	PowerOff Occasion = "poweroff"
	Reboot   Occasion = "reboot"
	// Maintenance is a planned drain that hands pods over, as kubectl gracebridge reboot asks for.
	Maintenance Occasion = "maintenance"
)

// Set implements pflag.Value.
func (o *Occasion) Set(text string) error {
	*o = Occasion(text)
	if *o != PowerOff && *o != Reboot && *o != Maintenance {
		return errors.New("expected poweroff, reboot or maintenance")
	}
	return nil
}

func (o *Occasion) String() string { return string(*o) }

// Type implements pflag.Value.
func (*Occasion) Type() string { return "poweroff|reboot|maintenance" }

// For returns a planner whose plans are for that occasion, and not for a power-off.
func (p Planner) For(occasion Occasion) Planner {
	if occasion == Maintenance {
		return p.ForMaintenance(Planned)
	}
	p.occasion, p.departure = occasion, DepartureAtShutdown(p.handOver, occasion == PowerOff)
	return p
}

// ForMaintenance is For, for a planned drain with that departure.
func (p Planner) ForMaintenance(departure Departure) Planner {
	p.occasion, p.departure = Maintenance, departure
	return p
}

// limitsOn drops the limits that do not apply on the planner's occasion. Only a power-off can be
// the platform's doing, and a planned drain has ended before the shutdown begins.
func (p Planner) limitsOn(limits Limits) Limits {
	switch p.occasion {
	case Maintenance:
		return Limits{}
	case Reboot:
		limits.Platform = Platform{}
	}
	return limits
}
