package drain

import (
	"context"
	"slices"
	"time"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/drain/pod"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// cleanupAllowance is how long past its deadline a phase may hold up the next, to see its
// containers die, stop its sandboxes and release its volumes.
const cleanupAllowance = 30 * time.Second

// phase has what its pods need in order to end, and the time that they share.
type phase struct {
	window  journal.Window
	stopper pod.Stopper

	journal   *journal.Journal
	planner   plan.Planner
	inventory *inventory
	api       *apiServer
	releaser  *releaser
	volumes   Volumes
	// budgetWait limits the wait for a disruption budget, and releaseWait that for kubelet to release a pod.
	budgetWait, releaseWait time.Duration
}

func (a *attempt) newPhase(window journal.Window) *phase {
	return &phase{
		window: window, journal: a.Journal, planner: a.Planner, inventory: a.inventory, api: a.api, releaser: a.releaser, volumes: a.Volumes,
		budgetWait: a.DisruptionBudgetWait, releaseWait: a.VolumeTimeout + kubeletCleanup,
		stopper: pod.Stopper{
			Runtime: a.Runtime, Processes: a.Processes, Journal: a.Journal, Minimum: a.Planner.Minimum(), LastCall: a.Planner.LastCall(),
			Deadline: window.Deadline, LastCallBy: time.Now().Add(a.Planner.BeforeLastCall(time.Until(window.Deadline))),
		},
	}
}

// stopPhases ends the chosen pods, phase by phase.
func (a *attempt) stopPhases(ctx context.Context, pods *group, chosen func(journal.Pod) bool) error {
	for _, name := range a.Planner.Phases() {
		if err := a.stopPhase(ctx, pods, name, a.dueIn(name, chosen)); err != nil {
			return err
		}
	}
	request := a.Journal.Serving()
	// A pod that was reached only now still has the least time that any gets.
	left := max(request.End().Add(request.Patience(cleanupAllowance)).Sub(a.Journal.Now()), a.Planner.Minimum()+pollInterval)
	cleaning, cancel := context.WithTimeout(ctx, left)
	defer cancel()
	wait.All(cleaning, pods.all...)
	return ctx.Err()
}

func (a *attempt) stopPhase(ctx context.Context, pods *group, name string, due func() []journal.Pod) error {
	waiting := slices.DeleteFunc(due(), func(p journal.Pod) bool { return pods.started[p.SandboxID] })
	if len(waiting) == 0 && pods.awaited == len(pods.all) {
		return nil
	}
	waiting = slices.DeleteFunc(waiting, func(p journal.Pod) bool { return p.Stopped })
	a.letDaemonSetsServe(ctx, name, waiting)
	// A static pod may be the API server, or this node's way to it.
	if slices.ContainsFunc(waiting, func(p journal.Pod) bool { return p.Static }) {
		a.api.signOffEarly(ctx, time.Now().Add(a.Journal.Spare(a.Planner)))
	}

	window := a.Journal.BeginPhase(a.Planner, name, a.api.allowance())
	request := a.Journal.Serving()
	end := window.Deadline.Add(request.Patience(cleanupAllowance))
	// When the budget before a power cut ends, every pod that is left gets its signal.
	if request.Deadline.Set() {
		end = earlier(end, a.Journal.Time(request.BudgetEnd()))
	}
	within, cancel := context.WithDeadline(ctx, end)
	defer cancel()
	return pods.run(within, due, a.newPhase(window).endPod)
}

// dueIn returns a function that lists the chosen pods of a phase, and of the phases before it.
func (a *attempt) dueIn(name string, chosen func(journal.Pod) bool) func() []journal.Pod {
	phases := a.Planner.Phases()
	later := phases[slices.Index(phases, name)+1:]
	return func() []journal.Pod {
		state := a.Journal.State()
		return slices.DeleteFunc(state.Pods, func(p journal.Pod) bool {
			return slices.Contains(later, p.Phase) || state.Serving.Spares(p) || !chosen(p)
		})
	}
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
