// Package daemon runs the long-lived parts of gracebridge side by side.
package daemon

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/encoding/protowire"

	"gracebridge/cri"
	"gracebridge/internal/config"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/daemon/metrics"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/trigger"
	"gracebridge/internal/node/host"
	"gracebridge/internal/wait"
	"gracebridge/shim"
)

// stopTimeout is how long calls in flight may take once the daemon must stop.
const stopTimeout = 10 * time.Second

// Daemon is one run of gracebridge serve.
type Daemon struct {
	Config config.Config
	Paths  config.Paths
	Log    logrus.FieldLogger
	// BadConfig is set if Config is a fallback.
	BadConfig bool
	Version   string
}

func (d Daemon) draining() bool { return journal.StoreAt(d.Paths).Draining() }

// Run serves until ctx is done.
func (d Daemon) Run(ctx context.Context) error {
	listener, endpoint, err := d.sockets(ctx)
	if err != nil {
		return err
	}
	runtime, err := cri.Dial(endpoint)
	if err != nil {
		return err
	}
	defer runtime.Close()

	rule := shim.Bridge{Policy: d.Config.Policy(), Log: d.Log}
	dropIns := bridge.DropIns{Dir: d.Paths.RuntimeUnits()}
	if err := dropIns.Check(); err != nil {
		d.Log.WithError(err).Warn("Cannot write drop-ins: scopes get their settings only if the runtime passes annotations on")
	} else {
		rule.DropIns = earlyDropIns{dropIns, d.Paths.Root}
		if err := dropIns.WritePrefix(rule.Policy); err != nil {
			d.Log.WithError(err).Warn("Cannot write the drop-in that orders sandboxes")
		}
	}

	measured := metrics.New(journal.HistoryAt(d.Paths), d.BadConfig)
	if address := string(d.Config.MetricsAddress); address != "" {
		stop, err := measured.Serve(address, func(ctx context.Context) error {
			_, err := host.Ping(ctx, runtime)
			return err
		})
		// A port that is taken is no reason to leave kubelet without its proxy.
		if err != nil {
			d.Log.WithError(err).Error("Cannot serve metrics")
		}
		defer stop()
	}

	var nriConnected, annotationsPass atomic.Bool
	failed := make(chan error, 1)
	if listener != nil {
		proxy := shim.NewProxy(rule, runtime, protowire.Number(d.Config.GracePeriodField))
		proxy.NRIConnected, proxy.AnnotationsPass = nriConnected.Load, annotationsPass.Load
		if d.Config.MetricsAddress != "" {
			proxy.Observe = measured.Proxied
		}
		go func() { failed <- proxy.Serve(listener) }()
		defer func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
			defer cancel()
			proxy.Shutdown(ctx)
		}()
		d.Log.WithField("listen", listener.Addr().String()).Info("Proxying")
	}

	var parts sync.WaitGroup
	defer parts.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	updated := wait.NewBell()
	assessor := &assessor{Daemon: d, runtime: runtime, metrics: measured, updated: updated}
	parts.Go(func() { assessor.run(ctx) })
	parts.Go(func() { assessor.serveReadiness(ctx) })
	if rule.DropIns != nil {
		repairer := &repairer{
			Daemon: d, runtime: runtime, dropIns: dropIns, metrics: measured, assessor: assessor,
			annotationsPass: &annotationsPass, changed: wait.NewBell(),
		}
		parts.Go(func() { repairer.run(ctx) })
	}
	parts.Go(func() { d.pruneReports(ctx) })
	parts.Go(func() { d.watchNotices(ctx, measured, updated) })
	parts.Go(func() { d.serveCluster(ctx, assessor, measured, updated) })
	if d.Config.Inhibit {
		parts.Go(func() { trigger.NewNode(d.Config, d.Paths, d.Log).Inhibit(ctx) })
	}
	if d.Config.NRI.Enabled {
		// Kubelet starts once we are ready, and the plugin should see its first pod.
		tried := make(chan struct{})
		connected := func(now bool) {
			nriConnected.Store(now)
			measured.NRIRegistered.Set(map[bool]float64{true: 1}[now])
		}
		parts.Go(func() { d.runNRI(ctx, rule, runtime, connected, sync.OnceFunc(func() { close(tried) })) })
		select {
		case <-tried:
		case <-time.After(nriStartWait):
		}
	}

	d.Log.WithField("runtime", endpoint).Info("Ready")
	return notifyUntil(ctx, failed)
}
