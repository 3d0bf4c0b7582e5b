package plan

import "gracebridge/internal/config"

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
