package rollout

import (
	"cmp"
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
	ledgers  map[string]*ledger
	// user and prepared say who has asked for this run, and when.
	user     string
	prepared time.Time
}

// Prepare chooses the nodes and checks them. It changes nothing.
func Prepare(ctx context.Context, c cluster.Client, task Task) (*Rollout, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(task.Timeout))
	defer cancel()
	v, err := readView(ctx, c, task.Immediate)
	if err != nil {
		return nil, err
	}
	r, err := preview(task, v, c.WhoAmI(ctx))
	if err != nil {
		return nil, err
	}
	r.cluster = c
	for name, l := range r.ledgers {
		if task.Action == nodeapi.Reboot {
			l.write = func(ctx context.Context, annotations cluster.Values) error {
				return c.ChangeNode(ctx, name, cluster.Change{Annotations: annotations})
			}
		}
	}
	return r, r.checkOperator(ctx)
}

// Result returns the rollout as it stands.
func (r *Rollout) Result() Result {
	result := r.result
	result.Nodes = slices.Clone(result.Nodes)
	entries := make([]entry, len(result.Nodes))
	for i, p := range result.Nodes {
		entries[i] = r.ledgers[p.Node].read()
		result.Nodes[i].Account = entries[i].Node.Account
	}
	result.Workloads = workloadsOf(entries)
	return result
}

func preview(task Task, v *view, user string) (*Rollout, error) {
	all := v.nodes.All()
	continued := task.unfinishedOf(all)
	listed := task.choose(all, continued)
	chosen := slices.DeleteFunc(slices.Clone(listed), task.skips)
	if err := cmp.Or(task.requireNodes(all, chosen, continued), continued.requireHooks(task.Commands.atHolds())); err != nil {
		return nil, err
	}
	r := &Rollout{task: task, view: v, user: user, prepared: v.now()}
	r.marks, r.accepted, r.ledgers = map[string]mark{}, map[string]bool{}, map[string]*ledger{}
	r.result = Result{Action: task.Action, MaxUnavailable: task.MaxUnavailable.of(len(chosen)), Nodes: []Progress{}}
	r.result.Origin = Origin{Rollout: newID(), Began: r.prepared.UTC().Truncate(time.Second), By: user, Reason: task.Reason}
	if len(continued) > 0 {
		r.result.Origin, r.result.Continues = continued[0].Origin, continued[0].Began
	}
	s := newSurvey(v, all, func(*member) bool { return false })
	var skipped []Progress
	for _, node := range listed {
		if p := r.previewNode(node, continued, s); p.Step == Skipped {
			skipped = append(skipped, p)
		} else {
			r.result.Nodes = append(r.result.Nodes, p)
		}
	}
	for _, name := range missing(task.Names, all) {
		r.result.Nodes, r.ledgers[name] = append(r.result.Nodes, Progress{Node: name, Step: Gone}), &ledger{now: v.now}
	}
	r.result.Nodes = append(r.result.Nodes, skipped...)
	r.noteFirstWait(all)
	r.result.Estimate = r.estimate(chosen)
	return r, nil
}

func (t Task) requireNodes(all, chosen []*member, continued unfinished) error {
	// A name that a rollout began with may be that of a Node which has been deleted since. A mistake
	// in a name to skip would have that node rebooted, so it is never passed over.
	unknown := missing(t.Skip, all)
	if len(continued) == 0 {
		unknown = append(unknown, missing(t.Names, all)...)
	}
	switch {
	case len(unknown) > 0:
		return fmt.Errorf("the node %s was not found", unknown[0])
	case len(chosen) == 0 && !t.AllowEmpty:
		return errors.New("no node was chosen")
	default:
		return nil
	}
}

// previewNode also opens the node's ledger, with what the rollout has stored of it.
func (r *Rollout) previewNode(node *member, continued unfinished, s *survey) Progress {
	m := mark{Origin: r.result.Origin, Selector: r.task.selectorText(), Hooks: r.task.Commands.atHolds(), BootID: node.availability.BootID}
	if node.mark != nil && continued.has(node.mark.Rollout) {
		m = *node.mark
	}
	l := &ledger{now: r.view.now, entry: entry{Origin: m.Origin}}
	l.entry.Node.KernelBefore, r.ledgers[node.Name] = node.Status.NodeInfo.KernelVersion, l
	if len(continued) > 0 {
		if stored := entryOf(node.Node); continued.has(stored.Rollout) {
			l.entry = stored
		}
	}
	p := l.entry.Node
	if continued.isDoneWith(node) {
		p.Node, p.Step = node.Name, Back
		return p
	}
	p = r.standing(node, m, p.Account, s)
	if l.noteProgress(p); !p.Step.Last() {
		r.marks[node.Name] = m
	}
	return p
}

// standing says what the rollout has yet to do with a node that it has not rebooted.
func (r *Rollout) standing(node *member, m mark, account Account, s *survey) Progress {
	switch _, begun := r.task.begun(node, m, account, s.now); {
	case r.task.skips(node):
		return Progress{Node: node.Name, Step: Skipped, Detail: "it is named in --skip"}
	case r.task.Action == nodeapi.PowerOff && node.isOff(s.now):
		return Progress{Node: node.Name, Step: Off}
	case begun:
		return Progress{Node: node.Name, Step: Requested}
	case !r.task.Has(node.Node):
		return Progress{Node: node.Name, Step: Skipped, Detail: "it no longer matches the selector"}
	}
	inspected := r.task.inspect(node, s)
	for _, f := range inspected.findings {
		if f.Severity == Outage && !r.task.NoOutage {
			r.accepted[f.Subject] = true
		}
	}
	if r.task.NoOutage && inspected.first(func(f Finding) bool { return f.Severity == Outage }) != nil {
		inspected.add("outage", Note, "", "it will be passed over, unless that has changed by its turn")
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
		off := term.Seconds(skew.Abs().Round(time.Second))
		text := fmt.Sprintf("this machine's clock is %s off the API server's, so the rollout goes by that", off)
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
