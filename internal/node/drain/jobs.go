package drain

import (
	"context"
	"fmt"
	"sync"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// fail keeps a pod that was cut off from passing for a success. If the API server does not take that in time, it
// removes the containers that exited 0. Kubelet then finds no exit status, which it takes for a failure.
func (p *phase) fail(ctx context.Context, pod journal.Pod) {
	if w := p.conclude(ctx, pod); w != nil {
		limited, cancel := context.WithTimeout(ctx, p.api.timeout)
		defer cancel()
		p.api.awaitWhileAnswering(limited, w.done)
	}
	for _, c := range pod.Containers {
		if !c.CutOff() || p.Journal.Pod(pod.UID).Concluded || ctx.Err() != nil {
			continue
		}
		if err := p.Runtime.Remove(ctx, c.ID); err != nil {
			p.Journal.Note(fmt.Sprintf("%s/%s was interrupted, and may yet be reported as a success: %.200s", pod.Namespace, pod.Name, err))
		}
	}
}

// failAtExit fails an interrupted pod the moment its last container exits, if kubelet is running.
//
// If kubelet sees an exit 0 before it sees the phase Failed, it writes Succeeded over that. The runtime
// tells kubelet and the drain of an exit at the same time, so the drain watches the process itself.
func (p *phase) failAtExit(ctx context.Context, ref plan.Ref) (stop func()) {
	if !p.Journal.KubeletRuns() || !p.routes.describe(ref).RunsToCompletion() {
		return func() {}
	}
	watching, cancel := context.WithCancel(ctx)
	var exits []<-chan struct{}
	for _, c := range p.Journal.Pod(ref.UID).Containers {
		if !c.Exited() && !c.Debugger {
			exits = append(exits, p.Processes.Exit(watching, c.ID))
		}
	}
	var watcher sync.WaitGroup
	watcher.Go(func() {
		// A pod that stays is to start again if its exit code is not 0.
		if wait.All(watching, exits...) && p.Journal.Pod(ref.UID).Interrupted() && p.routes.of(ref) != plan.Stays {
			p.api.failWithoutExitCodes(ref)
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}
}
