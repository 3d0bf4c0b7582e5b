package trigger

import (
	"context"
	"errors"
	"slices"
	"time"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/bridge"
	"gracebridge/internal/bridge/survey"
	"gracebridge/internal/drain"
	"gracebridge/internal/node/systemd"
)

// SettleScopes is the last step of a shutdown's drain. It gives the scopes that
// are left the settings that they lack, with the shutdown's one reload.
//
// It comes after the drain, which mostly leaves it nothing to do, because a
// reload stalls runc and can take away a GPU that a checkpoint is still using.
func (n Node) SettleScopes(ctx context.Context) error {
	if shutdown, err := n.shutdown(ctx); err != nil || shutdown == systemd.NoShutdown {
		return err
	}
	defer n.exitAfter(0)()
	dropIns := bridge.DropIns{Dir: n.Paths.RuntimeUnits()}
	node, runtimeErr := n.survey(ctx)

	targets := node.Targets()
	if journal, _ := n.State().Journal(); journal != nil && journal.Binds(drain.Uptime(), n.kubeletStarted(ctx)) {
		targets = cutToWhatIsLeft(targets, journal, drain.Uptime(), n.Config.Policy())
	}

	return systemd.With(ctx, n.Paths.Root, 2*systemdTimeout, func(ctx context.Context, manager *systemd.Manager) error {
		repair, err := dropIns.Repair(ctx, bridge.Manager{Manager: manager}, targets)
		pending := len(repair.Differing) > 0
		if runtimeErr != nil {
			// Without the runtime there is nothing to compare the drop-ins with.
			written, _ := dropIns.List()
			pending = len(written) > 0
		}
		if !pending {
			return err
		}
		n.Log.Info("Reloading systemd for the scopes that are left")
		return errors.Join(err, manager.Reload(ctx))
	})
}

// cutToWhatIsLeft keeps systemd from giving a container that the drain began on
// its time all over again. It needs nothing of the runtime, not even its kind:
// a target whose scope is not running is passed over.
func cutToWhatIsLeft(targets []bridge.Target, journal *drain.Journal, now time.Duration, policy grace.Policy) []bridge.Target {
	var cut []bridge.Target
	replaced := map[grace.Unit]bool{}
	for _, pod := range journal.Report.Pods {
		sandbox, _ := grace.ParseID(pod.SandboxID)
		for _, c := range pod.Containers {
			id, err := grace.ParseID(c.ID)
			if err != nil || c.ExitCode != nil {
				continue
			}
			left := grace.Period{Duration: time.Duration(c.Began+c.Allowance) - (now - journal.Origin), Source: grace.Field}
			for _, runtime := range []grace.Runtime{grace.Containerd, grace.CRIO} {
				cut = append(cut, bridge.Target{Unit: runtime.Scope(id), Want: policy.Settings(runtime, left, sandbox)})
				replaced[runtime.Scope(id)] = true
			}
		}
	}
	return append(slices.DeleteFunc(targets, func(t bridge.Target) bool { return replaced[t.Unit] }), cut...)
}

func (n Node) survey(ctx context.Context) (survey.Survey, error) {
	client, err := cri.Dial(n.endpoint())
	if err != nil {
		return survey.Survey{}, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return survey.Take(ctx, client, n.Config.Policy())
}
