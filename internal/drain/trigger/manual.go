package trigger

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/drain"
	"gracebridge/internal/drain/report"
	"gracebridge/internal/node"
	"gracebridge/internal/node/systemd"
	"gracebridge/internal/wait"
)

const (
	// WorkerUnit runs a drain that was asked for on a live node.
	WorkerUnit grace.Unit = "gracebridge-drain-now.service"
	// WorkerVerb is the hidden command of ours that calls Work.
	WorkerVerb = "drain-worker"
)

// ErrUnderWay means that an earlier request's drain is running.
var ErrUnderWay = errors.New("a drain is already under way")

// Check says why this node cannot be drained while it is up, if it cannot.
func (n Node) Check(ctx context.Context) (cri.Endpoint, error) {
	endpoint, err := node.RuntimeEndpoint(n.Config, n.Paths)
	if err != nil {
		return "", err
	}
	return endpoint, n.withSystemd(ctx, func(ctx context.Context, manager *systemd.Manager) error {
		runtimeUnit, err := node.UnitAt(ctx, manager, endpoint)
		if err != nil {
			return fmt.Errorf("the runtime does not answer: %w", err)
		}
		kubelet, err := manager.Status(ctx, n.Config.KubeletUnit)
		switch {
		case err != nil:
			return err
		case kubelet.Name == runtimeUnit:
			return fmt.Errorf("%s is both kubelet and the runtime, so kubelet cannot be stopped first; the node is still drained at shutdown", runtimeUnit)
		case !kubelet.Exists:
			return fmt.Errorf("there is no %s to stop first: set kubeletUnit, unless %s is both kubelet and the runtime, which is drained only at shutdown",
				n.Config.KubeletUnit, runtimeUnit)
		}
		return nil
	})
}

// Start begins a drain in a process that outlives this one.
func (n Node) Start(ctx context.Context, request Request) error {
	endpoint, err := n.Check(ctx)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return n.withSystemd(ctx, func(ctx context.Context, manager *systemd.Manager) error {
		if n.State().Draining() {
			return ErrUnderWay
		}
		err := manager.Spawn(ctx, WorkerUnit, "gracebridge drain of a live node", []string{
			self, WorkerVerb, "--trigger", string(request.Trigger), "--budget", request.Budget.String(), fmt.Sprint("--hand-over=", request.HandOver),
			"--config", n.Paths.Config, "--state-dir", n.Paths.StateDir, "--runtime-endpoint", string(endpoint),
		})
		if errors.Is(err, systemd.ErrUnitExists) {
			return ErrUnderWay
		}
		return err
	})
}

// Work is the process that Start begins.
func (n Node) Work(ctx context.Context, request Request) error {
	unlock, err := n.State().Lock(ctx)
	defer unlock()
	if err != nil {
		return err
	}
	client, err := cri.Dial(cri.Endpoint(n.Config.ContainerRuntimeEndpoint))
	if err != nil {
		return err
	}
	defer client.Close()
	// A node whose pods cannot be stopped keeps its kubelet.
	if _, err := node.Ping(ctx, client); err != nil {
		return err
	}

	ledger := n.open(ctx, request)
	defer ledger.Close()
	defer n.exitAfter(ledger.Snapshot().Left(drain.Uptime()))()
	err = n.withSystemd(ctx, func(ctx context.Context, manager *systemd.Manager) error {
		return manager.Stop(ctx, n.Config.KubeletUnit)
	})
	if err != nil {
		// A running kubelet would start the pods again, on volumes that are gone.
		ledger.End(err)
		return err
	}
	return n.run(ctx, client, ledger, request)
}

// Follow waits until no drain is running or about to, and shows it the report
// on the way. It returns the journal as it was left, if there is one.
func (n Node) Follow(ctx context.Context, show func(*report.Report)) (*drain.Journal, error) {
	for {
		running, err := n.Running(ctx)
		if err != nil {
			return nil, err
		}
		journal, err := n.State().Journal()
		if journal != nil && journal.Report.Outcome == report.Running {
			show(journal.Report)
		}
		if !running {
			return journal, err
		}
		if !wait.For(ctx, 250*time.Millisecond) {
			return nil, ctx.Err()
		}
	}
}

// Running reports whether a drain is under way.
func (n Node) Running(ctx context.Context) (running bool, err error) {
	if n.State().Draining() {
		return true, nil
	}
	// The worker has no lock while it starts, or starts again.
	err = n.withSystemd(ctx, func(ctx context.Context, manager *systemd.Manager) error {
		worker, err := manager.Status(ctx, WorkerUnit)
		running = worker.Live()
		return err
	})
	return running, err
}

// Resume starts kubelet again, which starts the pods.
func (n Node) Resume(ctx context.Context) error {
	if running, err := n.Running(ctx); err != nil {
		return err
	} else if running {
		return fmt.Errorf("%w: wait for it with 'gracebridge drain', then resume", ErrUnderWay)
	}
	if n.State().Unmounted() {
		return errors.New("the drain unmounted volumes, and a pod could now write to the bare directories: reboot the node")
	}
	if err := n.State().Forget(); err != nil {
		return err
	}
	return n.withSystemd(ctx, func(ctx context.Context, manager *systemd.Manager) error {
		return manager.Start(ctx, n.Config.KubeletUnit)
	})
}
