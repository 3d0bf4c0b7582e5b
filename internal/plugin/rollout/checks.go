package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"gracebridge/internal/config"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/workload"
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
	// passes is set on a note of something that is likely to pass. The node's turn waits until it has.
	passes bool
}

// settleTime is how long a node may be unfit before that is taken for a fault. A restart of its runtime makes it so for seconds.
const settleTime = 2 * time.Minute

// survey is what the checks of all nodes share.
type survey struct {
	*view
	now          time.Time
	controlPlane []*member
	// leaving are the nodes that are going down, and peers all the others.
	leaving []*member
	peers   []*corev1.Node
	room    *room
}

func newSurvey(v *view, all []*member, isLeaving func(*member) bool) *survey {
	s := &survey{view: v, now: v.now(), room: newRoom(v)}
	for _, node := range all {
		if node.inControlPlane {
			s.controlPlane = append(s.controlPlane, node)
		}
		if isLeaving(node) {
			s.leaving = append(s.leaving, node)
		} else {
			s.peers = append(s.peers, node.Node)
		}
	}
	return s
}

// inspection is the checks of one node.
type inspection struct {
	Task
	*survey
	node *member
	// here are the effects on its pods, and elsewhere on those of the nodes that are going down.
	here, elsewhere []effect
	shares          []*share
	// alone is set if no other node could stand in for it. It then evicts nothing, and asks no budget.
	alone    bool
	findings []Finding
	// reported has the workloads whose outage the finding of a Service stands for.
	reported []workload.ID
}

var (
	nodeChecks = []func(*inspection){(*inspection).checkDaemon, (*inspection).checkState}
	// When the whole cluster goes down, it is no news that its workloads do.
	workloadChecks = []func(*inspection){
		(*inspection).checkQuorum, (*inspection).checkCordon, (*inspection).checkLoneNode, (*inspection).checkBudgets,
		(*inspection).checkServices, (*inspection).checkWorkloads, (*inspection).checkRefuge, (*inspection).checkRoom,
		(*inspection).checkPods,
	}
)

// inspect runs every check on one node.
func (t Task) inspect(node *member, s *survey) *inspection {
	i, checks := &inspection{Task: t, survey: s, node: node}, nodeChecks
	if !t.Immediate {
		checks = slices.Concat(nodeChecks, workloadChecks)
		summary, _ := nodeapi.SummaryOf(node.Node)
		i.alone = standIn(node, s.peers) == nil && !cmp.Or(summary.Inputs, &nodeapi.Inputs{}).PeersHidden
		i.here = t.effectsOn(node, s.view, s.peers, nil)
		i.shares = sharesOf(i.here)
		for _, other := range s.leaving {
			if other.Name != node.Name {
				i.elsewhere = append(i.elsewhere, t.effectsOn(other, s.view, s.peers, nil)...)
			}
		}
	}
	for _, check := range checks {
		check(i)
	}
	return i
}

// add makes a note of what --force overrides.
func (i *inspection) add(check string, severity Severity, subject, format string, args ...any) {
	if i.Force {
		severity = Note
	}
	i.findings = append(i.findings, Finding{Check: check, Severity: severity, Subject: subject, Text: fmt.Sprintf(format, args...)})
}

const willWait = ", so its turn will wait"

// await is add for something that the node's turn will wait for.
func (i *inspection) await(check, subject, text string) {
	if !i.Force {
		text += willWait
	}
	i.findings = append(i.findings, Finding{Check: check, Severity: Note, Subject: subject, Text: text, passes: !i.Force})
}

func (i *inspection) checkDaemon() {
	switch {
	case !i.node.seen.RemoteControl:
		text := "it takes no requests: turn remoteControl on"
		i.findings = append(i.findings, Finding{Check: "remote-control", Severity: Blocks, Text: text})
	case !sets.New(i.node.availability.HoldPoints...).HasAll(i.holds()...):
		text := "its gracebridge is older than this plugin, and cannot wait for it: upgrade the node"
		i.findings = append(i.findings, Finding{Check: "version", Severity: Blocks, Text: text})
	}
}

