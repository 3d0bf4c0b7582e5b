package rollout

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
)

// Severity says what a finding does to a rollout.
type Severity string

// The severities.
const (
	// Blocks keeps a rollout from starting, and a node from its turn.
	Blocks Severity = "blocks"
	// Outage holds a node up only if it is new since the operator agreed to the rollout.
	Outage Severity = "outage"
	Note   Severity = "note"
)

// Finding is something that stands in a node's way.
type Finding struct {
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	// Subject names the node, or the budget, the Service or the pod as NAMESPACE/NAME.
	Subject string `json:"subject,omitempty"`
	Text    string `json:"text"`
}

// survey is what the checks look at.
type survey struct {
	now time.Time
	// pods are by their node's name. leaving are the other nodes that are going down.
	pods    map[string][]*corev1.Pod
	leaving []*corev1.Node
	// nodes are all but those.
	nodes   []*corev1.Node
	budgets []*policyv1.PodDisruptionBudget
	// endpoints has the ready pods of each Service.
	endpoints map[string]map[types.UID]bool
}

// inspect runs every check on one node.
func (t Task) inspect(node *corev1.Node, s survey) []Finding {
	findings := t.checkNode(nodeapi.Read(node, s.now))
	if t.Immediate {
		return findings
	}
	here := t.effectsOn(node, s)
	var elsewhere []effect
	for _, other := range s.leaving {
		elsewhere = append(elsewhere, t.effectsOn(other, s)...)
	}
	if summary, _ := nodeapi.SummaryOf(node); summary.OtherNode(node.Name, s.nodes) == plan.NoPeer {
		findings, s.budgets = append(findings, t.checkLoneNode(node, here)...), nil
	}
	return slices.Concat(findings, t.checkBudgets(here, elsewhere, s), t.checkServices(here, elsewhere, s), t.checkPods(here))
}

// checkLoneNode is for a node that no other could stand in for. It evicts nothing, and asks no budget.
func (t Task) checkLoneNode(node *corev1.Node, here []effect) []Finding {
	text := "no other Node is in service, so its pods stop in place, and no disruption budget is asked"
	switch {
	case !slices.ContainsFunc(here, effect.isWorkload):
		return nil
	case t.Action == nodeapi.Drain:
		return []Finding{{Check: "lone-node", Severity: Note, Text: "no other Node is in service, so its pods keep running"}}
	default:
		return []Finding{{Check: "lone-node", Severity: t.unlessForced(Outage), Subject: node.Name, Text: text}}
	}
}

// unlessForced is the severity of what --force overrides.
func (t Task) unlessForced(severity Severity) Severity {
	if t.Force {
		return Note
	}
	return severity
}

func (t Task) checkNode(seen nodeapi.Node) []Finding {
	var findings []Finding
	if !seen.RemoteControl {
		findings = append(findings, Finding{Check: "remote-control", Severity: Blocks, Text: "it takes no requests: turn remoteControl on"})
	}
	switch {
	case seen.State != nodeapi.InService && seen.State != nodeapi.Drained:
		findings = append(findings, Finding{Check: "state", Severity: t.unlessForced(Blocks), Text: "it is " + seen.DescribeState()})
	case !seen.Protected:
		findings = append(findings, Finding{Check: "unprotected", Severity: t.unlessForced(Blocks), Text: fmt.Sprintf("it is not protected (%.40s)", seen.Reason)})
	}
	if seen.State == nodeapi.Drained && t.Action == nodeapi.Reboot {
		findings = append(findings, Finding{Check: "state", Severity: Note, Text: "it is drained, and its reboot puts it back in service"})
	}
	return findings
}

// effect is what the task does to one pod.
type effect struct {
	pod     *corev1.Pod
	planned plan.PlannedPod
	// evicted and stopped are both false for a pod that keeps running.
	evicted, stopped bool
	// losesData is set if it moves only because its emptyDir data may be deleted.
	losesData bool
}

func (f effect) name() string { return f.pod.Namespace + "/" + f.pod.Name }

// isWorkload reports false for a static pod and a DaemonSet's, about which a drain asks no budget.
func (f effect) isWorkload() bool {
	described := plan.FromAPI(f.pod)
	return !described.Static && !described.DaemonSet
}

// disrupted reports whether the pod is ready now, and will not be.
func (f effect) disrupted() bool {
	return (f.evicted || f.stopped) && f.pod.DeletionTimestamp == nil && plan.IsPodReady(f.pod)
}

