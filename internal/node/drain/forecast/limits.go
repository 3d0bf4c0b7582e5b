package forecast

import (
	"context"
	"fmt"
	"time"

	"gracebridge/internal/config"
	"gracebridge/internal/node/host"
	"gracebridge/internal/node/host/systemd"
	"gracebridge/internal/node/notice"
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
	if pid, held := kubeletsInhibitor(ctx, paths); held {
		limits.Kubelet, limits.KubeletUnread = host.KubeletShutdownIn(paths, pid)
	} else if kubelet, _ := host.FindKubelet(paths); kubelet != nil && time.Since(kubelet.Started) < KubeletSettles {
		limits.Kubelet = kubelet.ShutdownLevels()
	}
	if limits.KubeletUnread != nil {
		limits.KubeletUnread = fmt.Errorf("kubelet's own graceful shutdown goes first, and the time that it gives pods cannot be read: %w", limits.KubeletUnread)
	}
	return limits
}

func kubeletsInhibitor(ctx context.Context, paths config.Paths) (pid int, held bool) {
	logind, err := systemd.ConnectLogind(ctx, paths.Root)
	if err != nil {
		return 0, false
	}
	defer logind.Close()
	pid, held, _ = logind.Delayer(ctx, "kubelet")
	return pid, held
}
