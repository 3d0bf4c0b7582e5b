package plan

import (
	"fmt"
	"slices"
	"time"

	"gracebridge/internal/term"
)

// reaction is the time from a platform's warning to the start of the drain's first phase.
const reaction = 5 * time.Second

// BeforePowerCut returns the budget of a drain that has that long until the power is cut. It
// leaves the last kills and the last flush a sixth of the time, and at most 15 s.
func BeforePowerCut(left time.Duration) time.Duration {
	return max(left-min(left/6, 15*time.Second), 0)
}

// Platform says how soon the cloud or the hypervisor may cut the power after its warning.
type Platform struct {
	// Cloud is empty unless the daemon listens for a cloud's notices.
	Cloud       string `json:"cloud,omitempty"`
	Preemptible bool   `json:"preemptible,omitempty"`
	// Time is zero if neither the cloud nor the administrator states one.
	Time term.Seconds `json:"seconds,omitempty"`
}

// Describe returns a sentence for people, or "" if there is nothing to say.
func (p Platform) Describe() string {
	switch {
	case p.Preemptible:
		return fmt.Sprintf("%s can preempt this machine, and may cut the power %s after its warning.", p.Cloud, p.Time)
	case p.Time > 0:
		return fmt.Sprintf("The platform may cut the power %s after its warning, as platformGracePeriod says.", p.Time)
	case p.Cloud != "":
		return p.Cloud + " does not state how long a stop may take, so the power could go before the budget ends."
	default:
		return ""
	}
}

// Ending is a drain that has begun, or that is planned.
type Ending struct {
	Reason string
	Begins time.Time
	Budget time.Duration
}

// Warning tells one pod of an Ending. The pod gets no hook or signal before
// Begins, and is not killed before Deadline.
type Warning struct {
	Reason           string
	Begins, Deadline time.Time
	// Repeats is how often the same warning has been given before.
	Repeats int
}

// Warn counts the pod's time from the drain's start, whatever its phase, because the earlier phases may end at once.
func (p Planner) Warn(e Ending, demand Demand, phase string, asked time.Duration) Warning {
	window := p.Schedule(demand, e.Budget)[max(slices.Index(p.names, phase), 0)]
	allowance := min(max(asked, p.minimum), p.BeforeLastCall(window.Deadline-window.Start))
	return Warning{Reason: e.Reason, Begins: e.Begins, Deadline: e.Begins.Add(allowance)}
}
