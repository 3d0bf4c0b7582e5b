package trigger

import (
	"context"
	"errors"
	"time"

	"gracebridge/cri"
	"gracebridge/internal/report"
	"gracebridge/internal/scope"
	"gracebridge/internal/survey"
	"gracebridge/internal/systemd"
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
	dropIns := scope.DropIns{Dir: n.Paths.RuntimeUnits()}
	node, runtimeErr := n.survey(ctx)

	// A container that outlived its kill must not be given its time all over again.
	survived := map[string]bool{}
	if journal, _ := n.State().Journal(); journal != nil {
		for _, pod := range journal.Report.Pods {
			for _, c := range pod.Containers {
				survived[c.ID] = c.Outcome == report.Survived
			}
		}
	}
	for i, e := range node.Entries {
		if survived[e.Container.GetId()] {
			node.Entries[i].Want.Timeout = n.Config.MinGracePeriod
		}
	}

	return systemd.With(ctx, n.Paths.Root, 2*systemdTimeout, func(ctx context.Context, manager *systemd.Manager) error {
		repair, err := dropIns.Repair(ctx, scope.Manager{Manager: manager}, node.Targets())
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
