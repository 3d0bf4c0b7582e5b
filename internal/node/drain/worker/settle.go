package worker

import (
	"context"
	"errors"
	"slices"
	"time"

	"gracebridge/grace"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/bridge/survey"
	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/host"
)

// SettleScopes runs after a shutdown's drain. It writes drop-ins for the scopes that
// are still running with the wrong settings, and reloads systemd if there are any.
//
// It does not run before the drain, because a reload stalls runc, and can take
// away a GPU that a checkpoint is still using.
func (w Worker) SettleScopes(ctx context.Context) error {
	if shutdown, err := w.Shutdown(ctx); err != nil || !shutdown.Queued() {
		return err
	}
	defer exitPast(func() time.Time { return time.Time{} })()
	dropIns := bridge.DropIns{Dir: w.Paths.RuntimeUnits()}
	running, runtimeErr := w.survey(ctx)

	targets := running.Targets()
	if state, _ := w.Store.Load(); state.Current(w.Starts(ctx)) {
		targets = cutToWhatIsLeft(targets, state.Pods, w.Clock.Now(), w.Config.Policy())
	}

	return w.WithSystemd(ctx, 2*SystemdTimeout, func(ctx context.Context, manager Systemd) error {
		repair, err := dropIns.Repair(ctx, manager, targets)
		pending := len(repair.Differing) > 0
		if runtimeErr != nil {
			// Without the runtime there is nothing to compare the drop-ins with.
			written, _ := dropIns.List()
			pending = len(written) > 0
		}
		if !pending {
			return err
		}
		w.Log.Info("Reloading systemd for the scopes that are left")
		return errors.Join(err, manager.Reload(ctx))
	})
}

// cutToWhatIsLeft shortens the timeout of each container that the drain has signalled,
// so that systemd does not give it its time all over again. The runtime may be dead,
// so it names a scope of each kind. Repair passes over those that are not running.
func cutToWhatIsLeft(targets []bridge.Target, pods []journal.Pod, now clock.Instant, policy grace.Policy) []bridge.Target {
	var cut []bridge.Target
	replaced := map[grace.Unit]bool{}
	for _, pod := range pods {
		var sandbox grace.ID
		for _, id := range pod.Sandboxes {
			sandbox, _ = grace.ParseID(id)
		}
		for _, c := range pod.Containers {
			id, err := grace.ParseID(c.ID)
			if err != nil || c.Signal == nil || c.Exited() {
				continue
			}
			left := grace.Period{Duration: c.Signal.KillAt.Sub(now), Source: grace.Field}
			for _, runtime := range []grace.Runtime{grace.Containerd, grace.CRIO} {
				cut = append(cut, bridge.Target{Unit: runtime.Scope(id), Want: policy.Settings(runtime, left, sandbox)})
				replaced[runtime.Scope(id)] = true
			}
		}
	}
	return append(slices.DeleteFunc(targets, func(t bridge.Target) bool { return replaced[t.Unit] }), cut...)
}

func (w Worker) survey(ctx context.Context) (survey.Survey, error) {
	client, err := host.DialRuntime(ctx, w.Config, w.Paths)
	if err != nil {
		return survey.Survey{}, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return survey.Take(ctx, client, w.Config.Policy())
}
