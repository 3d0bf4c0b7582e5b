package trigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/drain/worker"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/report"
)

// The methods in this file make a Node a lifecycle.Host, which describes each.

// Draining goes by the drain's lock.
func (n Node) Draining() bool { return n.Store.Draining() }

// ResumedSince goes by the message that a resume leaves.
func (n Node) ResumedSince(uptime time.Duration) bool {
	return n.Store.ToldSince(journal.Resumed, clock.Instant(uptime))
}

// drainFor returns the drain that a request asks for.
func (n Node) drainFor(r nodeapi.Request) kind.Request {
	basis := n.NewBasis(report.ByKubectl, r.Departure())
	basis.ID, basis.Reason = r.DrainID(), "planned "+string(r.Action)
	if r.Reason != "" {
		basis.Reason += ": " + string(r.Reason)
	}
	basis.ComesBack = r.Action == nodeapi.Reboot || r.HoldsAt(nodeapi.BeforeReboot)
	basis.Then = map[nodeapi.Action]report.Shutdown{nodeapi.Reboot: report.Reboot, nodeapi.PowerOff: report.PowerOff}[r.Action]
	terms := kind.Terms{
		Timeout: time.Duration(r.Timeout), WaitForJobs: time.Duration(r.WaitForJobs),
		Force: r.Force, NeedsCordon: !r.Force,
	}
	switch {
	case r.Immediate:
		return kind.Immediate(basis)
	case r.Action == nodeapi.Drain:
		return kind.KeepKubelet(basis, terms)
	default:
		return kind.Planned(basis, terms)
	}
}

// Begin leaves alone a node that is going down for another reason.
func (n Node) Begin(ctx context.Context, r nodeapi.Request) error {
	if err := n.goingDown(ctx); err != nil {
		return err
	}
	running, err := n.Running(ctx)
	switch {
	case err != nil:
		return err
	case r.Action == nodeapi.Resume && running:
		return n.Abort(ctx)
	case r.Action == nodeapi.Resume:
		return nil
	case running:
		return worker.ErrUnderWay
	}
	if err := n.Hold(r); err != nil {
		return err
	}
	return n.Start(ctx, n.drainFor(r))
}

// Hold passes the request's holds on to its drain.
func (n Node) Hold(r nodeapi.Request) error {
	if !r.HoldsItsDrain() {
		return n.Store.Release()
	}
	return n.Store.Hold(r.DrainID(), n.Clock.Now().Add(nodeapi.HoldTime))
}

func (n Node) goingDown(ctx context.Context) error {
	if deadline := n.Store.Deadline(); deadline.Set() {
		return fmt.Errorf("the node's power will be cut at %s: %s", deadline.At.UTC().Format(time.RFC3339), deadline.Reason)
	}
	shutdown, err := n.Shutdown(ctx)
	if shutdown.Queued() {
		return errors.New("the node is shutting down")
	}
	return err
}

// Finish puts a node whose drain has failed back in service.
func (n Node) Finish(ctx context.Context, r nodeapi.Request) (ended bool, _ error) {
	// The worker queues its shutdown before it ends, so this order leaves no gap.
	if running, err := n.Running(ctx); err != nil || running {
		return false, nil //nolint:nilerr // The caller asks again.
	}
	if shutdown, err := n.Shutdown(ctx); err != nil || shutdown.Queued() && r.Action != nodeapi.Resume {
		return false, nil //nolint:nilerr // The caller asks again.
	}
	if r.Action == nodeapi.Resume {
		return true, n.bringBack(ctx)
	}
	state, err := n.Store.Load()
	switch {
	case state == nil || state.Progress.ID != r.DrainID():
		const text = "its drain did not begin, or was taken back on the node; see 'journalctl -u gracebridge-drain-now' there"
		return true, cmp.Or(err, errors.New(text))
	case state.Progress.Outcome == report.Completed && r.Action == nodeapi.Drain:
		return true, state.Report().Err()
	case n.Store.Told(journal.Hurry, state.Progress.Request):
		return true, errors.New("another shutdown has taken its drain over")
	// Whoever has aborted the drain resumes the node.
	case n.Store.Told(journal.Abort, state.Progress.Request):
		return true, errors.New("its drain was aborted")
	}
	if until, held := n.Store.HeldUntil(r.DrainID()); held && until <= n.Clock.Now() {
		return true, errors.Join(nodeapi.ErrHoldExpired, n.bringBack(ctx))
	}
	result := state.Report()
	result.Outcome = state.Progress.Outcome
	result.Abandon()
	failure := cmp.Or(result.Err(), fmt.Errorf("the drain has completed, but no %s has followed it", r.Action))
	// A drain that gives up says why in its last note.
	if result.Outcome == report.SteppedAside && len(result.Notes) > 0 {
		failure = errors.New(result.Notes[len(result.Notes)-1])
	}
	return true, errors.Join(failure, n.bringBack(ctx))
}

// bringBack does not start a kubelet that someone else has stopped.
func (n Node) bringBack(ctx context.Context) error {
	if err := n.goingDown(ctx); err != nil || !n.Drained(ctx) {
		return err
	}
	return n.Resume(ctx)
}
