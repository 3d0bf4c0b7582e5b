package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/host"
	"gracebridge/internal/wait"
)

const (
	kubeletStartTimeout = 90 * time.Second
	// kubeletSteady is how long it must have stayed up: it serves /healthz for a
	// moment before some of the checks that make it exit.
	kubeletSteady = 5 * time.Second
)

// reconfigureKubelet changes kubelet's files, and restarts it unless it was stopped.
// Its containers keep running.
func (in *Installer) reconfigureKubelet(ctx context.Context, t transition) error {
	unit := t.record.KubeletUnit
	if err := t.kubelet.apply(); err != nil {
		return err
	}
	for _, c := range t.kubelet {
		in.say("Changed kubelet's settings in %s", c.path)
	}
	if stale, _ := in.systemd.NeedsReload(ctx, unit); stale {
		if bridge.MayReloadLive(t.config, in.Paths) {
			if err := in.systemd.Reload(ctx); err != nil {
				return err
			}
		} else if t.kubelet.touchUnits() {
			return errors.New("kubelet's unit has changed, and liveReload forbids a reload: " +
				"run 'systemctl daemon-reload' when that is safe, and then run this command again")
		}
	}
	// One that has failed may have done so because of us. One that was stopped stays so.
	status, err := in.systemd.Status(ctx, unit)
	if err != nil || status.State == "inactive" {
		return err
	}
	// Kubelet starts after the daemon. Calls left waiting on the socket would start a
	// failing one again and again, and kubelet's turn would never come.
	if daemon, _ := in.systemd.Status(ctx, host.DaemonUnit); t.record.Mode != Proxy && !daemon.Active() {
		if err := in.stop(ctx, host.SocketUnit); err != nil {
			return err
		}
	}
	in.say("Restarting %s", unit)
	if err := in.systemd.Restart(ctx, unit); err != nil {
		return err
	}
	return in.awaitKubelet(ctx, t)
}

func (in *Installer) awaitKubelet(ctx context.Context, t transition) error {
	ctx, cancel := context.WithTimeout(ctx, kubeletStartTimeout)
	defer cancel()
	unit := t.record.KubeletUnit
	var healthySince time.Time
	var lastRestarts uint32
	for {
		restarts, _ := in.systemd.Restarts(ctx, unit)
		kubelet, _ := host.FindKubelet(in.Paths)
		problem := healthz(ctx, kubelet)
		switch {
		case restarts >= 3:
			problem = errors.New("it keeps exiting")
			cancel()
		case problem != nil || restarts != lastRestarts:
			healthySince, lastRestarts = time.Time{}, restarts
		case healthySince.IsZero():
			healthySince = time.Now()
		case time.Since(healthySince) < kubeletSteady:
		case len(t.record.KubeletFiles) > 0 && host.IsProxy(kubelet.Endpoint(), t.config, in.Paths) != (t.record.Mode == Proxy):
			return fmt.Errorf("kubelet came up with the endpoint %s, which something else sets", kubelet.ContainerRuntimeEndpoint)
		case t.record.ReplaceKubeletShutdown && len(kubelet.ShutdownLevels()) > 0:
			return fmt.Errorf("kubelet came up with its graceful shutdown on: something writes it to %v again", kubelet.ShutdownFiles)
		default:
			return nil
		}
		if !wait.For(ctx, time.Second) {
			return fmt.Errorf("kubelet did not come up healthy: %w; see journalctl -u %s", cmp.Or(problem, ctx.Err()), unit)
		}
	}
}

// healthz has nothing to ask of a kubelet whose port is off.
func healthz(ctx context.Context, kubelet *host.Kubelet) error {
	if kubelet == nil {
		return errors.New("it is not running")
	}
	if kubelet.HealthzPort == 0 {
		return nil
	}
	address := kubelet.HealthzBindAddress
	if net.ParseIP(address).IsUnspecified() {
		address = "localhost"
	}
	url := "http://" + net.JoinHostPort(address, strconv.Itoa(kubelet.HealthzPort)) + "/healthz"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("its /healthz says %s", response.Status)
	}
	return nil
}
