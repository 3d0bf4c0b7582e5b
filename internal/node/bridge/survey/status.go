package survey

import (
	"context"
	"strings"

	"gracebridge/grace"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/term"
)

// ScopeState says how a container's scope compares with the rule.
type ScopeState string

// The states of a scope.
const (
	InForce       ScopeState = "InForce"
	PendingReload ScopeState = "PendingReload"
	Differs       ScopeState = "Differs"
	NoScope       ScopeState = "NoScope"
)

// Container is a row of gracebridge status.
type Container struct {
	Namespace string     `json:"namespace"`
	Pod       string     `json:"pod"`
	Container string     `json:"container"`
	ID        string     `json:"id"`
	Scope     grace.Unit `json:"scope,omitempty"`
	// Asked is nil if the pod asked for no grace period.
	Asked  *term.Seconds `json:"askedSeconds"`
	Source grace.Source  `json:"source,omitempty"`
	// Wanted is the timeout that the scope should have, and InForce is the one that it has.
	Wanted  term.Seconds `json:"wantedSeconds,omitempty"`
	InForce term.Seconds `json:"inForceSeconds,omitempty"`
	State   ScopeState   `json:"state"`
	// Terminating is set from a drain's start until the pod's sandbox has stopped.
	Terminating bool   `json:"terminating,omitempty"`
	Protected   bool   `json:"protected"`
	Reason      string `json:"reason,omitempty"`
}

// Status returns a row for each running container. terminating has the sandbox IDs of
// the pods that a drain is stopping. Each of those keeps a row after its containers have exited.
func (s Survey) Status(
	ctx context.Context, manager bridge.Systemd, dropIns bridge.DropIns, terminating map[string]bool,
) ([]Container, error) {
	states, err := manager.States(ctx, s.Targets())
	if err != nil {
		return nil, err
	}
	drain, err := manager.Status(ctx, grace.DrainUnit)
	if err != nil {
		return nil, err
	}
	return s.Judge(states, drain.Active(), dropIns, terminating), nil
}

// Judge is Status for states that have been read already.
func (s Survey) Judge(
	states map[grace.Unit]bridge.State, drainActive bool, dropIns bridge.DropIns, terminating map[string]bool,
) []Container {
	rows := []Container{}
	for _, e := range s.Entries {
		if e.Container == nil && terminating[e.Pod.GetId()] && len(e.Pod.Running()) == 0 {
			rows = append(rows, Container{
				Namespace: e.Pod.GetMetadata().GetNamespace(), Pod: e.Pod.GetMetadata().GetName(),
				State: NoScope, Terminating: true, Protected: true,
			})
		}
		if !e.Running() {
			continue
		}
		var state *bridge.State
		if found, ok := states[e.Unit]; ok {
			state = &found
		}
		row := judge(e, state, dropIns.Holds, drainActive)
		row.Terminating = terminating[e.Pod.GetId()]
		rows = append(rows, row)
	}
	return rows
}

// judge takes a nil state for a container without a scope.
func judge(e Entry, state *bridge.State, pending func(bridge.Target) bool, drainActive bool) Container {
	row := Container{
		Namespace: e.Pod.GetMetadata().GetNamespace(),
		Pod:       e.Pod.GetMetadata().GetName(),
		Container: e.Container.GetMetadata().GetName(),
		ID:        e.Container.GetId(),
		Source:    e.Period.Source,
		Wanted:    term.Seconds(e.Want.Timeout),
	}
	if e.Period.Known() {
		row.Asked = new(term.Seconds(e.Period.Duration))
	}

	if state == nil {
		row.State, row.Protected, row.Reason = NoScope, drainActive, "no scope, and the drain unit is not active"
	} else {
		row.Scope, row.InForce = e.Unit, term.Seconds(state.Timeout)
		differences := state.Differences(e.Want)
		// The drain unit repairs and reloads before systemd gets to such a scope.
		row.Protected = len(differences) == 0 || drainActive && state.BehindDrain()
		row.Reason = strings.Join(differences, "; ")
		switch {
		case len(differences) == 0:
			row.State = InForce
		case pending(e.Target):
			row.State = PendingReload
		default:
			row.State = Differs
		}
	}

	switch {
	case e.Warning != nil && !e.Period.Known():
		row.Protected, row.Reason = false, e.Warning.Error()
	case !e.Period.Known():
		row.Protected, row.Reason = false, "it has no grace period"
	case row.Protected:
		row.Reason = ""
	}
	return row
}
