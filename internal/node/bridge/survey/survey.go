// Package survey lists the runtime's containers with the settings that their scopes should have.
package survey

import (
	"context"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/node/bridge"
)

// Entry is a container or a sandbox that may have a scope.
type Entry struct {
	bridge.Target
	Pod cri.Pod
	// Container is nil for the sandbox.
	Container *runtimeapi.Container
	Period    grace.Period
	// Warning says what is wrong with the grace period, if anything is.
	Warning error
}

// Running reports whether this is a container that has started.
func (e Entry) Running() bool {
	return e.Container.GetState() == runtimeapi.ContainerState_CONTAINER_RUNNING
}

// Survey is a node at one moment.
type Survey struct {
	Runtime grace.Runtime
	Entries []Entry
	// Known has the scope's name of everything that the runtime lists, in any state.
	Known map[grace.Unit]bool
}

// Take lists the containers and sandboxes that the runtime has now.
func Take(ctx context.Context, client *cri.Client, policy grace.Policy) (Survey, error) {
	runtime, err := client.Runtime(ctx)
	if err != nil {
		return Survey{}, err
	}
	pods, err := cri.ListPods(ctx, client)
	return Of(pods, runtime, policy), err
}

// Of applies the rule to the pods.
func Of(pods []cri.Pod, runtime grace.Runtime, policy grace.Policy) Survey {
	s := Survey{Runtime: runtime, Known: map[grace.Unit]bool{}}
	add := func(rawID string, live bool, sandbox grace.ID, e Entry) {
		id, err := grace.ParseID(rawID)
		if err != nil {
			return
		}
		e.Target = bridge.Target{Unit: runtime.Scope(id), Want: policy.Settings(runtime, e.Period, sandbox)}
		s.Known[e.Unit] = true
		if live {
			s.Entries = append(s.Entries, e)
		}
	}
	for _, pod := range pods {
		period, warning := grace.OfSandbox(cri.Metadata(pod))
		add(pod.GetId(), pod.Ready(), grace.ID{}, Entry{Pod: pod, Period: period, Warning: warning})

		sandbox, _ := grace.ParseID(pod.GetId())
		for _, c := range pod.Containers {
			period, warning := pod.GracePeriod(c)
			// A container that has been created and not started may have its scope already.
			live := c.GetState() != runtimeapi.ContainerState_CONTAINER_EXITED
			add(c.GetId(), live, sandbox, Entry{Pod: pod, Container: c, Period: period, Warning: warning})
		}
	}
	return s
}

// Targets are the entries' scopes.
func (s Survey) Targets() []bridge.Target {
	targets := make([]bridge.Target, len(s.Entries))
	for i, e := range s.Entries {
		targets[i] = e.Target
	}
	return targets
}
