package daemon

import (
	"context"
	"slices"
	"sync"
	"time"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/scope"
	"gracebridge/internal/survey"
	"gracebridge/internal/systemd"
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
	dropIns scope.DropIns

	// right has the scopes that a quick pass need not read again.
	right map[grace.Unit]bool
	// lacked is a container that had no scope at the last pass.
	lacked     grace.Unit
	sayNoScope sync.Once
	lastError  string
}

func (r *repairer) run(ctx context.Context) {
	started, reconnected := make(chan struct{}, 1), make(chan struct{}, 1)
	go r.watchScopes(ctx, started)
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
		case <-started:
			again = true
			sleep(ctx, repairSettle)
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
	manager := scope.Manager{Manager: connection}
	if shutdown, err := manager.Shutdown(ctx); err != nil || shutdown != systemd.NoShutdown || r.node().State().Draining() {
		return err
	}
	node, err := survey.Take(ctx, r.runtime, r.Config.Policy())
	if err != nil {
		return err
	}
	if err := r.dropIns.RemoveOrphans(node.Runtime, node.Known); err != nil {
		r.Log.WithError(err).Warn("Cannot remove orphaned drop-ins")
	}

	right := map[grace.Unit]bool{}
	unread := slices.DeleteFunc(node.Targets(), func(t scope.Target) bool {
		right[t.Unit] = r.right[t.Unit]
		return r.right[t.Unit]
	})
	repair, writeErr := r.dropIns.Repair(ctx, manager, unread)
	for _, unit := range repair.Right {
		right[unit] = true
	}
	r.right = right
	if repair.Written > 0 {
		r.Log.WithField("scopes", repair.Written).Info("Wrote drop-ins for scopes that differed")
	}
	if writeErr == nil {
		r.noteMissingScopes(node, repair)
	}

	if !repair.Urgent.IsZero() && r.Config.MayReloadLive(r.Paths) {
		reloaded, err := scope.Reloader{Dir: r.Paths.RunDir()}.Reload(ctx, manager, repair.Urgent)
		if err != nil {
			return err
		}
		if reloaded {
			r.Log.WithField("scopes", len(repair.Differing)).Info("Reloaded systemd to apply drop-ins")
		}
	}
	return writeErr
}

func (r *repairer) noteMissingScopes(node survey.Survey, repair scope.Repair) {
	for _, e := range node.Entries {
		if !e.Running() || r.right[e.Unit] || slices.Contains(repair.Differing, e.Unit) {
			continue
		}
		// One that has only just exited has no scope either.
		if r.lacked == e.Unit {
			r.sayNoScope.Do(func() {
				r.Log.Warn("A container has no systemd scope, as with the cgroupfs driver or a VM runtime: only the drain protects it")
			})
		}
		r.lacked = e.Unit
		return
	}
}
