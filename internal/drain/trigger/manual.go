package trigger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/drain/journal"
	"gracebridge/internal/node"
	"gracebridge/internal/node/systemd"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

const (
	// WorkerUnit runs a drain that was asked for while the node is up.
	WorkerUnit grace.Unit = "gracebridge-drain-now.service"
	// WorkerVerb is the hidden command that WorkerUnit runs. It passes its argument, a request in JSON, to Serve.
	WorkerVerb = "drain-worker"
)

// ErrUnderWay means that the drain of an earlier request is still running.
var ErrUnderWay = errors.New("a drain is already under way")

// NewRequest returns a request to drain the node while it is up. The configuration may ask for a hand-over too.
func (n Node) NewRequest(trigger report.Trigger, budget time.Duration, handOver bool) journal.Request {
	now := n.clock.Now()
	return journal.Request{ID: fmt.Sprint(trigger, "-", now), At: now, Trigger: trigger, Budget: budget, HandOver: handOver || n.Config.HandOver.Applies(false)}
}

// Check says why this node cannot be drained while it is up, if it cannot. Where one unit is both
// kubelet and the runtime, kubelet cannot be stopped, so a drain can only hand pods over.
func (n Node) Check(ctx context.Context) (endpoint cri.Endpoint, onlyHandOver bool, err error) {
	if endpoint, err = node.RuntimeEndpoint(ctx, n.Config, n.Paths, nil); err != nil {
		return "", false, err
	}
	kubeletUnit := n.Config.Machine().KubeletUnit
	err = n.withSystemd(ctx, systemdTimeout, func(ctx context.Context, manager Systemd) error {
		runtimeUnit, err := node.UnitAt(ctx, manager, endpoint)
		if err != nil {
			return fmt.Errorf("the runtime does not answer: %w", err)
		}
		kubelet, err := manager.Status(ctx, kubeletUnit)
		switch {
		case err != nil:
			return err
		case kubelet.Name == runtimeUnit:
			onlyHandOver = true
		case !kubelet.Exists:
			return fmt.Errorf("cannot stop kubelet, as there is no %s: set kubeletUnit, to %s if that runs kubelet too", kubeletUnit, runtimeUnit)
		}
		return nil
	})
	return endpoint, onlyHandOver, err
}

// Start has a service of its own serve the request, so that the drain outlives this process.
func (n Node) Start(ctx context.Context, request journal.Request) error {
	if n.store.Draining() {
		return ErrUnderWay
	}
	endpoint, onlyHandOver, err := n.Check(ctx)
	if err != nil {
		return err
	}
	request.SharedUnit, request.OnlyHandOver = onlyHandOver, request.OnlyHandOver || onlyHandOver
	// An operator who drains such a node can only mean a hand-over.
	if onlyHandOver && request.Trigger == report.ByHand {
		request.HandOver = request.HandOver || n.Config.HandOver.Applies(true)
	}
	// The drain would wait its whole budget for a runtime that hangs. Say so now instead,
	// unless the power will be cut: then the drain can at least flush the disks.
	if !n.Deadline().Set() {
		if err := node.PingAt(ctx, endpoint); err != nil {
			return err
		}
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(request)
	if err != nil {
		return err
	}
	err = n.withSystemd(ctx, systemdTimeout, func(ctx context.Context, manager Systemd) error {
		return manager.Spawn(ctx, WorkerUnit, "gracebridge drain of a live node", []string{
			self, WorkerVerb, string(encoded), "--config", n.Paths.Config, "--state-dir", n.Paths.StateDir, "--runtime-endpoint", string(endpoint),
		})
	})
	if errors.Is(err, systemd.ErrUnitExists) {
		return ErrUnderWay
	}
	return err
}

// Follow waits until no drain is running or about to, and calls show with the report as
// it changes. It returns the final report, and fails if no drain has served a request made since.
func (n Node) Follow(ctx context.Context, since journal.Instant, show func(*report.Report)) (*report.Report, error) {
	for {
		running, err := n.Running(ctx)
		if err != nil {
			return nil, err
		}
		state, err := n.store.Load()
		begun := state != nil && state.Serving.At >= since
		switch {
		case !running && !begun:
			return nil, errors.Join(fmt.Errorf("the drain did not begin; see journalctl -u %s", WorkerUnit), err)
		case !running:
			final := state.Report()
			final.Abandon()
			show(final)
			return final, nil
		case begun && state.Serving.Outcome == report.Running:
			show(state.Report())
		}
		if !wait.For(ctx, 250*time.Millisecond) {
			return nil, ctx.Err()
		}
	}
}

// Running reports whether a drain is under way.
func (n Node) Running(ctx context.Context) (running bool, err error) {
	if n.store.Draining() {
		return true, nil
	}
	// The worker does not hold the lock while it starts, or restarts.
	err = n.withSystemd(ctx, systemdTimeout, func(ctx context.Context, manager Systemd) error {
		worker, err := manager.Status(ctx, WorkerUnit)
		running = worker.Live()
		return err
	})
	return running, err
}
