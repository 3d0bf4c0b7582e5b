package drain

import (
	"context"
	"time"

	"gracebridge/internal/node/drain/kind"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/wait"
)

// peerDelay lets the nodes that get a power-off within two seconds of this one cordon themselves first.
const peerDelay = 2200 * time.Millisecond

// findPeers looks, once the Node is cordoned, for Nodes that could take its pods. The result is closed when every route is settled.
func (a *apiServer) findPeers() <-chan struct{} {
	forEachPod := a.request.Departure.NeedsPeer() && a.cordoned.Load()
	a.searchBegun = goDone(a.background, func() {
		if wait.All(a.ctx, a.cordon) && forEachPod {
			wait.For(a.ctx, peerDelay)
		}
	})
	return a.add(write{lane: "peers", after: []<-chan struct{}{a.searchBegun, a.firstView}, send: func(ctx context.Context) error {
		if a.request.Takes(kind.Ask) || a.request.Departure.IsPlanned() {
			other, err := a.cluster.FindOtherNode(ctx)
			if err != nil && !kube.Refused(err) {
				return err
			}
			a.routes.update(func() { a.routes.otherNode = other })
		}
		if forEachPod {
			peers, err := a.cluster.FindPeers(ctx)
			if err != nil && !a.noteRefusal(err) {
				return err
			}
			a.routes.update(func() { a.routes.peers, a.routes.searched = peers, true })
		}
		for _, pod := range a.journal.State().Pods {
			if _, reason := a.routes.explain(pod.Ref); reason.Cause.IsOtherNodes() {
				a.journal.Note("At least one pod stays because " + reason.String())
			}
		}
		return nil
	}}).done
}

// awaitPeers reports whether the routes have been settled. The API server is not to blame for peerDelay.
func (a *apiServer) awaitPeers(ctx context.Context) bool {
	return a.awaitWhileAnswering(ctx, a.cordon) && wait.All(ctx, a.searchBegun) && a.awaitWhileAnswering(ctx, a.peersFound)
}
