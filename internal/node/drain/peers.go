package drain

import (
	"context"
	"fmt"
	"time"

	"gracebridge/internal/plan"
	"gracebridge/internal/wait"
)

// peerDelay lets the nodes that get a power-off within two seconds of this one cordon themselves first.
const peerDelay = 2200 * time.Millisecond

// findPeers looks, once the Node is cordoned, for Nodes that could take its pods. The result is closed when that is settled.
func (a *apiServer) findPeers() <-chan struct{} {
	request := a.journal.Serving()
	if !request.HandOver || !request.Departure.NeedsPeer() || !a.mayMove.Load() {
		return a.cordon
	}
	others := goDone(a.background, func() {
		wait.All(a.ctx, a.cordon)
		wait.For(a.ctx, peerDelay)
	})
	return a.add(write{lane: "peers", after: []<-chan struct{}{others}, send: func(ctx context.Context) error {
		peers, err := a.cluster.FindPeers(ctx)
		for _, pod := range a.journal.State().Pods {
			if stranded := request.Departure.Strands(peers[pod.UID]); stranded.Why != "" && request.Route(pod).Moves() {
				a.journal.Note(fmt.Sprintf("At least one pod stays because %s", stranded.Why))
			}
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		a.peers = peers
		return err
	}}).done
}

// awaitPeers keeps a pod waiting for the search, for at most the timeout and not past latest. Most of
// that wait is our own doing, so it uses up the allowance only if the search does not end in time.
func (a *apiServer) awaitPeers(ctx context.Context, latest time.Time) {
	if a.allowance() == 0 {
		return
	}
	spent := time.Now().Add(a.timeout)
	within, cancel := context.WithDeadline(ctx, earlier(spent, latest))
	defer cancel()
	if !wait.All(within, a.peersFound) && !time.Now().Before(spent) {
		a.journal.WaitedForAPIServer(a.allowance())
	}
}

// stranded reports whether the search has ended, and has left the pod with nowhere to go.
func (a *apiServer) stranded(uid string) bool {
	if !wait.Closed(a.peersFound) {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	peer, looked := a.peers[uid]
	if !looked {
		peer = plan.NoPeer
	}
	return a.journal.Serving().Departure.Strands(peer).Why != ""
}
