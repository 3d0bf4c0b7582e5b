package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/wait"
)

// lookInterval is how often a node that is waiting for its turn is checked again.
const lookInterval = 500 * time.Millisecond

// run is a rollout while it holds the Lease. Each node that is under way has a goroutine, which sends to updates.
type run struct {
	*Rollout
	turns   *shared
	display Display
	lease   *lease
	updates chan Progress
	work    sync.WaitGroup

	// queue has the nodes whose turn had not begun, in their order. places has each node's in the result.
	queue    []string
	places   map[string]int
	schedule schedule
	gate     gate
	// closes is zero, or when the last node may start.
	closes time.Time
	// tookOver is set once the nodes that an earlier run has left under way are followed again.
	tookOver bool
	// proven is set once a node has come through its turn. Until then one goes at a time.
	proven bool
	// done has the latest crash that each finished node had by then.
	done map[string]nodeapi.Crash
	// waitingSince is when the next node began to wait for something other than a node of this rollout.
	waitingSince time.Time
}

// failures are why a rollout starts no further node.
type failures struct {
	mu   sync.Mutex
	errs []error
	// node is that of the latest.
	node string
}

func (f *failures) add(node string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.errs, f.node = append(f.errs, fmt.Errorf("%s: %w", node, err)), node
}

func (f *failures) err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return errors.Join(f.errs...)
}

// Run takes the nodes through the task. After a failure it starts no further
// node, and returns when those that are under way have ended.
func (r *Rollout) Run(parent context.Context, display Display) error {
	if len(r.result.Nodes) == 0 {
		r.result.Completed = true
		return nil
	}
	// An interrupted turn still needs its view, and the Lease, to put its node back.
	lasting, end := context.WithCancel(context.WithoutCancel(parent))
	defer end()
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	active := r.newRun(display)
	waiting, stopWaiting := context.WithTimeout(ctx, time.Duration(r.task.Timeout)+leaseDuration)
	defer stopWaiting()
	if err := active.takeLease(waiting); err != nil {
		return err
	}
	defer active.lease.keep(lasting, cancel, func() { active.turns.isCancelled.Store(true) })()

	starting, started := context.WithTimeout(ctx, time.Duration(r.task.Timeout)+leaseDuration)
	defer started()
	if err := wait.Call(starting, func() error { return r.view.watch(lasting) }); err != nil {
		return err
	}
	if err := active.markNodes(starting); err != nil {
		return err
	}
	err := active.takeTurns(ctx)
	r.result.Completed = err == nil && r.result.Left() == 0
	return err
}

func (r *Rollout) newRun(display Display) *run {
	active := &run{
		Rollout: r, display: display, lease: newLease(r.cluster, r.user), updates: make(chan Progress),
		turns:  &shared{Task: r.task, cluster: r.cluster, view: r.view, display: display, pacer: newPacer()},
		places: map[string]int{}, schedule: r.newSchedule(), done: map[string]nodeapi.Crash{},
	}
	for i, p := range r.result.Nodes {
		active.places[p.Node] = i
	}
	return active
}

// takeLease also settles when the window closes, since an earlier run may have opened it.
func (r *run) takeLease(ctx context.Context) error {
	own := window{Name: r.task.Window}
	if r.task.StartWithin > 0 {
		own.Closes = r.prepared.Add(r.task.StartWithin).UTC()
	}
	err := r.lease.acquire(ctx, func(holder string) {
		r.display.Show(Progress{Node: r.result.Nodes[0].Node, Step: Waiting, Detail: describeHolder(holder)})
	}, func(notes *leaseNotes) {
		if own.Name != "" && own.Name == notes.Window.Name {
			own = notes.Window
		} else if own.Name != "" {
			notes.Window = own
		}
		notes.Rollout = r.result.Rollout
	})
	r.closes = own.Closes
	return err
}

func (r *run) progressOf(node string) *Progress { return &r.result.Nodes[r.places[node]] }

