package rollout

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/term"
	"gracebridge/internal/wait"
)

const (
	pollInterval = 500 * time.Millisecond
	// requestTimeout keeps a connection that has gone silent from holding a rollout for ever.
	requestTimeout = 30 * time.Second
	// answerWait outlasts the longest pause between a daemon's attempts to reach the API server.
	answerWait = 2 * time.Minute
	// lateStart is how long a shutdown that has just been asked for may take to show.
	lateStart = 10 * time.Second
)

// follower watches one node.
type follower struct {
	cluster cluster.Client
	node    string
	timeout time.Duration
	show    func(Progress)
	// takesAPIServer is set if the whole cluster is going down, so that silence from the control plane is the end.
	takesAPIServer bool
}

// stage is a few steps that share a time limit.
type stage int

const (
	toAnswer stage = iota
	toDrain
	toReturn
)

func stageOf(step Step) stage {
	return map[Step]stage{Asking: toDrain, Stopping: toDrain, GoingDown: toReturn, Returning: toReturn}[step]
}

// limit leaves a drain to keep its own timeout and its budget, since it can name what holds it up.
func (f follower) limit(s stage, node *corev1.Node) time.Duration {
	switch s {
	case toAnswer:
		return answerWait
	case toDrain:
		summary, _ := nodeapi.SummaryOf(node)
		// An evicted pod can take one budget, and the pods that stay another.
		return f.timeout + 2*min(time.Duration(summary.Budget), 24*time.Hour) + 2*plan.MaxOverrun
	default:
		return f.timeout
	}
}

// follow returns the node's last step, or the one that it had when ctx ended. It outlasts an API
// server that is away, as the only one is while its node reboots.
func (f follower) follow(ctx context.Context, judge func(*corev1.Node) Progress) Progress {
	began, staged, answered := time.Now(), time.Now(), time.Now()
	last, current := new(corev1.Node), Progress{Node: f.node, Step: Requested}
	for wasAway := false; ; wait.For(ctx, pollInterval) {
		node, err := f.read(ctx)
		before := current.Step
		switch {
		case ctx.Err() != nil:
			return current
		case apierrors.IsNotFound(err):
			return Progress{Node: f.node, Step: Failed, Detail: "its Node has been deleted"}
		case err == nil:
			last, current, answered = node, judge(node), time.Now()
		case apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err):
			current.Detail = fmt.Sprintf("the API server, which says: %.200s", err)
		case f.takesAPIServer && inControlPlane(last) && current.Step == Stopping && time.Since(answered) > lateStart:
			current = Progress{Node: f.node, Step: PoweringOff}
		default:
			current.Detail = "the API server, which does not answer"
		}
		// The daemon cannot answer while the API server is away.
		if stageOf(current.Step) != stageOf(before) || wasAway && err == nil && current.Step == Requested {
			staged = time.Now()
		}
		limit := f.limit(stageOf(current.Step), last)
		wasAway = err != nil
		if wasAway {
			limit = max(limit, f.timeout)
		}
		if !current.Step.Last() && time.Since(staged) > limit {
			current = f.giveUp(ctx, last, current, limit)
		}
		if current.Step.Last() {
			current.Took = term.Seconds(time.Since(began).Round(time.Second))
			return current
		}
		f.show(current)
	}
}

func (f follower) read(ctx context.Context) (*corev1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return f.cluster.Node(ctx, f.node)
}

// giveUp leaves the progress as it is if the Node has changed since it was read, as it may have gone on after all.
func (f follower) giveUp(ctx context.Context, node *corev1.Node, p Progress, limit time.Duration) Progress {
	failed := Progress{Node: p.Node, Step: Failed, Detail: overdue(p, limit)}
	switch err := f.takeBack(ctx, node, p.Step); {
	case apierrors.IsConflict(err):
		return p
	case err != nil:
		failed.Detail += fmt.Sprintf(". It may yet go down, as its request could not be taken back: %.200s", err)
	}
	return failed
}

// takeBack keeps a node that has been given up on from going down later, with nobody watching. It fails if the Node has changed.
func (f follower) takeBack(ctx context.Context, node *corev1.Node, step Step) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	switch stageOf(step) {
	case toAnswer:
		return f.cluster.Annotate(ctx, node, map[string]*string{nodeapi.RequestAnnotation: nil})
	case toDrain:
		return f.cluster.Annotate(ctx, node, map[string]*string{nodeapi.RequestAnnotation: new(newRequest(nodeapi.Resume, nodeapi.Options{}, node, time.Now()).Encode())})
	default:
		return nil
	}
}

func overdue(p Progress, limit time.Duration) string {
	what := map[stage]string{toAnswer: "answered", toDrain: "ended its drain", toReturn: "come back"}[stageOf(p.Step)]
	if p.Detail == "" {
		return fmt.Sprintf("it has not %s within %s", what, term.Seconds(limit))
	}
	return fmt.Sprintf("it has not %s within %s, and was waiting for %s", what, term.Seconds(limit), p.Detail)
}

// Resume aborts the node's drain if one is under way, and returns when the node is back.
func Resume(ctx context.Context, c cluster.Client, name string, timeout time.Duration, show func(Progress)) (Progress, error) {
	var request nodeapi.Request
	err := retryOnConflict(ctx, c, name, func(node *corev1.Node) error {
		if !nodeapi.Read(node, time.Now()).RemoteControl {
			return fmt.Errorf("the node %s takes no requests: turn remoteControl on, or run 'gracebridge resume --abort' there", name)
		}
		request = newRequest(nodeapi.Resume, nodeapi.Options{}, node, time.Now())
		return c.Annotate(ctx, node, map[string]*string{nodeapi.RequestAnnotation: new(request.Encode())})
	})
	if err != nil {
		return Progress{}, err
	}
	return follower{cluster: c, node: name, timeout: timeout, show: show}.follow(ctx, func(node *corev1.Node) Progress { return judge(request, node, time.Now()) }), nil
}

// Wait returns when the node is back. With next, a node that is in service must first reboot.
func Wait(ctx context.Context, c cluster.Client, name string, next bool, timeout time.Duration, show func(Progress)) (Progress, error) {
	first, err := c.Node(ctx, name)
	if err != nil {
		return Progress{}, err
	}
	began := time.Now()
	left := !nodeapi.Read(first, began).Available()
	return follower{cluster: c, node: name, timeout: timeout, show: show}.follow(ctx, func(node *corev1.Node) Progress {
		seen := nodeapi.Read(node, time.Now())
		left = left || !seen.Available() && !next || node.Status.NodeInfo.BootID != first.Status.NodeInfo.BootID
		if !left && (next || time.Since(began) < lateStart) {
			return Progress{Node: name, Step: GoingDown, Detail: "its reboot"}
		}
		p := Progress{Node: name}
		p.Step, p.Detail = comingBack(seen)
		return p
	}), nil
}
