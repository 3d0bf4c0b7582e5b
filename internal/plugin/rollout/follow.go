package rollout

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/term"
	"gracebridge/internal/wait"
)

const (
	// viewInterval is how often a turn looks at the view, which costs the API server nothing.
	viewInterval = 200 * time.Millisecond
	// answerWait outlasts the longest pause between a daemon's attempts to reach the API server.
	answerWait = 2 * time.Minute
)

var errGone = errors.New("its Node has been deleted")

// follower watches one node.
type follower struct {
	name     string
	timeout  time.Duration
	interval time.Duration
	// read returns errGone, or an error that says why the API server cannot be read.
	read func(context.Context) (*member, error)
	show func(Progress)
	// request is the one that the node is followed through, and now is the API server's clock.
	request nodeapi.Request
	now     func() time.Time

	began time.Time
	// progress is the latest, and shown the latest that show has been given.
	progress, shown Progress
}

func newFollower(node string, timeout time.Duration, read func(context.Context) (*member, error), show func(Progress)) follower {
	return follower{
		name: node, timeout: timeout, interval: viewInterval, read: read, show: show,
		began: time.Now(), progress: Progress{Node: node, Step: Requested},
	}
}

// look says how a node stands, and whether that is what was waited for.
type look func(*member) (_ Progress, reached bool)

func (f *follower) judge(node *member) Progress { return judge(f.request, node, f.now()) }

// until returns a look that waits for the node to get to some step.
func (f *follower) until(reached func(Step) bool) look {
	return func(node *member) (Progress, bool) {
		p := f.judge(node)
		return p, reached(p.Step)
	}
}

// await fails if the node has not reached the goal, such as "come back", within the limit. It outlasts an
// API server that is away for up to the timeout, as the only one is while its node reboots.
func (f *follower) await(ctx context.Context, goal string, limit time.Duration, look look) error {
	began := time.Now()
	deadline, latest := began.Add(limit), began.Add(max(limit, f.timeout))
	for ; ctx.Err() == nil; wait.For(ctx, f.interval) {
		reading, cancel := context.WithDeadline(ctx, latest.Add(time.Second))
		node, err := f.read(reading)
		cancel()
		p, reached := f.progress, false
		switch {
		case errors.Is(err, errGone):
			return err
		case err != nil:
			// No node can get on meanwhile.
			p.Detail, deadline = describeTrouble(err), time.Now().Add(limit)
		default:
			p, reached = look(node)
		}
		if p.Step == Failed {
			return errors.New(p.Detail)
		}
		f.set(p, reached)
		if reached {
			return nil
		}
		if now := time.Now(); now.After(deadline) || now.After(latest) {
			return overdue(goal, min(now.Sub(began), max(limit, f.timeout)).Round(time.Second), p.Detail)
		}
	}
	return context.Cause(ctx)
}

// set shows the progress if that is new, unless the next wait is about to show its own.
func (f *follower) set(p Progress, reached bool) {
	p.Node = f.name
	isNew := p.Step != f.shown.Step || p.Detail != f.shown.Detail
	if f.progress = p; isNew && !reached {
		f.shown = p
		f.show(p)
	}
}

// end returns the node's last step, or the one that it had when ctx ended.
func (f *follower) end(ctx context.Context, err error) Progress {
	p := f.progress
	switch {
	case errors.Is(err, errGone):
		p = Progress{Node: p.Node, Step: Gone}
	case errors.Is(err, errCancelled):
		p = Progress{Node: p.Node, Step: Cancelled}
	case err != nil && ctx.Err() == nil:
		p.Step, p.Detail = Failed, oneLine(err.Error())
	case err != nil && p.Step.Last():
		p.Step = Verifying
	}
	p.ended = true
	if p.Step.Last() {
		p.Took = term.Seconds(time.Since(f.began).Round(time.Second))
	}
	return p
}

func overdue(goal string, limit time.Duration, waitedFor string) error {
	if waitedFor == "" {
		return fmt.Errorf("it has not %s within %s", goal, term.Seconds(limit))
	}
	return fmt.Errorf("it has not %s within %s, and was waiting for %s", goal, term.Seconds(limit), waitedFor)
}

func describeTrouble(err error) string {
	if apierrors.ReasonForError(err) != metav1.StatusReasonUnknown {
		return oneLine(fmt.Sprintf("the API server, which says: %.200s", err))
	}
	return "the API server, which does not answer"
}

// oneLine keeps what others have written from passing for a line of our own.
func oneLine(text string) string { return strings.ReplaceAll(text, "\n", "; ") }
