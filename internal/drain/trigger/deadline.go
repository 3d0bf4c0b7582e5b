package trigger

import (
	"context"
	"errors"
	"time"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/notice"
	"gracebridge/internal/report"
)

// SetDeadline tells the drain that is running, and any that follows, when the power will be cut.
// It replaces what the same source has said before. The zero time takes that back.
func (n Node) SetDeadline(source report.Trigger, at time.Time, reason string) error {
	return n.Store.SetDeadline(source, journal.Deadline{At: at, Reason: reason, HandOver: n.Config.HandOver.Applies(true)})
}

// Deadline returns the earliest power cut that is known, if there is one.
func (n Node) Deadline() journal.Deadline { return n.Store.Deadline() }

// Join records that someone else wants the drain that is under way too. It is then not taken back with its notice.
func (n Node) Join() {
	if err := n.Store.MarkJoined(n.Clock.Now()); err != nil {
		n.Log.WithError(err).Warn("If the drain is for a notice that is withdrawn, the node will be resumed")
	}
}

// expectPowerCut is for a power-off that has just begun. The platform may have
// asked for it, and then it will not wait for the whole budget.
func (n Node) expectPowerCut(ctx context.Context) {
	bringForward := func(at time.Time, reason string) error {
		if !(journal.Deadline{At: at}).Before(n.Store.Deadline()) {
			return nil
		}
		return n.SetDeadline(report.AtShutdown, at, reason)
	}
	var err error
	if allowed := n.Config.PlatformGracePeriod; allowed > 0 {
		err = bringForward(time.Now().Add(allowed), string(report.PowerOff))
	}
	warned := notice.Imminent(ctx, n.Config, n.Paths)
	if err := errors.Join(err, bringForward(warned.Deadline, warned.Reason)); err != nil {
		n.Log.WithError(err).Warn("The drain cannot keep to the platform's deadline")
	}
}
