package daemon

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/bridge/survey"
	"gracebridge/internal/node/daemon/metrics"
	"gracebridge/internal/node/doctor"
	"gracebridge/internal/node/drain/forecast"
	"gracebridge/internal/node/host"
	"gracebridge/internal/node/host/systemd"
	"gracebridge/internal/node/install"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/node/notice"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

const (
	// glanceInterval is how often the assessor looks for a reason to assess the node again.
	glanceInterval = 10 * time.Second
	// podsInterval is the least time between two assessments for the sake of pods, so that a rollout shares few writes.
	podsInterval = time.Minute
	// withdrawTimeout fits in the time that systemd gives the daemon to stop.
	withdrawTimeout = 13 * time.Second
)

// repairResult is what repair's latest pass has found.
type repairResult struct {
	containers []survey.Container
	// awaitsReload is set while a container is unprotected until a reload that we may not make.
	awaitsReload bool
}

// assessor keeps track of what the node can promise, for the Node object and the metrics.
type assessor struct {
	Daemon
	runtime *cri.Client
	metrics *metrics.Metrics
	// updated rings after each assessment.
	updated wait.Bell

	assessment atomic.Pointer[kube.Assessment]
	repaired   atomic.Pointer[repairResult]
	// ready is set if the node is protected, or lacks only a reload.
	ready atomic.Bool
	// podsChanged is set if a pod has come, gone or changed since the last assessment.
	podsChanged atomic.Bool
	// handlesSignal is by container ID.
	handlesSignal map[string]bool
}

// signs are cheap to read, and a change in any of them calls for an assessment at once.
type signs struct {
	drainRun, kubeletRun   string
	platform               plan.Platform
	repaired, awaitsReload bool
}

func (a *assessor) signs() signs {
	repaired := a.repaired.Load()
	return signs{
		drainRun: a.invocation(grace.DrainUnit), kubeletRun: a.invocation(a.Config.Machine().KubeletUnit),
		platform: notice.Platform(a.Config, a.Paths), repaired: repaired != nil, awaitsReload: repaired != nil && repaired.awaitsReload,
	}
}

func (a *assessor) noteRepair(containers []survey.Container, awaitsReload bool) {
	same := func(x, y survey.Container) bool { return x.ID == y.ID && x.Protected == y.Protected }
	before := a.repaired.Swap(&repairResult{containers, awaitsReload})
	if before != nil && !slices.EqualFunc(before.containers, containers, same) {
		a.podsChanged.Store(true)
	}
}

func (a *assessor) latest() kube.Assessment {
	if assessment := a.assessment.Load(); assessment != nil {
		return *assessment
	}
	return kube.Assessment{}
}

func (a *assessor) run(ctx context.Context) {
	var seen signs
	var last, next time.Time
	// Repair's first pass takes a moment, and the condition is unknown without it.
	for wait.For(ctx, time.Second); ctx.Err() == nil; wait.For(ctx, glanceInterval) {
		now := a.signs()
		duePods := a.podsChanged.Load() && time.Since(last) > podsInterval
		due := now != seen || time.Now().After(next) || duePods
		if !due || a.draining() {
			continue
		}
		a.podsChanged.Store(false)
		err := systemd.With(ctx, a.Paths.Root, time.Minute, a.assess)
		if assessment := a.latest(); err != nil && ctx.Err() == nil {
			assessment.Verdict = doctor.Condition(doctor.Facts{Units: doctor.Fact[doctor.Units]{Err: err}})
			a.assessment.Store(&assessment)
			a.ready.Store(false)
		}
		last, next = time.Now(), time.Now().Add(nodeapi.Heartbeat)
		if now != seen || err != nil || a.latest().Verdict.Status != corev1.ConditionTrue {
			next = time.Now().Add(forecast.KubeletSettles)
		}
		seen = now
		a.updated.Ring()
	}
}

// assess fails only if systemd does not answer.
func (a *assessor) assess(ctx context.Context, manager *systemd.Manager) error {
	// A shutdown stops our units, and the promise holds again after the boot.
	shutdown, err := manager.Shutdown(ctx)
	if err != nil || shutdown.Queued() {
		return err
	}
	drain, drainErr := manager.Status(ctx, grace.DrainUnit)
	kubelet, kubeletErr := manager.Status(ctx, a.Config.Machine().KubeletUnit)
	if err := errors.Join(drainErr, kubeletErr); err != nil {
		return err
	}
	assessment := a.latest()
	switch {
	case !drain.Active() && !drain.Starting():
		assessment.Known, assessment.Drains, assessment.Limits = true, false, forecast.Limits(ctx, a.Config, a.Paths)
	// While kubelet is down its own graceful shutdown cannot be seen, and the promise would be too large.
	case kubelet.Active() || !kubelet.Exists:
		assessment.Known, assessment.Drains, assessment.Limits = true, true, forecast.Limits(ctx, a.Config, a.Paths)
	default:
		assessment.Limits.Platform = notice.Platform(a.Config, a.Paths)
	}

	facts := doctor.GatherEssentials(ctx, a.Config, a.Paths, doctor.Fact[doctor.Systemd]{Value: bridge.Manager{Manager: manager}})
	facts.Installed = install.Recall(a.Paths)
	facts.Pods.Value, facts.Pods.Err = forecast.Sketch(ctx, a.runtime, a.Config, a.Paths, a.Config.ShutdownGracePeriod, assessment.Limits)
	facts.Containers.Err = errors.New("the daemon has not been able to look at the containers' scopes")
	if repaired := a.repaired.Load(); repaired != nil {
		facts.Containers, assessment.AwaitsReload = doctor.Fact[[]survey.Container]{Value: repaired.containers}, repaired.awaitsReload
	}
	assessment.Verdict, assessment.Summary, assessment.Faults = doctor.Condition(facts), "", nil
	if next := facts.Pods.Value; facts.Pods.Err == nil {
		summary := nodeapi.Summarise(a.Version, a.Config, next.Live, next.Limits, next.Plan)
		summary.Mode = facts.Installed.Mode
		assessment.Summary, assessment.Faults = summary.Encode(), a.findFaults(ctx, &next)
		a.metrics.Planned(next.Plan)
	}
	a.assessment.Store(&assessment)
	diagnosis := doctor.Diagnose(facts)
	a.ready.Store(diagnosis.Protected || diagnosis.ProtectedAfterReload)
	return nil
}

// invocation returns an ID that is new each time a unit starts, or "" if it is not running.
func (d Daemon) invocation(unit grace.Unit) string {
	id, _ := os.Readlink(d.Paths.Host("/run/systemd/units/invocation:" + string(unit)))
	return id
}

// withdrawIfStopped takes the promise off the Node if the daemon is not coming back,
// because nothing would keep it true from then on.
func (d Daemon) withdrawIfStopped(ctx context.Context) {
	ctx = context.WithoutCancel(ctx)
	err := systemd.With(ctx, d.Paths.Root, withdrawTimeout, func(ctx context.Context, manager *systemd.Manager) error {
		own, err := manager.Status(ctx, host.DaemonUnit)
		if err != nil || own.Job != "stop" {
			return err
		}
		if shutdown, err := manager.Shutdown(ctx); err != nil || shutdown.Queued() && manager.Enabled(ctx, host.DaemonUnit) {
			return err
		}
		cluster, err := kube.Connect(d.Config, d.Paths)
		if err == nil {
			err = cluster.WithdrawPromise(ctx)
		}
		if err != nil && !errors.Is(err, kube.ErrNoKubeconfig) {
			d.Log.WithError(err).Warnf("The Node keeps its label %s, which may no longer be true", nodeapi.GraceLabel)
		}
		return nil
	})
	if err != nil {
		d.Log.WithError(err).Debug("Cannot tell whether the daemon will be started again")
	}
}
