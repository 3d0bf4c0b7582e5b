package main

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/term"
)

type podList struct {
	Pods []podRow `json:"pods"`
}

// podRow is what a pod would get if its node shut down now.
type podRow struct {
	Namespace string       `json:"namespace"`
	Name      string       `json:"name"`
	Node      string       `json:"node,omitempty"`
	Asked     term.Seconds `json:"askedSeconds"`
	// Protected and Reason are its node's.
	Protected bool   `json:"protected"`
	Reason    string `json:"reason"`
	// Plan is nil if its node has none to show. Problem then says why.
	Phase   string           `json:"phase,omitempty"`
	Plan    *plan.PlannedPod `json:"plan,omitempty"`
	Problem string           `json:"problem,omitempty"`
	// Problems are for the pod's owner to fix. Unjudged is set if its node may not have looked at it yet.
	Problems []nodeapi.Problem `json:"problems"`
	Unjudged bool              `json:"unjudged,omitempty"`
}

// isJudged reports whether the pod's node has had the time to publish its faults.
func isJudged(pod *corev1.Pod, now time.Time) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue && now.Sub(c.LastTransitionTime.Time) >= nodeapi.FaultsDelay
	})
}

// describePods returns a row for each pod. If the Nodes are hidden, it goes by what the nodes have put on the pods.
func describePods(pods []*corev1.Pod, nodes []*corev1.Node, nodesHidden bool, now time.Time) []podRow {
	rows, byUID, byNode := make([]podRow, len(pods)), map[string]*podRow{}, map[string][]*corev1.Pod{}
	for i, pod := range pods {
		rows[i] = podRow{
			Namespace: pod.Namespace, Name: pod.Name, Node: pod.Spec.NodeName, Asked: term.Seconds(plan.FromAPI(pod).Asked()),
			Reason: "no-node", Problems: []nodeapi.Problem{}, Unjudged: !isJudged(pod, now),
		}
		byUID[string(pod.UID)], byNode[pod.Spec.NodeName] = &rows[i], append(byNode[pod.Spec.NodeName], pod)
	}
	delete(byNode, "")
	place := func(planned plan.Plan) {
		for _, phase := range planned.Phases {
			for _, pod := range phase.Pods {
				byUID[pod.UID].Phase, byUID[pod.UID].Plan = phase.Name, &pod
			}
		}
	}
	for _, node := range nodes {
		if here := byNode[node.Name]; len(here) > 0 {
			state := nodeapi.Read(node, now)
			planned, err := planFor(plan.PowerOff, node, state, here, nodes)
			for _, pod := range here {
				byUID[string(pod.UID)].takeNode(state, err)
			}
			place(planned)
		}
	}
	if nodesHidden {
		for _, here := range byNode {
			place(nodeapi.DefaultPlan(plan.PowerOff, here))
		}
	}
	for i, pod := range pods {
		rows[i].takeFaults(pod, nodesHidden)
	}
	return rows
}

func (r *podRow) takeNode(node nodeapi.Node, noPlan error) {
	r.Protected, r.Reason = node.Protected, node.Reason
	if noPlan != nil {
		r.Problem = "Its node has no plan to show: " + noPlan.Error()
	}
	// That a node is being drained says nothing of its next shutdown.
	if !node.Protected && node.Reason != nodeapi.DrainingReason {
		r.Problems = append(r.Problems, nodeapi.Problem{
			Code: "node-unprotected", Text: fmt.Sprintf("its node is not protected (%.40s)", node.Reason),
			Fix: "ask an administrator to run 'gracebridge doctor' there",
		})
	}
}

// takeFaults prefers the node's plan, which is newer than the pod's annotation. Only the annotation knows of signals.
func (r *podRow) takeFaults(pod *corev1.Pod, nodesHidden bool) {
	faults := nodeapi.FaultsOf(pod)
	if p := r.Plan; p != nil {
		p.IgnoresStopSignal = faults.IgnoresStopSignal
		if nodesHidden {
			r.Reason, r.Phase = "unknown", ""
			faults.ApplyTo(p)
		}
		if nodesHidden && p.Route.Moves() && slices.ContainsFunc(pod.Spec.Volumes, isClaim) {
			p.Route, p.RouteReason = unknownRoute, "its volumes may keep it on its node"
		}
		faults = nodeapi.FaultsIn(*p)
	}
	r.Problems = append(r.Problems, nodeapi.ProblemsOf(pod, faults)...)
}

// unknownRoute is that of a pod with a claim, if the Nodes are hidden. Only its node knows whether the volume is local, or shared.
const unknownRoute plan.Route = "unknown"

func isClaim(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil }
