package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/cluster"
)

// Result is a rollout as it stands: before it has begun, or when it has stopped.
type Result struct {
	Action    nodeapi.Action `json:"action"`
	Completed bool           `json:"completed"`
	Error     string         `json:"error,omitempty"`
	// Continues is when the unfinished rollout began that this one carries on.
	Continues time.Time `json:"continues,omitzero"`
	// Nodes are in their order.
	Nodes []Progress `json:"nodes"`
}

// Left counts the nodes that have yet to reach their last step.
func (r Result) Left() (count int) {
	for _, p := range r.Nodes {
		if !p.Step.Last() {
			count++
		}
	}
	return count
}

// Blocked says why the rollout must not begin, if it must not.
func (r Result) Blocked() error {
	var blocked []string
	for _, p := range r.Nodes {
		// What blocks the others now may be this node's doing, and will pass. They are checked again at their turns.
		if p.Step != Waiting && !p.Step.Last() {
			return nil
		}
		if slices.ContainsFunc(p.Findings, func(f Finding) bool { return f.Severity == Blocks }) {
			blocked = append(blocked, p.Node)
		}
	}
	if len(blocked) == 0 {
		return nil
	}
	return errors.New(some("nothing was done. Fix these nodes, or leave them out with --skip", blocked))
}

// Rollout is one run of a task.
type Rollout struct {
	task    Task
	cluster cluster.Client
	lease   *lease
	record  unfinished
	result  Result
	// accepted has the outages that the operator has seen, by their subject.
	accepted map[string]bool
}

// Prepare chooses the nodes and checks them. It changes nothing.
func Prepare(ctx context.Context, c cluster.Client, task Task) (*Rollout, error) {
	r := &Rollout{task: task, cluster: c, lease: newLease(c.Coordination, task.key()), result: Result{Action: task.Action}, accepted: map[string]bool{}}
	// Only a reboot leaves a node looking as it did before.
	if task.Action == nodeapi.Reboot {
		if err := r.findRecord(ctx); err != nil {
			return nil, err
		}
	}
	all, err := c.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	chosen, err := task.choose(all, time.Now())
	if err != nil {
		return nil, err
	}
	s, err := r.survey(ctx, chosen)
	if err != nil {
		return nil, err
	}
	s.nodes = all
	for _, node := range chosen {
		p := Progress{Node: node.Name, Step: Waiting}
		switch request, ended := task.begun(r.record.ID, node, s.now); {
		case ended != "":
			p.Step = ended
		case request != nil:
			p.Step = Requested
		default:
			p.Findings = task.inspect(node, s)
		}
		for _, f := range p.Findings {
			if f.Severity == Outage {
				r.accepted[f.Subject] = true
			}
		}
		r.result.Nodes = append(r.result.Nodes, p)
	}
	r.noteFirstWait(all, chosen, s.now)
	return r, nil
}

// noteFirstWait says so if other nodes keep the rollout from beginning.
func (r *Rollout) noteFirstWait(nodes, chosen []*corev1.Node, now time.Time) {
	first := slices.IndexFunc(r.result.Nodes, func(p Progress) bool { return p.Step == Waiting })
	if first < 0 {
		return
	}
	all := make([]candidate, len(nodes))
	for i, node := range nodes {
		all[i] = candidateOf(node, slices.Contains(chosen, node), false, now)
	}
	if others := r.task.waitsFor(all[slices.Index(nodes, chosen[first])], all); others != "" {
		p := &r.result.Nodes[first]
		p.Findings = append(p.Findings, Finding{Check: "turn", Severity: Note, Text: "it will wait for " + others})
	}
}

func (r *Rollout) findRecord(ctx context.Context) (err error) {
	if r.record, err = r.lease.peek(ctx); err != nil {
		return fmt.Errorf("read the Lease that keeps rollouts apart: %w", err)
	}
	if r.record.ID == "" || r.task.Restart {
		r.record = unfinished{ID: newID(), Began: time.Now().UTC().Truncate(time.Second)}
	} else {
		r.result.Continues = r.record.Began
	}
	return nil
}

// Result returns the rollout as it stands.
func (r *Rollout) Result() Result { return r.result }

// survey reads what the checks need for these nodes.
func (r *Rollout) survey(ctx context.Context, nodes []*corev1.Node) (s survey, err error) {
	// From this many nodes on, one list of all pods is cheaper than one for each.
	const many = 25
	s = survey{now: time.Now(), pods: map[string][]*corev1.Pod{}}
	if r.task.Immediate {
		return s, nil
	}
	if len(nodes) >= many {
		var pods []*corev1.Pod
		pods, err = r.cluster.LivePods(ctx, metav1.NamespaceAll, metav1.ListOptions{})
		for _, pod := range pods {
			s.pods[pod.Spec.NodeName] = append(s.pods[pod.Spec.NodeName], pod)
		}
	}
	for i := 0; len(nodes) < many && i < len(nodes) && err == nil; i++ {
		s.pods[nodes[i].Name], err = r.cluster.PodsOn(ctx, nodes[i].Name)
	}
	if err == nil {
		s.budgets, err = r.cluster.Budgets(ctx)
	}
	if err == nil {
		s.endpoints, err = r.cluster.ReadyEndpoints(ctx, metav1.NamespaceAll)
	}
	return s, err
}
