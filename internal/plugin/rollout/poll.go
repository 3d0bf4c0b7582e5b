package rollout

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/cluster"
)

const (
	// pollInterval is the shortest for one object. pollPause is the least between any two of a command's polls.
	pollInterval, pollPause = 500 * time.Millisecond, 20 * time.Millisecond
	// requestTimeout keeps a connection that has gone silent from holding a rollout up.
	requestTimeout = 30 * time.Second
	// lateStart is how long a shutdown that has just been asked for may take to show.
	lateStart = 10 * time.Second
)

// Poll follows nodes with no watch, and so needs only the right to get them.
type Poll struct {
	Cluster cluster.Client
	Timeout time.Duration
	// Nodes counts those that are followed side by side.
	Nodes int
}

func (p Poll) follow(name string, show func(Progress)) *follower {
	f := newFollower(name, p.Timeout, func(ctx context.Context) (*member, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		node, err := p.Cluster.Node(ctx, name)
		switch {
		case cluster.IsGone(err):
			return nil, errGone
		case err != nil:
			return nil, err
		default:
			return memberOf(node, p.Cluster.Now()), nil
		}
	}, show)
	f.interval, f.now = max(pollInterval, time.Duration(p.Nodes)*pollPause), p.Cluster.Now
	return &f
}

// Resume aborts the node's drain if one is under way, and returns when the node is back.
func (p Poll) Resume(ctx context.Context, node *corev1.Node, show func(Progress)) Progress {
	f := p.follow(node.Name, show)
	asking, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	ask := func() error {
		node, err := f.read(asking)
		if err != nil {
			return err
		}
		if !node.seen.RemoteControl {
			return errors.New("it takes no requests: turn remoteControl on, or run 'gracebridge resume --abort' there")
		}
		f.request = newRequest(nodeapi.Resume, nodeapi.Options{}, node, f.now())
		annotations := cluster.Values{nodeapi.RequestAnnotation: new(f.request.Encode())}
		return p.Cluster.ChangeNode(asking, node.Name, cluster.Change{ResourceVersion: node.ResourceVersion, Annotations: annotations})
	}
	err := retry.RetryOnConflict(retry.DefaultRetry, ask)
	if err == nil {
		err = f.await(ctx, "answered", min(answerWait, p.Timeout), f.until(func(s Step) bool { return s != Requested }))
	}
	if err == nil {
		err = p.Cluster.GiveBack(asking, node.Name)
	}
	if err == nil {
		err = f.await(ctx, "come back", p.Timeout, f.until(Step.Last))
	}
	return f.end(ctx, err)
}

// Wait returns when the node is back, and has stayed healthy for a minute.
func (p Poll) Wait(ctx context.Context, node *corev1.Node, show func(Progress)) Progress {
	return p.wait(ctx, node, false, show)
}

// WaitForNextReboot is Wait, but a node that is in service must first reboot.
func (p Poll) WaitForNextReboot(ctx context.Context, node *corev1.Node, show func(Progress)) Progress {
	return p.wait(ctx, node, true, show)
}

func (p Poll) wait(ctx context.Context, first *corev1.Node, next bool, show func(Progress)) Progress {
	f := p.follow(first.Name, show)
	left, proof := !nodeapi.Read(first, f.now()).Available(), trial{length: canaryTime}
	err := f.await(ctx, "come back", p.Timeout, func(node *member) (Progress, bool) {
		rebooted := node.Status.NodeInfo.BootID != first.Status.NodeInfo.BootID
		left = left || rebooted || !next && !node.seen.Available()
		switch {
		case !left && (next || time.Since(f.began) < min(lateStart, p.Timeout/2)):
			return Progress{Step: Waiting, Detail: "a reboot to begin"}, false
		case !left:
			return Progress{Step: InService}, true
		}
		waitingFor, err := proof.look(node.seen, "", time.Now())
		switch {
		case err != nil:
			return Progress{Step: Failed, Detail: err.Error()}, false
		// A node that is healthy when the time is up is back.
		case waitingFor == "" || node.seen.Available() && time.Since(f.began) >= p.Timeout-time.Second:
			return Progress{Step: Back}, true
		default:
			return Progress{Step: Returning, Detail: waitingFor}, false
		}
	})
	return f.end(ctx, err)
}