func (r *run) takeTurns(ctx context.Context) error {
	for i, p := range r.result.Nodes {
		if p.Step == Back {
			r.noteBack(p.Node)
		} else if !p.Step.Last() {
			r.result.Nodes[i].Step, r.queue = Waiting, append(r.queue, p.Node)
		}
	}
	// This ends a gate that is still running.
	ctx, stop := context.WithCancel(ctx)
	defer r.work.Wait()
	defer stop()
	r.waitingSince = time.Now()
	for look := time.After(0); len(r.schedule.underWay) > 0 || r.goesOn(ctx); {
		select {
		case <-look:
			r.watchDoneNodes()
			if r.goesOn(ctx) {
				r.advance(ctx)
			}
			look = time.After(lookInterval)
		case p := <-r.updates:
			r.update(p)
			if p.ended {
				r.ended(p)
				look = time.After(0)
			}
		}
		if r.task.Immediate {
			r.turns.order.update(r.result.Nodes, r.view, r.isStopped() && r.next() != nil)
		}
	}
	return r.conclude(ctx)
}

// conclude returns why the run has ended early, and leaves that with the node that has failed.
func (r *run) conclude(ctx context.Context) error {
	err := r.turns.failures.err()
	if err != nil && !errors.Is(context.Cause(ctx), errLeaseLost) {
		saving, cancel := r.task.ending(ctx)
		defer cancel()
		failed := r.ledgers[r.turns.failures.node]
		failed.change(func(e *entry) { e.Error = fmt.Sprintf("%.2000s", err) })
		// The caller gets the error either way.
		_ = failed.save(saving)
	}
	switch unfinished := r.result.Done() < r.result.Total(); {
	case r.turns.isCancelled.Load() && unfinished:
		return errors.Join(err, errCancelled)
	case r.result.Left() > 0:
		return errors.Join(err, context.Cause(ctx))
	default:
		return err
	}
}

func (r *run) isStopped() bool { return r.turns.failures.err() != nil || r.turns.isCancelled.Load() }

// goesOn reports whether further nodes are to start.
func (r *run) goesOn(ctx context.Context) bool {
	return ctx.Err() == nil && !r.isStopped() && !r.result.WindowClosed && r.next() != nil
}

// next returns nil if every node's turn has begun.
func (r *run) next() *Progress {
	for ; len(r.queue) > 0; r.queue = r.queue[1:] {
		if p := r.progressOf(r.queue[0]); p.Step == Waiting {
			return p
		}
	}
	return nil
}

// update shows only the findings that are new.
func (r *run) update(p Progress) {
	known := r.progressOf(p.Node)
	p.Findings = slices.DeleteFunc(p.Findings, func(f Finding) bool { return slices.Contains(known.Findings, f) })
	r.display.Show(p)
	p.Findings, p.Moves = append(known.Findings, p.Findings...), known.Moves
	*known = p
}

// note is update for a node whose turn is not under way, and so keeps no account itself.
func (r *run) note(p Progress) {
	r.ledgers[p.Node].noteProgress(p)
	r.update(p)
}

func (r *run) ended(p Progress) {
	delete(r.schedule.underWay, p.Node)
	r.waitingSince = time.Now()
	if p.Step == Back {
		r.noteBack(p.Node)
	}
	switch {
	case p.Step == Failed:
		r.turns.failures.add(p.Node, errors.New(p.Detail))
	case p.failsForKills:
		const text = "its drain killed %d of its containers: see 'kubectl gracebridge report %s'"
		r.turns.failures.add(p.Node, fmt.Errorf(text, p.Killed-p.AlwaysKilled, p.Node))
	}
}

func (r *run) noteBack(name string) {
	if node, found := r.view.nodes.Get(name); found {
		r.proven, r.done[name] = true, node.seen.Return.LastCrash
	}
}

// watchDoneNodes stops the rollout at a pod that was ready before its node's reboot, and has crashed since the node was done.
func (r *run) watchDoneNodes() {
	for name, known := range r.done {
		if node, found := r.view.nodes.Get(name); found && node.seen.Return.LastCrash.At.After(known.At) {
			r.turns.failures.add(name, crashed(node.seen.Return.LastCrash))
			delete(r.done, name)
		}
	}
}
