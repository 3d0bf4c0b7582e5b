package daemon

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/bridge/survey"
	"gracebridge/internal/node/daemon/metrics"
	"gracebridge/internal/node/host/systemd"
	"gracebridge/internal/wait"
)

const (
	// repairSettle lets a burst of starts share a pass.
	repairSettle = time.Second
	// repairFollowUp is for a scope that came before its runtime listed it.
	repairFollowUp = 10 * time.Second
	repairInterval = 5 * time.Minute
	repairTimeout  = 2 * time.Minute
)

// repairer keeps the running containers' scopes in line with the rule.
type repairer struct {
	Daemon
	runtime *cri.Client
	dropIns bridge.DropIns
	metrics *metrics.Metrics

	assessor *assessor
	// annotationsPass is for the proxy. It is read again whenever every scope is.
	annotationsPass *atomic.Bool

	// changed rings when a container may have come or gone.
	changed wait.Bell

	// right has the scopes that a quick pass need not read again.
	right map[grace.Unit]bridge.State
	// lacked is a container that had no scope at the last pass.
	lacked     string
	sayNoScope sync.Once
	lastError  string
}

func (r *repairer) run(ctx context.Context) {
	reconnected := wait.NewBell()
	go r.watchScopes(ctx, r.changed)
	go r.watchRuntime(ctx, reconnected)

	slow := time.NewTicker(repairInterval)
	defer slow.Stop()
	for again := true; ; {
		var followUp <-chan time.Time
		if failed := r.report(ctx, r.pass(ctx)); failed || again {
			followUp = time.After(repairFollowUp)
		}
		again = false
		select {
		case <-r.changed:
			again = true
			wait.For(ctx, repairSettle)
		case <-followUp:
		case <-reconnected:
			r.right = nil
		case <-slow.C:
			r.right = nil
		case <-ctx.Done():
			return
		}
	}
}

// report logs an error unless it is the same as the last.
func (r *repairer) report(ctx context.Context, err error) bool {
	if err == nil || ctx.Err() != nil {
		r.lastError = ""
		return false
	}
	r.metrics.RepairErrors.Inc()
	if err.Error() != r.lastError {
		r.Log.WithError(err).Warn("Cannot repair scopes; will try again")
	}
	r.lastError = err.Error()
	return true
}

func (r *repairer) pass(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, repairTimeout)
	defer cancel()
	connection, err := systemd.Connect(ctx, r.Paths.Root)
	if err != nil {
		return err
	}
	defer connection.Close()
	manager := bridge.Manager{Manager: connection}
	if shutdown, err := manager.Shutdown(ctx); err != nil || shutdown.Queued() || r.draining() {
		return err
	}
	node, err := survey.Take(ctx, r.runtime, r.Config.Policy())
	if err != nil {
		return err
	}
	if r.right == nil {
		r.annotationsPass.Store(passesAnnotations(ctx, r.runtime))
	}
	if err := r.dropIns.RemoveOrphans(node.Runtime, node.Known); err != nil {
		r.Log.WithError(err).Warn("Cannot remove orphaned drop-ins")
	}

	states := map[grace.Unit]bridge.State{}
	unread := slices.DeleteFunc(node.Targets(), func(t bridge.Target) bool {
		state, known := r.right[t.Unit]
		if known {
			states[t.Unit] = state
		}
		return known
	})
	r.right = maps.Clone(states)
	repair, writeErr := r.dropIns.Repair(ctx, manager, unread)
	if repair.States == nil {
		return writeErr
	}
	maps.Copy(states, repair.States)
	for _, unit := range repair.Right {
		r.right[unit] = states[unit]
	}
	if repair.Written > 0 {
		r.Log.WithField("scopes", repair.Written).Info("Wrote drop-ins for scopes that differed")
	}
	rows := node.Judge(states, repair.DrainActive, r.dropIns, nil)
	r.metrics.Repaired(repair, rows)
	r.noteMissingScopes(rows)

	urgent := !repair.Urgent.IsZero()
	awaitsReload := urgent && !bridge.MayReloadLive(r.Config, r.Paths)
	r.assessor.noteRepair(rows, awaitsReload)
	if urgent && !awaitsReload {
		reloaded, err := bridge.Reloader{Dir: r.Paths.RunDir()}.Reload(ctx, manager, repair.Urgent)
		if err != nil {
			return err
		}
		if reloaded {
			r.metrics.Reloads.Inc()
			// To read what the reload did.
			r.changed.Ring()
			r.Log.WithField("scopes", len(repair.Differing)).Info("Reloaded systemd to apply drop-ins")
		}
	}
	return writeErr
}

func (r *repairer) noteMissingScopes(rows []survey.Container) {
	i := slices.IndexFunc(rows, func(row survey.Container) bool { return row.State == survey.NoScope })
	if i < 0 {
		return
	}
	// One that has only just exited has no scope either, so wait to see it again.
	if r.lacked == rows[i].ID {
		r.sayNoScope.Do(func() {
			r.Log.Warn("A container has no systemd scope, as with the cgroupfs driver or a VM runtime: only the drain protects it")
		})
	}
	r.lacked = rows[i].ID
}
