// Package kind has the requests for a drain. This file is the only one that tells their kinds apart.
package kind

import (
	"cmp"
	"slices"
	"time"

	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// Step is one part of a drain.
type Step int

// The steps.
const (
	// Announce cordons the Node and warns its pods.
	Announce Step = iota
	// LeaveLoadBalancers gives them time to drop the node.
	LeaveLoadBalancers
	// AwaitMove lets the plugin move the node's workloads, if it holds the request.
	AwaitMove
	// Ask gives the cluster its say while kubelet runs.
	Ask
	StopKubelet
	// AwaitOtherNodes ends only the clients, and waits for those of the other nodes, if the plugin holds the request.
	AwaitOtherNodes
	// EndPods ends the pods in the request's Scope, phase by phase.
	EndPods
	// HandOver is EndPods, but gives way to a shutdown, which then ends the pods that stay too.
	HandOver
	// SignOff makes the remaining pods and the Node unready.
	SignOff
)

// Scope says which pods a drain ends.
type Scope int

// The scopes.
const (
	EveryPod Scope = iota
	// LeavingPods are those that move, those that were deleted, and the pods of Jobs.
	LeavingPods
	// DoomedPods are those that have had a signal, or were deleted.
	DoomedPods
)

// Kind names a list of steps and a scope.
type Kind string

const (
	shutdown    Kind = "shutdown"
	immediate   Kind = "immediate"
	planned     Kind = "planned"
	keepKubelet Kind = "keepKubelet"
	handOver    Kind = "handOver"
	abort       Kind = "abort"
)

var kinds = map[Kind]struct {
	steps []Step
	scope Scope
}{
	shutdown:    {[]Step{Announce, StopKubelet, EndPods, SignOff}, EveryPod},
	immediate:   {[]Step{Announce, StopKubelet, AwaitOtherNodes, EndPods, SignOff}, EveryPod},
	planned:     {[]Step{Announce, LeaveLoadBalancers, AwaitMove, Ask, StopKubelet, EndPods, SignOff}, EveryPod},
	keepKubelet: {[]Step{Announce, LeaveLoadBalancers, AwaitMove, Ask, HandOver}, LeavingPods},
	handOver:    {[]Step{Announce, AwaitOtherNodes, HandOver}, LeavingPods},
	abort:       {[]Step{EndPods}, DoomedPods},
}

// Basis is what a request of any kind has.
type Basis struct {
	// ID is the same for a process that takes over from one that died.
	ID        string
	At        clock.Instant
	Trigger   report.Trigger
	Budget    time.Duration
	Departure plan.Departure
	// Reason is empty unless a notice or the operator has given one.
	Reason string
	// Then is the shutdown that follows if the drain completes.
	Then report.Shutdown
	// ComesBack is set if a reboot is planned, whether this drain or a later one asks for it.
	ComesBack bool
	// CloudWaits is set if a cloud waits to hear that the drain has ended.
	CloudWaits bool
}

// Terms limit the step Ask. Their times count from the request.
type Terms struct {
	// Timeout is how long the cluster may keep the drain waiting, or zero for no limit.
	Timeout     time.Duration
	WaitForJobs time.Duration
	// Force stops the pods that the cluster does not let go, where the drain would fail.
	Force bool
	// NeedsCordon fails the drain if the Node cannot be cordoned, as whoever asked counts on that.
	NeedsCordon bool
}

// Deadline is a time at which the node loses its power, whatever it is doing then. The zero value is none.
type Deadline struct {
	At        time.Time
	Reason    string
	Departure plan.Departure
	// LeavesTime lets a planned drain go on asking, for as long as that costs no pod any of its time.
	LeavesTime bool
}

// Set reports whether there is a deadline.
func (d Deadline) Set() bool { return !d.At.IsZero() }

// Before reports whether d leaves less time than other.
func (d Deadline) Before(other Deadline) bool {
	return d.Set() && (!other.Set() || d.At.Before(other.At))
}

// Request asks for a drain. Only this file's functions make one, and it never changes.
type Request struct {
	Kind Kind
	Basis
	Terms
	// Shutdown is the one that systemd has begun. It forces the power off ForcedAfter after the request, unless that is zero.
	Shutdown    report.Shutdown
	ForcedAfter time.Duration
	// SharedUnit is set if kubelet cannot be stopped without the runtime.
	SharedUnit bool
	// Deadline is the power cut that the budget was fitted to, and MustEnd is then the latest end of the budget.
	Deadline Deadline
	MustEnd  clock.Instant
}

// Shutdown returns the request of a shutdown that systemd has begun.
func Shutdown(basis Basis, how report.Shutdown, forcedAfter time.Duration, sharedUnit bool) Request {
	return Request{Kind: shutdown, Basis: basis, Shutdown: how, ForcedAfter: forcedAfter, SharedUnit: sharedUnit}
}

// DelayedShutdown returns the request of a shutdown that logind holds back, and that may yet be called off.
func DelayedShutdown(basis Basis) Request { return Request{Kind: shutdown, Basis: basis} }

// Immediate returns a request that stops kubelet and every pod now, as a shutdown would.
func Immediate(basis Basis) Request { return Request{Kind: immediate, Basis: basis} }

// Planned returns a request that first gives the cluster its say, and then stops kubelet and every pod.
func Planned(basis Basis, terms Terms) Request {
	return Request{Kind: planned, Basis: basis, Terms: terms}
}

// KeepKubelet is Planned, but leaves kubelet and the pods that stay running.
func KeepKubelet(basis Basis, terms Terms) Request {
	return Request{Kind: keepKubelet, Basis: basis, Terms: terms}
}

// OnSharedUnit returns the request for a node that is up, and whose kubelet cannot be stopped.
// That kubelet would start again any pod that stays, so those are left to a shutdown.
func (r Request) OnSharedUnit() Request {
	next := Request{Kind: handOver, Basis: r.Basis, Terms: r.Terms, SharedUnit: true}
	if r.Takes(Ask) {
		next.Kind = keepKubelet
	}
	return next
}

// Before returns the request that replaces this one when a sooner deadline comes. It stops every pod,
// since no shutdown may come to do so, and it overrides an abort. The deadline decides which pods move.
func (r Request) Before(deadline Deadline, now clock.Instant) Request {
	left := time.Until(deadline.At)
	if r.ForcedAfter > 0 {
		left = min(left, r.At.Add(r.ForcedAfter).Sub(now))
	}
	next := r
	next.Budget = min(r.Budget, plan.BeforePowerCut(left))
	next.Deadline, next.MustEnd = deadline, now.Add(next.Budget)
	next.Reason, next.Departure = deadline.Reason, deadline.Departure
	next.Timeout, next.NeedsCordon = 0, false
	switch {
	case r.Kind == shutdown:
	case r.Kind == abort:
		next.Kind, next.At = immediate, now
	case r.Takes(Ask) && deadline.LeavesTime:
		next.Kind = planned
	default:
		next.Kind = immediate
	}
	return next
}

// Aborted returns the request that replaces this one at an abort. It only sees out the pods that cannot be saved.
func (r Request) Aborted() Request {
	next := r
	next.Kind, next.Departure, next.Then = abort, plan.InPlace, ""
	return next
}

// MayAbort reports whether an operator can take the request back.
func (r Request) MayAbort() bool { return r.Kind != shutdown && r.Kind != abort }

// Steps returns what the drain does, in order.
func (r Request) Steps() []Step { return kinds[r.Kind].steps }

// Takes reports whether the drain has that step.
func (r Request) Takes(step Step) bool { return slices.Contains(r.Steps(), step) }

// Scope returns which pods the drain ends.
func (r Request) Scope() Scope { return kinds[r.Kind].scope }

// Success returns the outcome of a drain that has taken all its steps.
func (r Request) Success() report.Outcome {
	if r.Kind == abort {
		return report.Aborted
	}
	return report.Completed
}

// ForShutdown reports whether a shutdown waits for the drain.
func (r Request) ForShutdown() bool { return r.Kind == shutdown }

// GoingDown reports whether the node goes down whatever becomes of the drain.
func (r Request) GoingDown() bool { return r.Shutdown != "" || r.Deadline.Set() }

// EndsEveryPod reports whether no pod outlives the drain and the shutdown that it asks for.
func (r Request) EndsEveryPod() bool { return r.Scope() == EveryPod || r.Then != "" }

// HasTimeToSpare reports whether the power is cut at a deadline however soon the drain ends.
func (r Request) HasTimeToSpare() bool {
	endIsAwaited := r.ForShutdown() || r.Then == report.PowerOff || r.CloudWaits
	return r.Deadline.Set() && !endIsAwaited
}

// Cause names what asked for the drain, in one word.
func (r Request) Cause() string { return cmp.Or(string(r.Shutdown), string(r.Trigger)) }