func (t Task) effectsOn(node *corev1.Node, s survey) (effects []effect) {
	pods := s.pods[node.Name]
	summary, _ := nodeapi.SummaryOf(node)
	planned := summary.PlanRequest(t.Options, pods, s.nodes).ByUID()
	careful := planned
	if t.DeleteEmptyDirData {
		careful = summary.PlanRequest(nodeapi.Options{}, pods, s.nodes).ByUID()
	}
	for _, pod := range pods {
		f := effect{pod: pod, planned: planned[string(pod.UID)]}
		f.evicted = f.planned.Route == plan.Moves
		f.losesData = f.evicted && careful[string(pod.UID)].RouteCause == plan.EmptyDirData
		leaves := f.planned.Route != plan.Stays && plan.FactsOf(pod).Controller != ""
		f.stopped = !f.evicted && (t.Action != nodeapi.Drain || leaves)
		effects = append(effects, f)
	}
	return effects
}

// covered returns the disrupted pods that the budget covers.
func covered(budget *policyv1.PodDisruptionBudget, effects []effect) (pods []effect, stopped int) {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	for _, f := range effects {
		if err != nil || f.pod.Namespace != budget.Namespace || !f.disrupted() || !selector.Matches(labels.Set(f.pod.Labels)) {
			continue
		}
		if !f.isWorkload() {
			continue
		}
		pods = append(pods, f)
		if f.stopped {
			stopped++
		}
	}
	return pods, stopped
}

// checkBudgets sees what no node can. A node asks about each pod that it stops in place with a dry
// run, which reserves nothing, so several such pods could each be allowed and break the budget together.
func (t Task) checkBudgets(here, elsewhere []effect, s survey) (findings []Finding) {
	for _, budget := range s.budgets {
		ours, stopped := covered(budget, here)
		if len(ours) == 0 {
			continue
		}
		theirs, stoppedElsewhere := covered(budget, elsewhere)
		allowed := int(budget.Status.DisruptionsAllowed)
		f := Finding{Check: "budget", Severity: t.unlessForced(Blocks), Subject: budget.Namespace + "/" + budget.Name}
		switch {
		case stopped > max(allowed, 1):
			f.Text = fmt.Sprintf("the budget %s allows %d of its pods to stop, and %d would stop here together", f.Subject, allowed, stopped)
		case len(theirs) > 0 && stopped+stoppedElsewhere > 0 && len(ours)+len(theirs) > allowed:
			f.Text = fmt.Sprintf("the budget %s also covers %s, whose node is going down", f.Subject, theirs[0].name())
		case allowed == 0 && t.Force:
			f.Severity, f.Text = Note, fmt.Sprintf("the budget %s allows no disruption now, and --force overrides it", f.Subject)
		case allowed == 0:
			f.Severity, f.Text = Note, fmt.Sprintf("the budget %s allows no disruption now, so the drain will wait for it", f.Subject)
		default:
			continue
		}
		findings = append(findings, f)
	}
	return findings
}

// checkServices finds those that would be left with no ready pod.
func (t Task) checkServices(here, elsewhere []effect, s survey) (findings []Finding) {
	for _, service := range slices.Sorted(maps.Keys(s.endpoints)) {
		ready := s.endpoints[service]
		behind := func(effects []effect) (pods []effect) {
			for _, f := range effects {
				if ready[f.pod.UID] && (f.evicted || f.stopped) {
					pods = append(pods, f)
				}
			}
			return pods
		}
		ours := behind(here)
		lost := append(behind(elsewhere), ours...)
		// A budget lets them go one after the other.
		paced := len(lost) > 1 && slices.ContainsFunc(s.budgets, func(budget *policyv1.PodDisruptionBudget) bool {
			pods, _ := covered(budget, lost)
			return len(pods) == len(lost) && int(budget.Status.DisruptionsAllowed) < len(lost)
		})
		if len(ours) > 0 && len(lost) == len(ready) && !paced {
			findings = append(findings, Finding{
				Check: "last-replica", Severity: t.unlessForced(Outage), Subject: service, Text: fmt.Sprintf("the Service %s would be left with no ready pod", service),
			})
		}
	}
	return findings
}

func (t Task) checkPods(here []effect) (findings []Finding) {
	for _, f := range here {
		note := func(check, format string, args ...any) {
			findings = append(findings, Finding{Check: check, Severity: Note, Subject: f.name(), Text: f.name() + " " + fmt.Sprintf(format, args...)})
		}
		switch facts := plan.FactsOf(f.pod); {
		case f.losesData:
			note("local-data", "moves, and loses the data in its emptyDir")
		case f.planned.RouteCause.IsLocalData():
			note("local-data", "stays, because %s", f.planned.RouteReason)
		case f.stopped && facts.RunsToCompletion() && facts.DoNotDisrupt && !t.Force:
			note("job", "asks not to be disrupted, so the drain will wait for it to finish")
		}
		if f.planned.CutShort && (f.evicted || f.stopped) {
			note("cut-short", "gets %s of the %s that it asks for", f.planned.Allowance, f.planned.Asked)
		}
	}
	return findings
}
