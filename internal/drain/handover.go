package drain

import (
	"context"
	"slices"
	"time"

	"gracebridge/internal/drain/journal"
	"gracebridge/internal/plan"
)

// handOver ends the phase's pods with kubelet running, so that kubelet releases their volumes
// and reports their end. It returns when kubelet can do no more, or the other pods need their time.
func (p *phase) handOver(ctx context.Context) error {
	if p.kubelet.toldToStop {
		return nil
	}
	// No later step would see to the containers that a drain which only hands over is stopping.
	if p.journal.Serving().OnlyHandOver {
		defer func() {
			for _, done := range p.begun {
				<-done
			}
		}()
	}
	for first := true; ctx.Err() == nil; first = false {
		if err := p.pods.take(ctx); err != nil {
			return err
		}
		due := p.due()
		if first {
			p.resume(ctx, due)
		}
		if first && !slices.ContainsFunc(due, p.couldUseKubelet) || p.pods.runtime.Dead() {
			return nil
		}
		if !p.kubelet.up(ctx) {
			if ctx.Err() == nil && p.journal.KubeletRuns() {
				p.journal.Note("Kubelet does not answer, so it cannot end pods or release their volumes")
			}
			return ctx.Err()
		}
		if p.startClock(); first && !p.hasTimeForKubelet(due) {
			p.journal.Note("The phase " + p.name + " has no time to let kubelet end some pods first, so the drain stops them all at once")
			return nil
		}
		left, busy := p.advance(ctx, due)
		if !busy || time.Now().After(p.kubeletMustStop(left)) {
			return nil
		}
		p.pause(ctx)
	}
	return ctx.Err()
}

// resume goes on with the containers that an earlier process was stopping for this request.
// Their time is running, so they cannot wait for kubelet to answer.
func (p *phase) resume(ctx context.Context, due []journal.Pod) {
	request := p.journal.Serving().ScheduleID()
	for _, next := range due {
		next.Containers = slices.DeleteFunc(slices.Clone(next.Containers), func(c journal.Container) bool {
			return c.Exited() || c.Time == nil || c.Time.Request != request || c.Time.Kubelet > 0 || p.work.started(c.ID)
		})
		if len(next.Containers) > 0 {
			p.startClock()
			p.stopContainers(ctx, next)
		}
	}
}

// needsKubeletStopped reports whether the drain must go on from here without kubelet.
func (p *phase) needsKubeletStopped() bool {
	switch request := p.journal.Serving(); {
	case request.OnlyHandOver:
		return false
	case request.Aborting:
		return p.kubelet.toldToStop || slices.ContainsFunc(p.due(), func(next journal.Pod) bool { return !allExited(next.Containers) })
	default:
		return p.kubelet.toldToStop || p.last() || len(p.due()) > 0 || !p.cluster.usable()
	}
}

func (p *phase) couldUseKubelet(next journal.Pod) bool {
	return p.cluster.route(next) == plan.Terminating || !p.waitsForKubeletToStop(next) && p.cluster.usable()
}

// waitsForKubeletToStop reports whether a running kubelet would interfere with the pod's end.
func (p *phase) waitsForKubeletToStop(next journal.Pod) bool {
	route := p.cluster.route(next)
	return route == plan.Stays || next.Probed && (route == plan.Ends || route == plan.MovesOnceStopped)
}

func (p *phase) afterKubelet(due []journal.Pod) []journal.Pod {
	return slices.DeleteFunc(slices.Clone(due), func(next journal.Pod) bool { return !p.waitsForKubeletToStop(next) })
}

// hasTimeForKubelet reports whether the pods that kubelet would end, and after them the
// pods that stay, fit in the phase. Kubelet would start those again if it were still running.
func (p *phase) hasTimeForKubelet(due []journal.Pod) bool {
	stayers := p.afterKubelet(due)
	return p.need(stayers...) == 0 || p.journal.Serving().OnlyHandOver ||
		time.Until(p.kubeletMustStop(stayers)) >= p.need(p.withRoute(due, plan.Moves, plan.Terminating)...)
}

// kubeletMustStop returns the latest time that leaves these pods theirs, once kubelet has been stopped.
func (p *phase) kubeletMustStop(left []journal.Pod) time.Time {
	if need := p.need(left...); need > 0 && !p.journal.Serving().OnlyHandOver {
		return p.spareEnd.Add(-need).Add(-kubeletStop)
	}
	return p.spareEnd
}

// need returns how long these pods can take that the drain has not begun to stop itself.
func (p *phase) need(pods ...journal.Pod) (need time.Duration) {
	for _, next := range pods {
		for _, c := range next.Containers {
			if !c.Exited() && !p.work.started(c.ID) {
				need = max(need, p.planner.Need(c.Asked))
			}
		}
	}
	return need
}

func (p *phase) withRoute(pods []journal.Pod, routes ...plan.Route) []journal.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(next journal.Pod) bool { return !slices.Contains(routes, p.cluster.route(next)) })
}

// advance takes each pod a step further with kubelet's help. It returns the pods
// that cannot go that way, and whether any other is still under way.
func (p *phase) advance(ctx context.Context, due []journal.Pod) (left []journal.Pod, busy bool) {
	if p.cluster.usable() {
		// The Job controller must see the disruption before it sees the failure.
		p.cluster.withdraw(ctx, slices.DeleteFunc(p.withRoute(due, plan.Ends, plan.MovesOnceStopped), p.waitsForKubeletToStop))
	}
	latest := p.kubeletMustStop(p.afterKubelet(due))
	for _, next := range due {
		switch state := p.throughKubelet(ctx, next, latest); {
		case state == ending || state == awaitingCluster && p.cluster.usable():
			busy = true
		case state != handedOver:
			left = append(left, next)
		}
	}
	return left, busy
}
