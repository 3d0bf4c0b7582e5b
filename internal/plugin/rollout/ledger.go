package rollout

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/plugin/workload"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
)

// ledger keeps one node's entry. No slice or map in that is ever changed in place.
type ledger struct {
	// write is nil unless the entry is kept on the Node.
	write func(context.Context, cluster.Values) error
	now   func() time.Time
	// writing keeps an older entry from arriving after a newer one.
	writing sync.Mutex

	mu    sync.Mutex
	entry entry
}

func (l *ledger) change(edit func(*entry)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	edit(&l.entry)
}

func (l *ledger) read() (e entry) {
	l.change(func(current *entry) { e = *current })
	return e
}

func (l *ledger) seconds() time.Time { return l.now().UTC().Truncate(time.Second) }

// encode returns the value to write now.
func (l *ledger) encode() *string {
	e := l.read()
	e.Updated = l.now().UTC()
	return e.encode()
}

func (l *ledger) save(ctx context.Context) error { return l.saveWith(ctx, cluster.Values{}) }

// saveWith changes other annotations of the Node in the same write.
func (l *ledger) saveWith(ctx context.Context, annotations cluster.Values) error {
	if l.write == nil {
		return nil
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	annotations[nodeapi.TurnAnnotation] = l.encode()
	return l.write(ctx, annotations)
}

func (l *ledger) noteProgress(p Progress) {
	l.change(func(e *entry) {
		account := e.Node.Account
		if p.Step.Last() && !account.StartedAt.IsZero() {
			// A node that was back before its rollout failed is verified once more, and keeps its time.
			ended := cmp.Or(account.EndedAt, l.seconds())
			if p.Took = term.Seconds(ended.Sub(account.StartedAt)); p.Step.Done() {
				account.EndedAt = ended
			}
		}
		p.Account, p.Findings, p.Moves = account, nil, nil
		e.Node, e.Error = p, ""
	})
}

func (l *ledger) command(hook Hook) CommandResult { return l.read().Node.command(hook) }

func (l *ledger) noteCommand(result CommandResult) {
	l.change(func(e *entry) {
		replaced := func(r CommandResult) bool { return r.Hook == result.Hook }
		e.Node.Commands = append(slices.DeleteFunc(slices.Clone(e.Node.Commands), replaced), result)
	})
}

// beginAgain is for a new request. The commands that an earlier one held the node for must run again.
func (l *ledger) beginAgain() {
	l.change(func(e *entry) {
		e.Node.StartedAt, e.Node.EndedAt, e.Watched = l.seconds(), time.Time{}, l.now().UTC()
		e.Node.Commands = slices.DeleteFunc(slices.Clone(e.Node.Commands), func(r CommandResult) bool { return r.Hook != BeforeDrain })
	})
}

// observe takes in the node and its workloads as they are now.
func (l *ledger) observe(v *view, node *member, m mark) {
	now := l.now().UTC()
	l.change(func(e *entry) {
		e.Node.StartedAt = cmp.Or(e.Node.StartedAt, now.Truncate(time.Second))
		workloads := make(map[workload.ID]readiness, len(m.Before.Ready))
		maps.Copy(workloads, e.Workloads)
		for id, had := range m.Before.Ready {
			known, found := workloads[id]
			if state := v.stateOf(id, had); state.Replicas > 0 {
				if state.Now = now; !found {
					known.Fewest = len(state.Pods)
				}
				workloads[id] = known.observe(state, node.Name, cmp.Or(e.Watched, now))
			}
		}
		e.Workloads, e.Watched = workloads, now
		e.Node.Pods = e.Node.Pods.observe(v, m.Before.Pods, node.hasLeft(m.BootID) || node.isOff(now))
		if node.hasLeft(m.BootID) && node.Status.NodeInfo.BootID == node.availability.BootID {
			e.Node.KernelAfter = node.Status.NodeInfo.KernelVersion
		}
	})
}

// observe sorts the pods that the node had. A workload's pod has moved once it is deleted, and any other is stopped.
func (p Pods) observe(v *view, had []podRef, wentDown bool) Pods {
	for _, ref := range had {
		if slices.Contains(p.Moved, ref.Name) || slices.Contains(p.Stopped, ref.Name) {
			continue
		}
		now, found := v.pods.Get(ref.Name)
		switch gone := !found || now.Deleted || refOf(now).UID != ref.UID; {
		case gone && ref.OfWorkload:
			p.Moved = append(slices.Clip(p.Moved), ref.Name)
		case gone || wentDown:
			p.Stopped = append(slices.Clip(p.Stopped), ref.Name)
		}
	}
	return p
}

// noteDrain takes in the node's own word on its drain, unless that is of one before the turn.
func (l *ledger) noteDrain(node *member) {
	result, err := nodeapi.ResultOf(node.Node)
	if err != nil || result.Report.Outcome == report.Running {
		return
	}
	var killed []string
	for _, pod := range result.Report.Pods {
		if slices.ContainsFunc(pod.Containers, (*report.Container).SentSIGKILL) {
			killed = append(killed, pod.String())
		}
	}
	l.change(func(e *entry) {
		if ended := result.Report.EndedAt().UTC(); !ended.Before(e.Node.StartedAt) || e.Node.Killed > 0 {
			e.Node.DrainedAt, e.Node.Pods.Killed = ended, killed
		}
	})
}
