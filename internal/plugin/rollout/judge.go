package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// judge says how far a node has got with a request.
func judge(request nodeapi.Request, node *member, now time.Time) Progress {
	seen, answer, rebooted := node.seen, node.seen.Answer, node.hasLeft(request.BootID)
	if answer.ID != request.ID {
		answer = nodeapi.Answer{}
	}
	result := sync.OnceValue(func() nodeapi.Result {
		result, _ := nodeapi.LastResult(node.Node, now)
		return result
	})
	at := func(step Step, detail string) Progress {
		p := Progress{Node: node.Name, Step: step, Detail: oneLine(detail)}
		if step.Last() && step != Failed && request.Action != nodeapi.Resume {
			p.Killed, p.AlwaysKilled = killsOf(node)
		}
		return p
	}
	waits := func(point nodeapi.HoldPoint) bool {
		drainWaits := func() bool { return result().Hold != nil && result().Hold.Drain == request.DrainID() }
		return seen.State == nodeapi.Draining && node.request.HoldsAt(point) && drainWaits()
	}
	heldAt := func(point nodeapi.HoldPoint) bool {
		return answer.Status == nodeapi.Accepted && node.availability.Held.Point == point && node.request.HoldsAt(point)
	}
	switch {
	case heldAt(nodeapi.BeforeReboot):
		return at(Upgrading, "")
	case heldAt(nodeapi.AfterBoot) && seen.Ready:
		return at(Checking, "")
	case rebooted && request.Action == nodeapi.Drain:
		return at(Failed, "it has rebooted, which puts it back in service")
	case rebooted || answer.Status == nodeapi.Done && request.Action == nodeapi.Resume:
		return at(comingBack(seen))
	case answer.Status == nodeapi.Refused:
		return at(Failed, fmt.Sprintf("it refused the request: %.600s", answer.Why))
	case answer.Status == nodeapi.Failed:
		return at(Failed, fmt.Sprintf("%.600s", answer.Why))
	case answer.Status == nodeapi.Done && request.Action == nodeapi.Drain:
		return at(Drained, "")
	case answer.Status == "" && node.request.ID != request.ID:
		return at(Failed, "someone has replaced its request")
	case answer.Status == "":
		return at(Requested, "its daemon's answer")
	case request.Action == nodeapi.Resume && seen.State == nodeapi.Draining:
		return at(Returning, "its drain to be aborted")
	case request.Action == nodeapi.Resume:
		return at(Returning, "kubelet")
	case waits(nodeapi.AfterCordon):
		return at(Moving, "")
	case waits(nodeapi.BeforeStorage):
		return at(Holding, "")
	case request.Immediate && node.inControlPlane && len(node.request.Holds) == 0:
		return at(PoweringOff, "")
	case request.Action == nodeapi.PowerOff && node.isOff(now):
		return at(Off, "")
	case seen.State == nodeapi.Draining && !request.Immediate:
		return at(draining(result()))
	case seen.State == nodeapi.Draining:
		return at(Stopping, stopping(result().Report))
	case !seen.Ready && request.Action != nodeapi.Drain:
		return at(GoingDown, "")
	case request.Immediate:
		return at(Stopping, "")
	default:
		return at(Asking, "")
	}
}

// killsOf counts those of the node's last drain.
func killsOf(node *member) (killed, always int) {
	result, err := nodeapi.ResultOf(node.Node)
	if err != nil {
		return 0, 0
	}
	return result.Killed, alwaysKilled(result.Report)
}

// alwaysKilled counts the kills that say nothing of a node or of its drain, because any stop would end in them.
func alwaysKilled(r *report.Report) (count int) {
	for _, pod := range r.Pods {
		for _, c := range pod.Containers {
			// An API server waits a minute for the other nodes' watches to close, and kubeadm gives it half of that.
			holdsOut := c.IgnoredStopSignal || pod.Namespace == metav1.NamespaceSystem && c.Name == "kube-apiserver"
			if c.Outcome == report.Killed && holdsOut {
				count++
			}
		}
	}
	return count
}

// hasPoweredOff wants proof, since a node that is silent may only have lost its kubelet. If the node has
// accepted a power-off, it is enough that it fell silent after its drain.
func hasPoweredOff(node *corev1.Node, accepted bool) bool {
	result, err := nodeapi.ResultOf(node)
	if _, cordoned := node.Annotations[nodeapi.DrainAnnotation]; err != nil || !cordoned || plan.IsReady(node) {
		return false
	}
	silent := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
	})
	// Its result is still that of its last power-off.
	if service, _ := nodeapi.AvailabilityOf(node); service.State == nodeapi.Returning {
		return false
	}
	drained := result.Report.Outcome == report.Completed || result.SignedOff && silent
	staysOff := result.Report.Shutdown == report.PowerOff || result.Report.Shutdown == report.Halt
	return drained && (staysOff || accepted && silent)
}

func comingBack(seen nodeapi.Node) (Step, string) {
	switch {
	case seen.Available():
		return Back, ""
	case seen.State != nodeapi.Returning && seen.State != nodeapi.InService:
		return Returning, "the node, which is " + seen.DescribeState()
	case seen.Ready:
		return Returning, cmp.Or(seen.Return.DescribeMissing(), "its cordon to be lifted")
	default:
		return Returning, "the node to be ready"
	}
}

// draining says what a drain that is under way is waiting for.
func draining(result nodeapi.Result) (Step, string) {
	if !result.Asking {
		return Stopping, stopping(result.Report)
	}
	for _, pod := range result.Report.Remaining() {
		refused := pod.Eviction != nil && pod.Eviction.Accepted == nil && pod.Eviction.Refusal != ""
		if pod.WaitingToFinish || refused {
			return Asking, fmt.Sprintf("%s, as %.300s", pod, pod.Obstacle())
		}
	}
	return Asking, stopping(result.Report)
}

func stopping(r *report.Report) string {
	var names []string
	for _, pod := range r.Remaining() {
		if slices.ContainsFunc(pod.Containers, func(c *report.Container) bool { return c.Outcome == report.Running }) {
			names = append(names, pod.String())
		}
	}
	return some("these pods to stop", names)
}
