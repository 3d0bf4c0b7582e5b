package nodeapi

import (
	"errors"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/grace"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

// A reader gives these reasons for a Node whose condition is missing, or too old to believe.
const (
	NotInstalledReason = "not-installed"
	StaleReason        = "stale"
	DrainingReason     = "draining"
)

// SignedOff is the outcome that a reader gives a drain which fell silent after its sign-off, as it may when all is well.
const SignedOff report.Outcome = "SignedOff"

// Node is what the cluster can tell of one node.
type Node struct {
	Name          string    `json:"name"`
	Ready         bool      `json:"ready"`
	Cordoned      bool      `json:"cordoned"`
	Protected     bool      `json:"protected"`
	Reason        string    `json:"reason"`
	Message       string    `json:"message,omitempty"`
	Heartbeat     time.Time `json:"heartbeat,omitzero"`
	State         State     `json:"state"`
	Return        Return    `json:"return,omitzero"`
	RemoteControl bool      `json:"remoteControl"`
	// Answer is to the latest request from kubectl.
	Answer Answer `json:"answer,omitzero"`
	// Promise is the value of GraceLabel.
	Promise *term.Seconds `json:"promiseSeconds,omitempty"`
	Mode    string        `json:"mode,omitempty"`
	// Plan is without its inputs.
	Plan      *Summary   `json:"plan,omitempty"`
	LastDrain *LastDrain `json:"lastDrain,omitempty"`
	// Unreadable has the error of each annotation that could not be read.
	Unreadable []string `json:"unreadable,omitempty"`
}

// LastDrain is a Result in brief.
type LastDrain struct {
	StartedAt time.Time `json:"startedAt"`
	// EndedAt is as far as a drain that did not end has got.
	EndedAt time.Time      `json:"endedAt"`
	Outcome report.Outcome `json:"outcome"`
	Killed  int            `json:"killed"`
	Summary string         `json:"summary"`
}

func conditionOf(node *corev1.Node, kind corev1.NodeConditionType) (corev1.NodeCondition, bool) {
	i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind })
	if i < 0 {
		return corev1.NodeCondition{}, false
	}
	return node.Status.Conditions[i], true
}

// LastTransition returns when the Node's condition took that status, or now if it has another.
func LastTransition(node *corev1.Node, status corev1.ConditionStatus, now time.Time) time.Time {
	if condition, _ := conditionOf(node, Condition); condition.Status == status {
		return condition.LastTransitionTime.Time
	}
	return now
}

// LastChange returns when any of the Node's conditions took its status, or zero if the Node lacks it.
func LastChange(node *corev1.Node, kind corev1.NodeConditionType) time.Time {
	condition, _ := conditionOf(node, kind)
	return condition.LastTransitionTime.Time
}

// Read never fails. What it cannot read is in Unreadable.
func Read(node *corev1.Node, now time.Time) Node {
	ready, _ := conditionOf(node, corev1.NodeReady)
	n := Node{Name: node.Name, Ready: ready.Status == corev1.ConditionTrue, Cordoned: node.Spec.Unschedulable}
	if seconds, err := strconv.ParseInt(node.Labels[GraceLabel], 10, 64); err == nil {
		n.Promise = new(term.Seconds(grace.Seconds(seconds)))
	}
	result, resultErr := LastResult(node, now)
	condition, published := conditionOf(node, Condition)
	n.Heartbeat = condition.LastHeartbeatTime.UTC()
	switch {
	// The daemon writes no heartbeat during a drain.
	case resultErr == nil && result.Report.Outcome == report.Running:
		n.Reason, n.Message = DrainingReason, "A drain is under way."
	case !published:
		n.Reason, n.Message = NotInstalledReason, "No gracebridge daemon has reported from this node."
	// A heartbeat far in the future would otherwise never grow old.
	case (now.Sub(n.Heartbeat).Abs() > StaleAfter || ready.Status == corev1.ConditionUnknown) && condition.Reason != StoppedReason:
		n.Reason, n.Message = StaleReason, "The daemon has stopped reporting. It may be dead, or the node may be off."
	default:
		n.Protected, n.Reason, n.Message = condition.Status == corev1.ConditionTrue, condition.Reason, condition.Message
	}

	summary, summaryErr := SummaryOf(node)
	summary.Inputs = nil
	if summaryErr == nil {
		n.Plan, n.Mode = &summary, summary.Mode
	}
	var last report.Report
	if resultErr == nil {
		last = *result.Report
		n.LastDrain = &LastDrain{
			StartedAt: last.StartedAt, EndedAt: last.EndedAt(), Outcome: last.Outcome,
			Killed: result.Killed, Summary: result.Summary,
		}
	}
	service, serviceErr := AvailabilityOf(node)
	n.State, n.Return, n.RemoteControl, n.Answer = stateOf(node, service, last), service.Return, service.RemoteControl, service.Answer
	for _, err := range []error{summaryErr, resultErr, serviceErr} {
		if err != nil && !errors.Is(err, ErrAbsent) {
			n.Unreadable = append(n.Unreadable, err.Error())
		}
	}
	return n
}

// LastResult is ResultOf, but a drain that was running when its node fell silent no longer counts as running.
func LastResult(node *corev1.Node, now time.Time) (Result, error) {
	result, err := ResultOf(node)
	if err != nil || result.Report.Outcome != report.Running {
		return result, err
	}
	ready, _ := conditionOf(node, corev1.NodeReady)
	if r := result.Report; ready.Status == corev1.ConditionUnknown || now.Sub(r.StartedAt) > time.Duration(r.Budget)+StaleAfter {
		how := "The node fell silent during the drain."
		r.Abandon()
		if result.SignedOff {
			r.Outcome, how = SignedOff, "The node signed off before it stopped its static pods, and has been silent since."
		}
		result.Summary = how + " Its last word was: " + result.Summary
	}
	return result, nil
}
