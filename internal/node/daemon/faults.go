package daemon

import (
	"context"
	"slices"
	"time"

	"gracebridge/internal/node/drain/forecast"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
)

// findFaults returns the value of nodeapi.FaultsAnnotation for each pod that can be judged, by its UID. A
// program that is starting has no signal handlers yet, so a pod must be ready, and must have run for a while.
func (a *assessor) findFaults(ctx context.Context, next *forecast.Forecast) map[string]string {
	young := map[string]bool{}
	for _, pod := range next.Listed {
		for _, c := range pod.Running() {
			young[c.GetId()] = time.Since(time.Unix(0, c.GetCreatedAt())).Abs() < nodeapi.SettleTime
		}
	}
	// A container that handles its signal is not looked at again.
	inspected := next.InspectSignals(ctx, a.runtime, a.Paths, func(id string) bool { return !young[id] && !a.handlesSignal[id] })
	unknown := func(c plan.Container) bool { return !inspected[c.ID] && !a.handlesSignal[c.ID] }
	faults, handles, planned := map[string]string{}, map[string]bool{}, next.Plan.ByUID()
	for _, pod := range next.Live {
		switch {
		case slices.ContainsFunc(pod.Containers, func(c plan.Container) bool { return young[c.ID] }):
			a.podsChanged.Store(true)
		case pod.Ready && !pod.Static && len(pod.Containers) > 0 && !slices.ContainsFunc(pod.Containers, unknown):
			faults[pod.UID] = nodeapi.FaultsIn(planned[pod.UID]).Encode()
			for _, c := range pod.Containers {
				handles[c.ID] = !c.IgnoresStopSignal
			}
		}
	}
	a.handlesSignal = handles
	return faults
}
