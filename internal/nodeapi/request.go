package nodeapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"gracebridge/internal/plan"
	"gracebridge/internal/term"
)

const (
	// RequestAnnotation holds a Request. The plugin writes it, and the daemon answers in its Availability.
	RequestAnnotation = "gracebridge.io/request"
	// RequestLifetime is how long the plugin lets a request wait for the daemon.
	RequestLifetime = 5 * time.Minute

	// maxRequestSize allows for a reason of which JSON escapes every byte.
	maxRequestSize = 2 << 10
	// maxLifetime also allows for a clock that is ahead of the node's.
	maxLifetime = 3 * RequestLifetime
)

// Action is what a request asks of a node.
type Action string

// The actions. Drain leaves kubelet running.
const (
	Reboot   Action = "reboot"
	PowerOff Action = "poweroff"
	Drain    Action = "drain"
	Resume   Action = "resume"
)

// Request is valid for one boot and a few minutes, so it cannot run twice, or when nobody expects it.
type Request struct {
	FormatVersion int       `json:"formatVersion"`
	ID            string    `json:"id"`
	Action        Action    `json:"action"`
	BootID        string    `json:"bootID"`
	Expires       time.Time `json:"expires"`
	Options
	Holds    []HoldPoint `json:"holds,omitempty"`
	Renewals int         `json:"renewals,omitempty"`
	// Pinned keeps the holds from expiring. An operator's command has begun, so the node may be half upgraded.
	Pinned bool `json:"pinned,omitempty"`
}

// Options say how a node is to be drained.
type Options struct {
	// InPlace moves no pods.
	InPlace bool `json:"inPlace,omitempty"`
	// Immediate waits for no disruption budget and no Job, as the whole cluster is going down.
	Immediate          bool         `json:"immediate,omitempty"`
	Force              bool         `json:"force,omitempty"`
	DeleteEmptyDirData bool         `json:"deleteEmptyDirData,omitempty"`
	Timeout            term.Seconds `json:"timeoutSeconds,omitempty"`
	WaitForJobs        term.Seconds `json:"waitForJobsSeconds,omitempty"`
	Reason             term.Reason  `json:"reason,omitempty"`
}

// Departure returns the rules by which the node's pods move.
func (o Options) Departure() plan.Departure {
	switch {
	case o.InPlace:
		return plan.InPlace
	case o.DeleteEmptyDirData:
		return plan.Discarding
	default:
		return plan.Planned
	}
}

// Encode returns the value of RequestAnnotation.
func (r Request) Encode() string { return encode(r) }

var isID = regexp.MustCompile(`^[\w-]{1,64}$`).MatchString

// ParseRequest refuses a field that it does not know, as that might be a newer plugin's safeguard.
func ParseRequest(text string) (Request, error) {
	if len(text) > maxRequestSize {
		return Request{}, fmt.Errorf("the request is larger than the limit of %d KiB", maxRequestSize>>10)
	}
	var r Request
	decoder := json.NewDecoder(bytes.NewBufferString(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&r)
	switch {
	case !json.Valid([]byte(text)):
		return Request{}, errors.New("the request is not JSON")
	case !isID(r.ID):
		return Request{}, errors.New("the request needs an id of at most 64 letters, digits and dashes")
	case r.FormatVersion != FormatVersion:
		err = fmt.Errorf("the request has format version %d, and this daemon knows only %d", r.FormatVersion, FormatVersion)
	case err != nil:
		err = fmt.Errorf("the request is malformed: %.200w", err)
	case !slices.Contains([]Action{Reboot, PowerOff, Drain, Resume}, r.Action):
		err = fmt.Errorf("the request has the action %.40q; expected reboot, poweroff, drain or resume", r.Action)
	case slices.ContainsFunc(r.Holds, func(point HoldPoint) bool { return !slices.Contains(HoldPoints, point) }):
		err = fmt.Errorf("the request has the holds %.40q; expected some of %q", r.Holds, HoldPoints)
	case len(r.Reason) > term.MaxReason:
		err = fmt.Errorf("the request has a reason of more than %d bytes", term.MaxReason)
	case r.Timeout < 0 || r.WaitForJobs < 0:
		err = errors.New("the request has a negative time")
	}
	if err != nil {
		return Request{ID: r.ID}, err
	}
	return r, nil
}

// Stale says why the request may not run now, if it may not.
func (r Request) Stale(bootID string, now time.Time) error {
	clock := now.UTC().Format(time.RFC3339)
	switch {
	case bootID == "" || r.BootID != bootID:
		return errors.New("the request is for another boot of the node")
	case !now.Before(r.Expires):
		return fmt.Errorf("the request has expired: the node's clock says %s", clock)
	case r.Expires.Sub(now) > maxLifetime:
		return fmt.Errorf("the request expires more than %s from now: the node's clock says %s", term.Seconds(maxLifetime), clock)
	default:
		return nil
	}
}
