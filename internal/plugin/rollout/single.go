package rollout

import (
	"context"
	"fmt"
	"time"

	"k8s.io/client-go/util/retry"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/cluster"
)

const (
	// pollInterval is for the commands that follow one node, and so need only the right to get it.
	pollInterval = 500 * time.Millisecond
	// requestTimeout keeps a connection that has gone silent from holding a rollout up.
	requestTimeout = 30 * time.Second
	// lateStart is how long a shutdown that has just been asked for may take to show.
	lateStart = 10 * time.Second
)

func newPoller(c cluster.Client, name string, timeout time.Duration, show func(Progress)) *follower {
	f := newFollower(name, timeout, func(ctx context.Context) (*member, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		node, err := c.Node(ctx, name)
		switch {
		case cluster.IsGone(err):
			return nil, errGone
		case err != nil:
			return nil, err
		default:
			return memberOf(node, c.Now()), nil
		}
	}, show)
	f.interval = pollInterval
	return &f
}

// Resume aborts the node's drain if one is under way, and returns when the node is back.
func Resume(ctx context.Context, c cluster.Client, name string, timeout time.Duration, show func(Progress)) (Progress, error) {
	f := newPoller(c, name, timeout, show)
	asking, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var request nodeapi.Request
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		read, err := c.Node(asking, name)
		if err != nil {
			return err
		}
		node := memberOf(read, c.Now())
		if !node.seen.RemoteControl {
			return fmt.Errorf("the node %s takes no requests: turn remoteControl on, or run 'gracebridge resume --abort' there", name)
		}
		request = newRequest(nodeapi.Resume, nodeapi.Options{}, node, c.Now())
		annotations := cluster.Values{nodeapi.RequestAnnotation: new(request.Encode())}
		return c.ChangeNode(asking, name, cluster.Change{ResourceVersion: node.ResourceVersion, Annotations: annotations})
	})
	if err != nil {
		return Progress{}, err
	}
	until := func(reached func(Step) bool) look {
		return func(node *member) (Progress, bool) {
			p := judge(request, node, c.Now())
			return p, reached(p.Step)
		}
	}
	err = f.await(ctx, "answered", min(answerWait, timeout), until(func(s Step) bool { return s != Requested }))
	if err == nil {
		err = c.GiveBack(asking, name)
	}
	if err == nil {
		err = f.await(ctx, "come back", timeout, until(Step.Last))
	}
	return f.end(ctx, err), nil
}

// Wait returns when the node is back, and has stayed healthy for a minute. With next, a node that is in service must first reboot.
func Wait(ctx context.Context, c cluster.Client, name string, next bool, timeout time.Duration, show func(Progress)) (Progress, error) {
	f := newPoller(c, name, timeout, show)
	reading, cancel := context.WithTimeout(ctx, max(timeout, time.Second))
	defer cancel()
	first, err := c.Node(reading, name)
	if err != nil {
		return Progress{}, err
	}
	left, proof := !nodeapi.Read(first, c.Now()).Available(), trial{length: canaryTime}
	err = f.await(ctx, "come back", timeout, func(node *member) (Progress, bool) {
		left = left || !node.seen.Available() && !next || node.Status.NodeInfo.BootID != first.Status.NodeInfo.BootID
		switch {
		case !left && (next || time.Since(f.began) < min(lateStart, timeout/2)):
			return Progress{Step: Waiting, Detail: "a reboot to begin"}, false
		case !left:
			return Progress{Step: InService}, true
		}
		waitingFor, err := proof.look(node.seen, "", time.Now())
		switch {
		case err != nil:
			return Progress{Step: Failed, Detail: err.Error()}, false
		// A node that is healthy when the time is up is back.
		case waitingFor == "" || node.seen.Available() && time.Since(f.began) >= timeout-time.Second:
			return Progress{Step: Back}, true
		default:
			return Progress{Step: Returning, Detail: waitingFor}, false
		}
	})
	return f.end(ctx, err), nil
}
