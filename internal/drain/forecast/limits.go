package forecast

import (
	"context"
	"time"

	"gracebridge/internal/config"
	"gracebridge/internal/node"
	"gracebridge/internal/node/systemd"
	"gracebridge/internal/notice"
	"gracebridge/internal/plan"
)

// KubeletSettles is how long after its start kubelet may take to get its inhibitor.
const KubeletSettles = time.Minute

// Limits finds out what would end a pod's time at a shutdown, besides the budget.
func Limits(ctx context.Context, c config.Config, paths config.Paths) plan.Limits {
	limits := plan.Limits{ForcedAfter: systemd.DefaultForcedAfter, Platform: notice.Platform(c, paths)}
	_ = systemd.With(ctx, paths.Root, 30*time.Second, func(ctx context.Context, manager *systemd.Manager) error {
		limits.ForcedAfter = manager.ForcedAfter(ctx)
		return nil
	})
	// Kubelet's graceful shutdown does nothing unless kubelet holds an inhibitor.
	if kubelet, _ := node.FindKubelet(paths); kubelet != nil && len(kubelet.ShutdownLevels()) > 0 &&
		(time.Since(kubelet.Started) < KubeletSettles || kubeletInhibits(ctx, paths)) {
		limits.Kubelet = kubelet.ShutdownLevels()
	}
	return limits
}

func kubeletInhibits(ctx context.Context, paths config.Paths) bool {
	logind, err := systemd.ConnectLogind(ctx, paths.Root)
	if err != nil {
		return false
	}
	defer logind.Close()
	held, _ := logind.Delays(ctx, "kubelet")
	return held
}
