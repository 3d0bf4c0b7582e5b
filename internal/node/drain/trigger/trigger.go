// Package trigger turns what happens on a node into a request for a drain: a
// shutdown, logind's notice of one, a cloud's notice, or an operator's command.
package trigger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/sirupsen/logrus"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/drain/worker"
	"gracebridge/internal/node/host"
	"gracebridge/internal/node/host/systemd"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// Node is the node that this process runs on. Its worker serves the requests.
type Node struct{ worker.Worker }

// NewNode does not touch the node.
func NewNode(c config.Config, paths config.Paths, log logrus.FieldLogger) Node {
	return Node{worker.New(c, paths, log)}
}

// NewBasis returns that of a request which is made now, with the configured budget.
func (n Node) NewBasis(trigger report.Trigger, departure plan.Departure) kind.Basis {
	now := n.Clock.Now()
	id := fmt.Sprint(trigger, "-", now)
	return kind.Basis{ID: id, At: now, Trigger: trigger, Budget: n.Config.ShutdownGracePeriod, Departure: departure}
}

// Check says why this node cannot be drained while it is up, if it cannot. Where one unit is both
// kubelet and the runtime, kubelet cannot be stopped, so a drain can only hand pods over.
func (n Node) Check(ctx context.Context) (endpoint cri.Endpoint, sharedUnit bool, err error) {
	if endpoint, err = host.RuntimeEndpoint(ctx, n.Config, n.Paths, nil); err != nil {
		return "", false, err
	}
	kubeletUnit := n.Config.Machine().KubeletUnit
	err = n.WithSystemd(ctx, worker.SystemdTimeout, func(ctx context.Context, manager worker.Systemd) error {
		runtimeUnit, err := host.UnitAt(ctx, manager, endpoint)
		if err != nil {
			return fmt.Errorf("the runtime does not answer: %w", err)
		}
		kubelet, err := manager.Status(ctx, kubeletUnit)
		switch {
		case err != nil:
			return err
		case kubelet.Name == runtimeUnit:
			sharedUnit = true
		case !kubelet.Exists:
			return fmt.Errorf("cannot stop kubelet, as there is no %s: set kubeletUnit, to %s if that runs kubelet too",
				kubeletUnit, runtimeUnit)
		}
		return nil
	})
	return endpoint, sharedUnit, err
}

// Start has a service of its own serve the request, so that the drain outlives this process.
func (n Node) Start(ctx context.Context, request kind.Request) error {
	if n.Store.Draining() {
		return worker.ErrUnderWay
	}
	endpoint, sharedUnit, err := n.Check(ctx)
	if err != nil {
		return err
	}
	if sharedUnit {
		request = request.OnSharedUnit()
	}
	// The drain would wait its whole budget for a runtime that hangs. Say so now instead,
	// unless the power will be cut: then the drain can at least flush the disks.
	if !n.Store.Deadline().Set() {
		if err := host.PingAt(ctx, endpoint); err != nil {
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
	err = n.WithSystemd(ctx, worker.SystemdTimeout, func(ctx context.Context, manager worker.Systemd) error {
		return manager.Spawn(ctx, worker.Unit, "gracebridge drain of a live node", []string{
			self, worker.Verb, string(encoded),
			"--config", n.Paths.Config, "--state-dir", n.Paths.StateDir, "--runtime-endpoint", string(endpoint),
		})
	})
	if errors.Is(err, systemd.ErrUnitExists) {
		return worker.ErrUnderWay
	}
	return err
}

// Join records that someone else wants the drain that is under way too. It is then not taken back with its notice.
func (n Node) Join() {
	if err := n.Store.Tell(journal.Join, n.Clock.Now()); err != nil {
		n.Log.WithError(err).Warn("If the drain is for a notice that is withdrawn, the node will be resumed")
	}
}
