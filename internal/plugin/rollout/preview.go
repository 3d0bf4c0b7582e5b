package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

// Rollout is one run of a task.
type Rollout struct {
	task    Task
	cluster cluster.Client
	view    *view
	result  Result
	// marks has the mark that each node which is left has, or is to get. Only a reboot writes them.
	marks map[string]mark
	// accepted has the outages that the operator has seen, by their subject.
	accepted map[string]bool
}

// Prepare chooses the nodes and checks them. It changes nothing.
func Prepare(ctx context.Context, c cluster.Client, task Task) (*Rollout, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(task.Timeout))
	defer cancel()
	v, err := readView(ctx, c, task.Immediate)
	if err != nil {
		return nil, err
	}
	r, err := preview(task, v)
	if err != nil {
		return nil, err
	}
	r.cluster = c
	return r, r.checkOperator(ctx)
}

// Result returns the rollout as it stands.
func (r *Rollout) Result() Result {
	result := r.result
	result.Nodes = slices.Clone(result.Nodes)
	return result
}

func preview(task Task, v *view) (*Rollout, error) {
	all := v.nodes.All()
	chosen, continued := task.choose(all), task.unfinishedOf(all)
	// A name that a rollout began with may be that of a Node which has been deleted since. A mistake
	// in a name to skip would have that node rebooted, so it is never passed over.
	unknown := missing(task.Skip, all)
	if len(continued) == 0 {
		unknown = append(unknown, missing(task.Names, all)...)
	}
	if len(unknown) > 0 {
		return nil, fmt.Errorf("the node %s was not found", unknown[0])
	}
	if len(chosen) == 0 {
		return nil, errors.New("no node was chosen")
	}
	r := &Rollout{task: task, view: v, marks: map[string]mark{}, accepted: map[string]bool{}}
	r.result = Result{Action: task.Action, MaxUnavailable: task.MaxUnavailable.of(len(chosen))}
	fresh := mark{Rollout: newID(), Began: v.now().UTC().Truncate(time.Second)}
	if len(continued) > 0 {
		fresh = mark{Rollout: continued[0].Rollout, Began: continued[0].Began}
		r.result.Continues = fresh.Began
	}
	s := newSurvey(v, all, func(*member) bool { return false })
	for _, node := range chosen {
		m := fresh
		if m.BootID = node.availability.BootID; node.mark != nil && continued.has(node.mark.Rollout) {
			m = *node.mark
		}
		r.result.Nodes = append(r.result.Nodes, r.previewNode(node, m, continued, s))
	}
	for _, name := range missing(task.Names, all) {
		r.result.Nodes = append(r.result.Nodes, Progress{Node: name, Step: Gone})
	}
	r.noteFirstWait(all)
	r.result.Estimate = r.estimate(chosen)
	return r, nil
}

func (r *Rollout) previewNode(node *member, m mark, continued unfinished, s *survey) Progress {
	switch {
	case continued.isDoneWith(node):
		return Progress{Node: node.Name, Step: Back}
	case r.task.Action == nodeapi.PowerOff && node.isOff(s.now):
		return Progress{Node: node.Name, Step: Off}
	}
	r.marks[node.Name] = m
	if _, begun := r.task.begun(node, m, s.now); begun {
		return Progress{Node: node.Name, Step: Requested}
	}
	inspected := r.task.inspect(node, s)
	for _, f := range inspected.findings {
		if f.Severity == Outage {
			r.accepted[f.Subject] = true
		}
	}
	return Progress{Node: node.Name, Step: Waiting, Findings: inspected.findings, Moves: inspected.moves()}
}

// firstWaiting returns nil if every node's turn has begun.
func (r *Rollout) firstWaiting() *Progress {
	if i := slices.IndexFunc(r.result.Nodes, func(p Progress) bool { return p.Step == Waiting }); i >= 0 {
		return &r.result.Nodes[i]
	}
	return nil
}

func (r *Rollout) newSchedule() schedule {
	s := schedule{Task: r.task, limit: r.result.MaxUnavailable, chosen: map[string]bool{}, underWay: map[string]bool{}, now: r.view.now()}
	for _, p := range r.result.Nodes {
		s.chosen[p.Node] = true
	}
	return s
}

// noteFirstWait says so if other nodes keep the rollout from beginning.
func (r *Rollout) noteFirstWait(all []*member) {
	if first := r.firstWaiting(); first != nil {
		node, _ := r.view.nodes.Get(first.Node)
		if others := r.newSchedule().waitsFor(node, all); others != "" {
			first.Findings = append(first.Findings, Finding{Check: "turn", Severity: Note, Text: "it will wait for " + others})
		}
	}
}

// checkOperator adds to the first node's findings what is wrong on the operator's side.
func (r *Rollout) checkOperator(ctx context.Context) error {
	first := r.firstWaiting()
	if first == nil {
		return nil
	}
	if skew := r.cluster.Skew(); skew.Abs() > time.Minute {
		text := fmt.Sprintf("this machine's clock is %s off the API server's, so the rollout goes by that", term.Seconds(skew.Abs().Round(time.Second)))
		first.Findings = append(first.Findings, Finding{Check: "clock", Severity: Note, Text: text})
	}
	node, _ := r.view.nodes.Get(first.Node)
	if !node.seen.RemoteControl {
		return nil
	}
	request := newRequest(r.task.Action, r.task.Options, node, r.view.now())
	change := cluster.Change{Annotations: cluster.Values{nodeapi.RequestAnnotation: new(request.Encode())}}
	err := r.cluster.ChangeNode(ctx, node.Name, change, metav1.DryRunAll)
	if cluster.IsRefusal(err) {
		text := fmt.Sprintf("the API server would refuse its request: %.400s", err)
		first.Findings = append(first.Findings, Finding{Check: "admission", Severity: Blocks, Text: text})
		return nil
	}
	return err
}

// estimate takes the median of the nodes' last drains and returns, since a node may have been left drained for hours.
func (r *Rollout) estimate(chosen []*member) term.Seconds {
	var turns []time.Duration
	for _, node := range chosen {
		if last := node.seen.LastDrain; last != nil && last.Outcome != report.TimedOut {
			turn := last.EndedAt.Sub(last.StartedAt)
			if r.task.Action == nodeapi.Reboot {
				turn += time.Duration(node.seen.Return.Took)
			}
			turns = append(turns, turn)
		}
	}
	if len(turns) == 0 || len(r.marks) == 0 {
		return 0
	}
	slices.Sort(turns)
	typical := turns[len(turns)/2]
	if r.task.Action != nodeapi.Reboot {
		return term.Seconds(typical)
	}
	alone := 1
	for _, node := range chosen[1:] {
		if _, left := r.marks[node.Name]; left && node.inControlPlane {
			alone++
		}
	}
	limit := r.result.MaxUnavailable
	rounds := alone + (max(len(r.marks)-alone, 0)+limit-1)/limit
	return term.Seconds(time.Duration(rounds)*typical + canaryTime)
}
