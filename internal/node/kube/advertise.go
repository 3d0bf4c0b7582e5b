package kube

import (
	"context"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// PendingAnnotation is on the Node while containers from before the install lack their settings.
const PendingAnnotation = "gracebridge.io/pending"

// Assessment is what the node can promise at the moment.
type Assessment struct {
	// Known is false until the daemon has been able to look once.
	Known bool
	// Drains is false if a shutdown would not drain the node.
	Drains bool
	// AwaitsReload is set if containers are unprotected until a reload that liveReload forbids.
	AwaitsReload bool
	Limits       plan.Limits
	Verdict      nodeapi.Verdict
	// Summary is the value of nodeapi.PlanAnnotation, or empty if the runtime does not answer.
	Summary string
	// Faults has the value of nodeapi.FaultsAnnotation for each pod that could be judged, by its UID.
	Faults map[string]string
}

// advertisement is all that the daemon keeps on the Node. An empty label or annotation is
// taken off, except that an empty result leaves the Node the one that it has.
type advertisement struct {
	seconds, pending, summary, result string
	verdict                           nodeapi.Verdict
}

func (w *Watcher) advertisement(assessment Assessment) advertisement {
	a := advertisement{summary: assessment.Summary, verdict: assessment.Verdict, result: w.lastResult()}
	if !assessment.Drains || assessment.Limits.KubeletUnread != nil {
		return a
	}
	guarantee := w.planner.Guarantee(plan.Profile{}, w.Config.ShutdownGracePeriod, assessment.Limits)
	a.seconds = strconv.FormatInt(int64(guarantee.Time/time.Second), 10)
	if assessment.AwaitsReload {
		a.pending = "protected from the next boot or reload"
	}
	return a
}

func (w *Watcher) advertisingIsDue(assessment Assessment) bool {
	return assessment.Known && (w.advertisement(assessment) != w.advertised || time.Since(w.advertisedAt) > nodeapi.Heartbeat)
}

func (w *Watcher) advertise(ctx context.Context, client *Client, node *corev1.Node, assessment Assessment) error {
	if !w.advertisingIsDue(assessment) {
		return nil
	}
	err := client.advertise(ctx, node, w.advertisement(assessment))
	if err == nil {
		w.advertisedAt, w.advertised = time.Now(), w.advertisement(assessment)
	}
	return err
}

// WithdrawPromise is for a daemon that is being stopped, since nothing would keep the promise true.
func (c *Client) WithdrawPromise(ctx context.Context) error {
	return c.advertise(ctx, new(corev1.Node), advertisement{verdict: nodeapi.Verdict{
		Status: corev1.ConditionUnknown, Reason: nodeapi.StoppedReason, Message: "The gracebridge daemon was stopped.",
	}})
}

// advertise makes one write. A patch of the Node's status may change its labels and annotations too.
func (c *Client) advertise(ctx context.Context, node *corev1.Node, a advertisement) error {
	annotations, now := object{PendingAnnotation: orNull(a.pending), nodeapi.PlanAnnotation: orNull(a.summary)}, time.Now()
	if a.result != "" {
		annotations[nodeapi.ResultAnnotation] = a.result
	}
	return c.patch(ctx, c.thisNodesStatus, object{
		"metadata": object{"labels": object{nodeapi.GraceLabel: orNull(a.seconds)}, "annotations": annotations},
		"status": object{"conditions": []corev1.NodeCondition{{
			Type: nodeapi.Condition, Status: a.verdict.Status, Reason: a.verdict.Reason, Message: a.verdict.Message,
			LastHeartbeatTime: metav1.NewTime(now), LastTransitionTime: metav1.NewTime(nodeapi.LastTransition(node, a.verdict.Status, now)),
		}}},
	}).Error()
}

// Publish puts a drain's result on the Node, and Kubernetes' own conditions with it. Without a cordon it
// sets none, as there is then no daemon to remove them.
func (c *Client) Publish(ctx context.Context, result nodeapi.Result) error {
	node := new(corev1.Node)
	annotations := object{nodeapi.ResultAnnotation: result.Encode()}
	if err := c.patch(ctx, c.thisNode, object{"metadata": object{"annotations": annotations}}).Into(node); err != nil {
		return ignoreGone(err)
	}
	cordoned, outcome := nodeapi.HasDrainCordon(node), result.Report.Outcome
	changes := Conditions{
		corev1.NodeDrainInProgress: messageIf(cordoned && outcome == report.Running, "gracebridge is draining the node."),
		corev1.NodeDrained:         messageIf(cordoned && outcome == report.Completed, "gracebridge has drained the node."),
	}.changes(node)
	if len(changes) == 0 {
		return nil
	}
	return c.patch(ctx, c.thisNodesStatus, statusPatch(node, object{}, changes)).Error()
}

// RemoveMarks takes all that gracebridge has put on the Node and its pods off them.
func (c *Client) RemoveMarks(ctx context.Context) error {
	if err := c.Uncordon(ctx); err != nil {
		return err
	}
	node, err := c.getNode(ctx)
	if err != nil {
		return err
	}
	conditions := Conditions{corev1.NodeMaintenancePlanned: "", corev1.NodeDrainInProgress: "", corev1.NodeDrained: ""}.changes(node)
	annotations := object{}
	for _, key := range []string{
		nodeapi.PlanAnnotation, nodeapi.ResultAnnotation, nodeapi.AvailabilityAnnotation, nodeapi.RequestAnnotation,
		nodeapi.RolloutAnnotation, nodeapi.RebootsAnnotation, nodeapi.TurnAnnotation, PendingAnnotation,
	} {
		annotations[key] = nil
	}
	if err := c.patch(ctx, c.thisNodesStatus, object{
		"metadata": object{"labels": object{nodeapi.GraceLabel: nil, nodeapi.RebootRequiredLabel: nil}, "annotations": annotations},
		"status":   object{"conditions": append(conditions, object{"type": nodeapi.Condition, "$patch": "delete"})},
	}).Error(); err != nil {
		return err
	}
	return c.removePodMarks(ctx)
}
