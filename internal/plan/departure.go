package plan

import (
	"errors"

	"gracebridge/internal/config"
)

// Departure says how a node is leaving, and so which rules keep a pod on it. An eviction
// deletes a pod for good, where a stock node would start it again after a short power cycle.
type Departure string

// The departures.
const (
	// InPlace moves no pods.
	InPlace Departure = ""
	// Unplanned is a power-off that nobody has announced.
	Unplanned Departure = "unplanned"
	// Expected also moves pods if the node may not look for another Node.
	Expected Departure = "expected"
	// Planned evicts what kubectl drain would, unless that loses data.
	Planned Departure = "planned"
	// Discarding is Planned, and also gives up the data in emptyDir volumes.
	Discarding Departure = "discarding"
	// Final is the departure of a machine that will not come back.
	Final Departure = "final"
)

// DepartureAtShutdown returns the departure of a shutdown that no notice or operator has announced.
func DepartureAtShutdown(handOver config.HandOver, staysOff bool) Departure {
	switch {
	case !handOver.Applies(staysOff):
		return InPlace
	case handOver == config.Always:
		return Expected
	default:
		return Unplanned
	}
}

// NeedsPeer reports whether a pod moves only if another Node could take it.
func (d Departure) NeedsPeer() bool { return d == Unplanned || d == Expected }

// IsPlanned reports whether an operator has asked for the node to be emptied.
func (d Departure) IsPlanned() bool { return d == Planned || d == Discarding }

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
