package report

import (
	"fmt"

	"gracebridge/internal/term"
)

// Eviction is the drain's attempt to take a pod off the node. Its times are since the drain's start.
type Eviction struct {
	Began term.Seconds `json:"beganSeconds"`
	// Refusal is the API server's last reason for refusing, such as a disruption budget.
	Refusal string `json:"refusal,omitempty"`
	// Accepted is nil if the pod never became a terminating one.
	Accepted *term.Seconds `json:"acceptedSeconds,omitempty"`
	// Deleted is set if it took a plain deletion, which ignores disruption budgets.
	Deleted bool `json:"deleted,omitempty"`
}

func (e Eviction) String() string {
	switch {
	case e.Accepted == nil && e.Refusal == "":
		return "the API server did not answer its eviction"
	case e.Accepted == nil:
		return "its eviction was refused: " + e.Refusal
	case e.Refusal == "" && e.Deleted:
		return fmt.Sprintf("deleted at %s", e.Accepted)
	case e.Refusal == "":
		return fmt.Sprintf("evicted at %s", e.Accepted)
	case e.Deleted:
		return fmt.Sprintf("deleted at %s, because its eviction was still refused after %s: %s", e.Accepted, *e.Accepted-e.Began, e.Refusal)
	default:
		return fmt.Sprintf("evicted at %s, after a wait of %s: %s", e.Accepted, *e.Accepted-e.Began, e.Refusal)
	}
}

// Attachment is a persistent volume that was to be released for another node.
type Attachment struct {
	Volume string `json:"volume"`
	// Free is when another node could attach it, since the drain's start. It is nil if that was not seen.
	Free *term.Seconds `json:"freeSeconds,omitempty"`
}

func (a Attachment) String() string {
	if a.Free == nil {
		return fmt.Sprintf("volume %s stays attached", a.Volume)
	}
	return fmt.Sprintf("volume %s was free at %s", a.Volume, a.Free)
}
