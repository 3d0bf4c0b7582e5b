package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
)

// judge says how far a node has got with a request.
func judge(request nodeapi.Request, node *corev1.Node, now time.Time) Progress {
	seen := nodeapi.Read(node, now)
	at := func(step Step, detail string) Progress {
		p := Progress{Node: node.Name, Step: step, Detail: detail}
		if (step == Back || step == Drained || step == Off) && request.Action != nodeapi.Resume && seen.LastDrain != nil {
			p.Killed = seen.LastDrain.Killed
		}
		return p
	}
	answer, rebooted := seen.Answer, bootOf(node) != request.BootID && bootOf(node) != ""
	if answer.ID != request.ID {
		answer = nodeapi.Answer{}
	}
	switch {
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
	case answer.Status == "" && node.Annotations[nodeapi.RequestAnnotation] != request.Encode():
		return at(Failed, "someone has replaced its request")
	case answer.Status == "":
		return at(Requested, "its daemon's answer")
	case request.Action == nodeapi.Resume && seen.State == nodeapi.Draining:
		return at(Returning, "its drain to be aborted")
	case request.Action == nodeapi.Resume:
		return at(Returning, "kubelet")
	case request.Immediate && inControlPlane(node) && seen.State != nodeapi.InService:
		return at(PoweringOff, "")
	case request.Action == nodeapi.PowerOff && hasPoweredOff(node, true):
		return at(Off, "")
	case seen.State == nodeapi.Draining:
		result, _ := nodeapi.LastResult(node, now)
		return at(draining(result))
	case !seen.Ready && request.Action != nodeapi.Drain:
		return at(GoingDown, "")
	case request.Immediate:
		return at(Stopping, "")
	default:
		return at(Asking, "")
	}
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
	return drained && (result.Report.Shutdown == report.PowerOff || result.Report.Shutdown == report.Halt || accepted && silent)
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
	step := Stopping
	if result.Asking {
		step = Asking
	}
	var stopping []string
	for _, pod := range result.Report.Remaining() {
		if e := pod.Eviction; result.Asking && (pod.WaitingToFinish || e != nil && e.Accepted == nil && e.Refusal != "") {
			return step, fmt.Sprintf("%s, as %.300s", pod, pod.Obstacle())
		}
		if slices.ContainsFunc(pod.Containers, func(c *report.Container) bool { return c.Outcome == report.Running }) {
			stopping = append(stopping, pod.String())
		}
	}
	return step, some("these pods to stop", stopping)
}