func (i *inspection) checkState() {
	seen := nodeapi.Read(i.node.Node, i.now)
	unfit := func(check string, since corev1.NodeConditionType, text string) {
		if i.now.Sub(nodeapi.LastChange(i.node.Node, since)) < settleTime {
			i.await(check, "", text)
		} else {
			i.add(check, Blocks, "", "%s", text)
		}
	}
	switch {
	// Not even --force takes it further, since it may be half upgraded.
	case i.node.availability.Held.Pinned:
		text := "an operator's command has left it out of service: " + howToResume(i.node.Name)
		i.findings = append(i.findings, Finding{Check: "state", Severity: Blocks, Text: text})
	case seen.State != nodeapi.InService && seen.State != nodeapi.Drained:
		unfit("state", corev1.NodeReady, "it is "+seen.DescribeState())
	case !seen.Protected:
		unfit("unprotected", nodeapi.Condition, fmt.Sprintf("it is not protected (%.40s)", seen.Reason))
	}
	if seen.State == nodeapi.Drained && i.Action == nodeapi.Reboot {
		i.add("state", Note, "", "it is drained, and its reboot puts it back in service")
	}
}

// checkQuorum looks at the pods, since a node can be ready while its etcd is not.
func (i *inspection) checkQuorum() {
	if !i.node.inControlPlane || i.Action == nodeapi.Drain {
		return
	}
	for _, other := range i.controlPlane {
		for _, p := range i.pods.In(other.Name) {
			if vital := p.role == config.Etcd || p.role == config.APIServer; vital && !p.Ready && other.Name != i.node.Name {
				i.await("quorum", p.key(), fmt.Sprintf("%s is not ready on %s", p.key(), other.Name))
			}
		}
	}
}

func (i *inspection) checkCordon() {
	if i.node.hasForeignCordon() {
		i.add("cordon", Note, "", "someone else has cordoned it, so it stays cordoned, and no pod that is evicted comes back to it")
	}
}

func (i *inspection) checkLoneNode() {
	switch {
	case !i.alone || !slices.ContainsFunc(i.here, effect.isWorkload):
	case i.Action == nodeapi.Drain:
		i.add("lone-node", Note, "", "no other Node is in service, so its pods keep running")
	default:
		i.add("lone-node", Outage, i.node.Name, "no other Node is in service, so its pods stop in place, and no disruption budget is asked")
	}
}

func (i *inspection) checkPods() {
	for _, f := range i.here {
		note := func(check, format string, args ...any) {
			i.add(check, Note, f.key(), "%s %s", f.key(), fmt.Sprintf(format, args...))
		}
		switch isJob := f.stopped && f.facts.RunsToCompletion() && !f.Deleted; {
		case f.losesData:
			note("local-data", "moves, and loses the data in its emptyDir")
		case f.planned.RouteCause.IsLocalData():
			note("local-data", "stays, because %s", f.planned.RouteReason)
		case isJob && f.facts.DoNotDisrupt && !i.Force:
			note("job", "asks not to be disrupted, so the drain will wait for it to finish")
		case isJob && i.WaitForJobs > 0:
			note("job", "will be interrupted, unless it finishes within %s", i.WaitForJobs)
		case isJob:
			note("job", "will be interrupted, unless --wait-for-jobs lets it finish")
		}
		if !f.evicted && !f.stopped {
			continue
		}
		if f.planned.CutShort {
			note("cut-short", "gets %s of the %s that it asks for", f.planned.Allowance, f.planned.Asked)
		}
		for _, container := range nodeapi.FaultsOf(f.object).IgnoresStopSignal {
			note("signal-ignored", "ignores its stop signal in the container %.63s, so its kill will not stop the rollout", container)
		}
	}
}
